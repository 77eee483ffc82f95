"""The parameters of one model on one dataset: their shapes, their held entries, and the scales that a search uses."""

import difflib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..arrays.markov import has_one_closed_class
from ..data.dataset import Dataset
from ..domains.domain import Approach, Domain
from ..domains.registry import DOMAINS
from ..errors import ModelError, OptionError, SymemError
from ..schema import Array, Arrays, Fix, first_position


class Layout:
    """A `theta` maps each parameter to an array [S, *shape]; its flat and free forms are both [S, size]."""

    def __init__(self, data: Dataset, extra_fixes: Iterable[Fix] = ()) -> None:
        params = data.schema.having("param")
        self.dims = {param.name: param.dims for param in params}
        self.shapes = {param.name: tuple(data.sizes[dim] for dim in param.dims) for param in params}
        self.domains = {param.name: DOMAINS[param.domain] for param in params}
        self.levels = data.levels
        self.slices: dict[str, slice] = {}
        self.size = 0
        for name, shape in self.shapes.items():
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

        self.fixed: Arrays = {name: np.zeros(shape, dtype=bool) for name, shape in self.shapes.items()}
        self.fixed_values: Arrays = {name: np.zeros(shape) for name, shape in self.shapes.items()}  # 0 where free
        self._held: dict[str, Fix] = {}  # the last fix of each parameter that has one
        for fix in data.schema.fixes:
            self._apply(fix, data, may_override=False)
        for fix in extra_fixes:
            self._apply(fix, data, may_override=True)
        for name, fix in self._held.items():
            if fault := self._fault(name, self.fixed_values[name], self.fixed[name], zero_ok=False):
                raise self._refuse(fix, fault)
            if name in data.schema.stationary and not has_one_closed_class(self.default(1)[name]).all():
                cause = f"the fixed zeros of {name} leave several sets of states that the chain can never leave"
                raise self._refuse(fix, f"{cause}, so stationary({name}) has more than one solution")

    def entry_name(self, name: str, position: tuple[int, ...]) -> str:
        """Such as `mu[0, petal_width]`. With fewer positions than axes, it names a row or a matrix."""
        labels = [self.label(dim, at) for dim, at in zip(self.dims[name], position, strict=False)]
        return f"{name}[{', '.join(labels)}]" if labels else name

    def label(self, dim: str, position: int) -> str:
        """The name of a level or column, or else its number."""
        return self.levels[dim][position] if dim in self.levels else str(position)

    def default(self, count: int) -> Arrays:
        """Neutral values inside each domain."""
        values = {name: d.neutral(self.fixed[name], self.fixed_values[name]) for name, d in self.domains.items()}
        return self.hold({name: np.repeat(value[None], count, axis=0) for name, value in values.items()})

    def hold(self, theta: Arrays) -> Arrays:
        """Theta with its fixed entries written in."""
        return theta | {
            name: self.domains[name].hold(theta[name], self.fixed[name], self.fixed_values[name])
            for name in self._held.keys() & theta.keys()
        }

    def flatten(self, theta: Arrays) -> Array:
        """[S, size], on the declared scale."""
        blocks = [theta[name].reshape(len(theta[name]), at.stop - at.start) for name, at in self.slices.items()]
        return np.concatenate(blocks, axis=1) if blocks else np.empty((1, 0))

    def unflatten(self, flat: Array) -> Arrays:
        """The inverse of `flatten`. The arrays may be views of `flat`."""
        return {name: flat[:, at].reshape(len(flat), *self.shapes[name]) for name, at in self.slices.items()}

    def to_free(self, theta: Arrays) -> Array:
        """[S, size], unconstrained. An entry on a boundary is infinite, and a singular covariance is NaN."""
        with np.errstate(all="ignore"):
            return self.flatten({name: domain.unconstrain(theta[name]) for name, domain in self.domains.items()})

    def from_free(self, free: Array) -> Arrays:
        """The inverse of `to_free`, with the fixed entries held."""
        with np.errstate(all="ignore"):
            return self.hold({name: self.domains[name].constrain(u) for name, u in self.unflatten(free).items()})

    def mask_of(self, test: Callable[[Domain], bool] = lambda domain: True) -> Array:
        """[size]: whether each flat entry is free, and of a domain that passes the test."""
        masks = {name: (~fixed & test(self.domains[name]))[None] for name, fixed in self.fixed.items()}
        return self.flatten(masks)[0].astype(bool)

    def by_domain(self, function: Callable[..., Array], *flats: Array) -> Array:
        """[size]: `function(domain, *arrays)` for each parameter, where the arrays are its parts of these [size]."""
        parts = [self.unflatten(flat[None]) for flat in flats]
        return self.flatten({name: function(d, *(part[name] for part in parts)) for name, d in self.domains.items()})[0]

    def approaches(
        self, flat: Array, test: Callable[[Domain], bool], among: Array | bool = True
    ) -> Iterator[tuple[Array, Approach]]:
        """Each path towards the boundary of a domain that passes the test, with the flat positions of its block."""
        free = self.mask_of(test) & among
        for name, (positions,) in self.unflatten(np.arange(self.size)[None]).items():
            domain = self.domains[name]
            for at in map(tuple, np.argwhere(free[positions].any(axis=tuple(range(-domain.rank, 0)))).tolist()):
                block, name_of = np.asarray(positions[at]), partial(self._name_within, name, at)
                yield from ((block, path) for path in domain.approaches(flat[block], free[block], name_of))

    def _name_within(self, name: str, block: tuple[int, ...], position: tuple[int, ...]) -> str:
        return self.entry_name(name, block + position)

    def check_init(self, init: Mapping[str, Any]) -> Arrays:
        """A user's starting values, for some of the parameters, as a theta with S = 1."""
        return {name: self._checked_start(name, value) for name, value in init.items()}

    def _checked_start(self, name: str, given: Any) -> Array:
        if name not in self.shapes:
            raise OptionError(f"init: {self._unknown(name)}")
        try:
            value = self._broadcast(name, given, self.dims[name], self.shapes[name])
        except OptionError as error:
            raise OptionError(f"init: {error}") from None
        mask = self.fixed[name]
        if not self.domains[name].has_fixed_sum:
            value = np.where(mask, self.fixed_values[name], value)
        # A fit can end with a positive parameter at 0, and its result must be usable as a start.
        if fault := self._fault(name, value, np.ones_like(mask), zero_ok=True):
            raise OptionError(f"init: {fault}")
        return self.hold({name: value[None]})[name]

    def _apply(self, fix: Fix, data: Dataset, may_override: bool) -> None:
        name = fix.param
        try:
            mask, values = self.entries(fix, data)
        except OptionError as error:
            raise self._refuse(fix, str(error)) from None
        mask, values = self.domains[name].implied_fixes(mask, values)
        clash = mask & self.fixed[name] & (values != self.fixed_values[name])
        if clash.any() and not may_override:
            raise self._refuse(fix, f"{self.entry_name(name, first_position(clash))} is fixed at two different values")
        self.fixed_values[name] = np.where(mask, values, self.fixed_values[name])
        self.fixed[name] = np.asarray(self.fixed[name] | mask)
        self._held[name] = fix

    def entries(self, fix: Fix, data: Dataset) -> tuple[Array, Array]:
        """The entries that one fix holds, and their values."""
        name = fix.param
        if name not in self.shapes:
            raise OptionError(self._unknown(name))
        dims = self.dims[name]
        if len(fix.at) > len(dims):
            raise OptionError(f"{name} has {len(dims)} axes, but is given {len(fix.at)} indices")
        places, shape = fix.at + (None,) * (len(dims) - len(fix.at)), self.shapes[name]
        spanned = [axis for axis, place in enumerate(places) if place is None]
        grid = dict(zip(spanned, np.ix_(*(np.arange(shape[axis]) for axis in spanned)), strict=True))
        at = tuple(
            self._position(name, axis, place) if isinstance(place, int | str) else grid[place[0] if place else axis]
            for axis, place in enumerate(places)
        )
        mask, values = np.zeros(shape, dtype=bool), np.zeros(shape)
        given = data.arrays.get(fix.value, fix.value) if isinstance(fix.value, str) else fix.value
        values[at] = self._broadcast(name, given, tuple(dims[axis] for axis in spanned), values[at].shape)
        mask[at] = True
        return mask, values

    def _position(self, name: str, axis: int, place: int | str) -> int:
        dim, size = self.dims[name][axis], self.shapes[name][axis]
        if isinstance(place, str):
            labels = [self.label(dim, at) for at in range(size)]
            if place not in labels:
                shown = ", ".join(labels[:10]) + (", ..." if size > 10 else "")
                raise OptionError(f"{name} has no level {place!r} on its axis {dim}, whose levels are {shown}")
            return labels.index(place)
        if not 0 <= place < size:
            raise OptionError(f"{name} has no position {place} on its axis {dim}, which runs from 0 to {size - 1}")
        return place

    def _broadcast(self, name: str, given: Any, dims: tuple[str, ...], shape: tuple[int, ...]) -> Array:
        """A number, or nested lists that match the trailing axes, spread over `shape`."""
        try:
            value = np.asarray(given, dtype=float)
        except (TypeError, ValueError, OverflowError):
            raise OptionError(f"{name} needs a number, or nested lists of numbers of equal lengths") from None
        if value.ndim > len(shape) or value.shape != shape[len(shape) - value.ndim :]:
            wanted = " by ".join(f"{dim} = {size}" for dim, size in zip(dims, shape, strict=True))
            found = " by ".join(map(str, value.shape))
            raise OptionError(f"{name} needs {f'values for {wanted}' if shape else 'one number'}, but is given {found}")
        return np.broadcast_to(value, shape).copy()

    def _fault(self, name: str, value: Array, given: Array, zero_ok: bool) -> str | None:
        """What is wrong with the given entries, if anything. Mere rounding is mended in place."""
        domain = self.domains[name]
        if fault := domain.range_fault(value, given, partial(self.entry_name, name), zero_ok):
            return fault
        for at in np.ndindex(value.shape[: -domain.rank]) if domain.rank else ():
            if given[at].any() and (fault := domain.block_fault(value[at], given[at])):
                return f"{self.entry_name(name, at)} {fault}"
        return None

    def _unknown(self, name: str) -> str:
        close = difflib.get_close_matches(str(name), list(self.shapes), n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the parameters are {', '.join(self.shapes)}"
        return f"the model has no parameter {name!r}; {hint}"

    @staticmethod
    def _refuse(fix: Fix, fault: str) -> SymemError:
        return ModelError(f"fix on line {fix.line}: {fault}") if fix.line else OptionError(f"fix: {fault}")
