"""How hard a search works on a bound whose sweeps are costly. Its last digits would take many, and say nothing."""

import math

from ..engine import Engine
from ..schema import TABLE, is_carried
from .starts import pass_work

_COSTLY_SWEEP = 200_000
_STARTS_WORK = 20_000_000  # of one sweep from every start


def slight_gain(engine: Engine) -> float:
    """What EM on such a bound may leave ungained. For any other objective it is 0.

    It is a thousandth for each entry that all rows share, which moves each by about a twentieth of its standard error.
    """
    if not engine.outline.carried or pass_work(engine) < _COSTLY_SWEEP:
        return 0.0
    layout, plates = engine.carrying().layout, set(engine.data.schema.plates) - {TABLE}
    shared = (key for key, dims in layout.dims.items() if not is_carried(key) or plates.isdisjoint(dims))
    return 1e-3 * max(1, sum(math.prod(layout.shapes[key]) for key in shared))


def affordable_starts(engine: Engine) -> int:
    """How many starts it gets by default."""
    return min(max(_STARTS_WORK // pass_work(engine), 1), 8)
