"""What a user may ask of a search."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ..errors import OptionError

DEFAULT_TOL = 1e-7
DEFAULT_MAX_ITER = 10_000
ACCELERATORS = ("squarem", "none")


@dataclass(frozen=True)
class SearchOptions:
    """None stands for the default. `init` makes one start; more are added only if `starts` asks for them."""

    init: Mapping[str, Any] | None = None
    starts: int | None = None
    seed: int | None = None
    max_iter: int | None = None
    tol: float | None = None
    param_tol: float | None = None
    accelerate: str | None = None

    def __post_init__(self) -> None:
        require_whole("starts", self.starts, least=1, most=100_000)
        require_whole("seed", self.seed, least=0)
        require_whole("max_iter", self.max_iter, least=0)
        _require_tolerance("tol", self.tol)
        _require_tolerance("param_tol", self.param_tol)
        if self.accelerate not in (None, *ACCELERATORS):
            raise OptionError(f"accelerate must be {' or '.join(map(repr, ACCELERATORS))}, not {self.accelerate!r}")
        if self.init is not None and not isinstance(self.init, Mapping):
            raise OptionError(f"init must map parameters' names to values, and cannot be a {type(self.init).__name__}")

    @property
    def iteration_limit(self) -> int:
        return DEFAULT_MAX_ITER if self.max_iter is None else int(self.max_iter)

    @property
    def gain_tol(self) -> float:
        """The remaining gain at which to stop; 0 for never. A `param_tol` replaces the default."""
        if self.tol is not None:
            return float(self.tol)
        return DEFAULT_TOL if self.param_tol is None else 0.0


def require_whole(name: str, value: Any, least: int, most: float = math.inf) -> None:
    """Refuse an option that is given, but is not a whole number in range."""
    if value is None or (isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most):
        return
    span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
    raise OptionError(f"{name} must be a whole number, {span}, not {value!r}")


def _require_tolerance(name: str, value: Any) -> None:
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
        raise OptionError(f"{name} must be a finite number, 0 or more, not {value!r}")
