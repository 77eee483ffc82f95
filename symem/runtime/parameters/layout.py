"""The parameters of one model on one dataset: their shapes, their held entries, and the scales that a search uses."""

import difflib
import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from ..data.dataset import Dataset
from ..errors import ModelError, OptionError, SymemError
from ..schema import Array, Arrays, Fix
from .domains import (
    complete_covariance,
    constrain,
    first_position,
    is_positive_definite,
    range_fault,
    typing_slack,
    unconstrain,
)


class Layout:
    """A `theta` maps each parameter to an array [S, *shape]; its flat and free forms are both [S, size]."""

    def __init__(self, data: Dataset, extra_fixes: Iterable[Fix] = ()) -> None:
        params = data.schema.having("param")
        self.dims = {param.name: param.dims for param in params}
        self.shapes = {param.name: tuple(data.sizes[dim] for dim in param.dims) for param in params}
        self.domains = {param.name: param.domain for param in params}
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

    def entry_name(self, name: str, position: tuple[int, ...]) -> str:
        """Such as `mu[0, petal_width]`. With fewer positions than axes, it names a row or a matrix."""
        labels = [self.label(dim, at) for dim, at in zip(self.dims[name], position, strict=False)]
        return f"{name}[{', '.join(labels)}]" if labels else name

    def label(self, dim: str, position: int) -> str:
        """The name of a level or column, or else its number."""
        return self.levels[dim][position] if dim in self.levels else str(position)

    def default(self, count: int) -> Arrays:
        """Neutral values inside each domain."""
        return self.hold({name: np.repeat(self._neutral(name)[None], count, axis=0) for name in self.shapes})

    def hold(self, theta: Arrays) -> Arrays:
        """Theta with its fixed entries written in. The free entries of a simplex share what those leave."""
        held = dict(theta)
        for name in self._held.keys() & theta.keys():
            mask, values, value = self.fixed[name], self.fixed_values[name], theta[name]
            if self.domains[name] == "simplex":
                free = np.where(mask, 0.0, value)
                free = np.where(free.sum(axis=-1, keepdims=True) == 0, ~mask, free)
                total = free.sum(axis=-1, keepdims=True)
                left = np.maximum(1 - values.sum(axis=-1, keepdims=True), 0.0)
                value = free / np.where(total == 0, 1.0, total) * left
            held[name] = np.where(mask, values, value)
        return held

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
            return self.flatten({name: unconstrain(domain, theta[name]) for name, domain in self.domains.items()})

    def from_free(self, free: Array) -> Arrays:
        """The inverse of `to_free`, with the fixed entries held."""
        with np.errstate(all="ignore"):
            return self.hold({name: constrain(self.domains[name], u) for name, u in self.unflatten(free).items()})

    def mask_of(self, *domains: str) -> Array:
        """[size]: whether each flat entry is free, and of one of these domains."""
        masks = {name: (~fixed & (self.domains[name] in domains))[None] for name, fixed in self.fixed.items()}
        return self.flatten(masks)[0].astype(bool)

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
        if self.domains[name] != "simplex":
            value = np.where(mask, self.fixed_values[name], value)
        # A fit can end with a positive parameter at 0, and its result must be usable as a start.
        if fault := self._fault(name, value, np.ones_like(mask), zero_ok=True):
            raise OptionError(f"init: {fault}")
        return self.hold({name: value[None]})[name]

    def _neutral(self, name: str) -> Array:
        shape, domain = self.shapes[name], self.domains[name]
        if domain == "covariance":
            matrices = np.zeros(shape)
            for at in np.ndindex(shape[:-2]):
                matrices[at] = complete_covariance(self.fixed_values[name][at], self.fixed[name][at])
            return matrices
        if domain == "simplex":
            return np.full(shape, 1 / shape[-1])
        return np.full(shape, {"real": 0.0, "probability": 0.5}.get(domain, 1.0))

    def _apply(self, fix: Fix, data: Dataset, may_override: bool) -> None:
        name = fix.param
        try:
            mask, values = self.entries(fix, data)
        except OptionError as error:
            raise self._refuse(fix, str(error)) from None
        if self.domains[name] == "covariance":
            values = np.where(mask, values, values.swapaxes(-1, -2))
            mask = mask | mask.swapaxes(-1, -2)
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
        if fault := range_fault(domain, value, given, partial(self.entry_name, name), zero_ok):
            return fault
        if domain not in ("simplex", "covariance"):
            return None
        check, axes = (_simplex_fault, 1) if domain == "simplex" else (_covariance_fault, 2)
        for at in np.ndindex(value.shape[:-axes]):
            if given[at].any() and (fault := check(value[at], given[at])):
                return f"{self.entry_name(name, at)} {fault}"
        return None

    def _unknown(self, name: str) -> str:
        close = difflib.get_close_matches(str(name), list(self.shapes), n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"the parameters are {', '.join(self.shapes)}"
        return f"the model has no parameter {name!r}; {hint}"

    @staticmethod
    def _refuse(fix: Fix, fault: str) -> SymemError:
        return ModelError(f"fix on line {fix.line}: {fault}") if fix.line else OptionError(f"fix: {fault}")


def _simplex_fault(row: Array, given: Array) -> str | None:
    total = row[given].sum()
    if not given.all() and total <= 1 + 1e-12:
        return None
    if abs(total - 1) > typing_slack(row[given]):
        entries = "its entries" if given.all() else "its fixed entries alone"
        return f"is a simplex, so must sum to 1, but {entries} sum to {total:.10g}"
    if abs(total - 1) > 1e-14:
        row /= total
    return None


def _covariance_fault(matrix: Array, given: Array) -> str | None:
    scale = np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-8 * scale).any():
        return "is a covariance, but is not symmetric"
    matrix[...] = (matrix + matrix.T) / 2
    if not is_positive_definite(complete_covariance(matrix, given)):
        state = "is not" if given.all() else "with these entries cannot be"
        return f"is a covariance, but {state} positive definite"
    return None
