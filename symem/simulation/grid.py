"""Integrating any scalar density, and drawing from it, on a grid that adapts to each set of arguments.

The log-density is taken as linear across a cell, on a scale that sends the ends of the support to infinity. A cell is
halved until that changes its mass by less than a tolerance.
"""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Any

import numpy as np

from ..model.checked import Family
from ..model.intervals import support_of
from ..runtime.errors import DataError
from ..runtime.schema import Array, is_sound
from .evaluator import At, Evaluator

_POWERS = np.array([1e-12, 1e-6, 1e-3, 0.1, 1, 10, 100, 1e3, 1e4, 1e6, 1e9, 1e12, 1e18, 1e30, 1e40])
_LOGS = np.array([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 700.0])
_COUNTS = np.concatenate([np.arange(8.0), 2.0 ** np.arange(3, 54, 3)])
_STEEPEST = 30.0  # a cell is given the mass of one that falls no further, as a peak may lie inside it
_ROUNDS = 250
_ARGUMENTS_AT_ONCE = 1000
_TRIED_ARGUMENTS = 24
MASS_TOLERANCE = 1e-4  # by which the mass of a density may differ from 1


class ImproperDensity(DataError):
    """A density's integral is 0 or infinite."""


class Density:
    """A family at several sets of arguments, each argument a vector."""

    def __init__(self, family: Family, arguments: list[Array], count: int) -> None:
        self.family, self.arguments, self.count = family, arguments, count
        self.discrete = family.x.var.domain in ("count", "binary")
        evaluator = self._evaluator(0.0, np.arange(count))
        self.low, self.high = (np.broadcast_to(evaluator.value(end, At()), count) for end in support_of(family))
        self._ends = bool(np.isfinite(self.low).all()), bool(np.isfinite(self.high).all())
        if self._ends == (False, False) and self._is_circular():
            self.low, self.high, self._ends = np.full(count, -np.pi), np.full(count, np.pi), (True, True)

    def log_density(self, x: Any, owner: Array) -> Array:
        """Minus infinity outside the support."""
        evaluator = self._evaluator(x, owner)
        value = evaluator.value(self.family.log_density, At()) + np.zeros(np.shape(x))
        return np.where(np.logical_and(evaluator.value(self.family.support, At()), is_sound(value)), value, -np.inf)

    def point(self, u: Array, owner: Array) -> tuple[Array, Any]:
        """The value at a place on the grid's scale, and the log of its derivative."""
        low, high = self.low[owner], self.high[owner]
        if self.discrete or not any(self._ends):
            return u, 0.0
        if not all(self._ends):
            return low + np.exp(u) if self._ends[0] else high - np.exp(u), u
        up, down = np.logaddexp(0, u), np.logaddexp(0, -u)
        return low + (high - low) * np.exp(-down), np.log(high - low) - up - down

    def height(self, u: Array, owner: Array) -> Array:
        x, log_slope = self.point(u, owner)
        return self.log_density(x, owner) + log_slope

    def first_grid(self) -> Array:
        """[set, point]: every order of magnitude, and the arguments, as a narrow peak is likely to be at one."""
        marks, low, high = np.reshape(self.arguments, (-1, self.count)).T, self.low[:, None], self.high[:, None]
        if self.discrete:
            common, marks = _COUNTS, np.floor(np.hstack([marks, low, low + 1, high]))
        elif any(self._ends):
            common = np.concatenate([-_LOGS, [0.0], _LOGS])
            gaps = [np.log(gap) for gap, end in zip((marks - low, high - marks), self._ends, strict=True) if end]
            marks = gaps[0] - sum(gaps[1:])
        else:
            common, marks = np.concatenate([-_POWERS, [0.0], _POWERS]), np.hstack([marks, -marks])
        marks = np.where((marks > common.min()) & (marks < common.max()), marks, 0.0)
        return np.sort(np.hstack([np.tile(common, (self.count, 1)), marks]), axis=1)

    def _evaluator(self, x: Any, owner: Array) -> Evaluator:
        formals = zip(self.family.formals, self.arguments, strict=True)
        return Evaluator({self.family.x.var.name: x, **{formal.var.name: value[owner] for formal, value in formals}})

    def _is_circular(self) -> bool:
        """A density of angles repeats, and has its unit of mass in each turn."""
        angles, owner = np.array([[-2.3], [0.4], [1.9]]), np.arange(self.count)
        here, beyond = self.log_density(angles, owner), self.log_density(angles + 6 * np.pi, owner)
        return bool((np.abs(here - beyond) < 1e-9 * (1 + np.abs(here))).all())


@dataclass
class _Cells:
    owner: Array
    left: Array
    right: Array
    at_left: Array
    at_right: Array
    log_mass: Array
    log_error: Array

    def __getitem__(self, chosen: Array) -> _Cells:
        return _Cells(*(getattr(self, part.name)[chosen] for part in fields(self)))

    def __add__(self, other: _Cells) -> _Cells:
        return _Cells(*(np.concatenate([getattr(self, p.name), getattr(other, p.name)]) for p in fields(self)))


def _cells(density: Density, owner: Array, left: Array, right: Array, at_left: Array, at_right: Array) -> _Cells:
    width, fall = right - left, _fall(at_left, at_right)
    shrink = np.expm1(-fall) / (width * np.expm1(-fall / width) if density.discrete else -fall)
    log_mass = np.maximum(at_left, at_right) + np.log(width * shrink)
    if density.discrete:  # a cell holds its left end, and not its right
        log_mass = np.where(width == 1, at_left, log_mass - (at_right > at_left) * fall / width)
    return _Cells(owner, left, right, at_left, at_right, log_mass, log_mass)


def _fall(at_left: Array, at_right: Array) -> Array:
    return np.maximum(np.fmin(np.abs(at_right - at_left), _STEEPEST), 1e-12)


def _middles(density: Density, cells: _Cells) -> Array:
    middle = (cells.left + cells.right) / 2
    return np.floor(middle) if density.discrete else middle


def _halved(density: Density, cells: _Cells) -> _Cells:
    middle = _middles(density, cells)
    height = density.height(middle, cells.owner)
    lower = _cells(density, cells.owner, cells.left, middle, cells.at_left, height)
    upper = _cells(density, cells.owner, middle, cells.right, height, cells.at_right)
    mass = np.logaddexp(lower.log_mass, upper.log_mass)
    change = np.maximum(mass, cells.log_mass) + np.log(-np.expm1(-np.abs(mass - cells.log_mass)))
    # Near a peak that is not yet found, the mass says nothing about what is to come.
    climbing = height > np.maximum(cells.at_left, cells.at_right) + 1
    lower.log_error = upper.log_error = np.where(climbing, np.inf, change)
    return lower + upper


def _log_totals(cells: _Cells, count: int) -> Array:
    top = np.full(count, -1e300)
    np.maximum.at(top, cells.owner, cells.log_mass)
    return top + np.log(np.bincount(cells.owner, np.exp(cells.log_mass - top[cells.owner]), count))


def _refined(density: Density, tolerance: float) -> tuple[_Cells, Array]:
    """The cells that matter, and the log of each set's mass: infinite where the tails do not die away."""
    grid = density.first_grid()
    owners = np.broadcast_to(np.arange(density.count)[:, None], grid.shape)
    heights = density.height(grid, owners)
    ends = (owners[:, 1:], grid[:, :-1], grid[:, 1:], heights[:, :-1], heights[:, 1:])
    cells = _cells(density, *(part.ravel() for part in ends))
    cells = cells[cells.left < cells.right]
    largest_share = np.log(1e-3 if density.discrete else 0.02)
    for _ in range(_ROUNDS):
        total = _log_totals(cells, density.count)[cells.owner]
        share, middle = cells.log_mass - total, _middles(density, cells)
        rough = (cells.log_error - total > np.log(tolerance)) | (share > largest_share)
        # A density may climb to any height just before its support ends.
        wide = cells.right - cells.left > 0.01 * (np.abs(cells.left) + np.abs(cells.right))
        rough |= wide & (share > -60) & (np.isinf(cells.at_left) != np.isinf(cells.at_right))
        rough &= (cells.left < middle) & (middle < cells.right)
        if not rough.any():
            break
        cells = cells[~rough & (share > -60)] + _halved(density, cells[rough])
    totals = _log_totals(cells, density.count)
    outermost = (cells.right == grid[0, -1]) | ((cells.left == grid[0, 0]) & (not density.discrete))
    totals[cells.owner[outermost & (cells.log_mass - totals[cells.owner] > -10)]] = np.inf
    return cells, totals


@np.errstate(all="ignore")
def total_mass(family: Family, arguments: list[Array], count: int) -> Array:
    """The integral or sum of a density, for each of `count` sets of arguments, to about six digits."""
    return np.exp(_refined(Density(family, arguments, count), 1e-10)[1])


@lru_cache(maxsize=64)
def can_have_unit_mass(family: Family) -> bool:
    """Whether a density's mass is 1 at two or more of some moderate arguments, and not just by chance at one."""
    rng, count = np.random.default_rng(0), _TRIED_ARGUMENTS

    def tried(domain: str) -> Array:
        sizes = np.exp(rng.uniform(-1.2, 1.2, count))
        whole, signed = np.ceil(3 * sizes), sizes * rng.choice([-1, 1], count)
        return {"real": signed, "probability": sizes / (1 + sizes), "count": whole}.get(domain, sizes)

    masses = total_mass(family, [tried(formal.var.domain) for formal in family.formals], count)
    return bool(np.count_nonzero(np.abs(masses - 1) < MASS_TOLERANCE / 10) > 1)


@np.errstate(all="ignore")
def draw_numerically(
    family: Family, rng: np.random.Generator, shape: tuple[int, ...], *arguments: Any, defective: bool = False
) -> Array:
    """By inverting the distribution function. Equal arguments share one grid.

    If it may be `defective`, a draw is infinite with the probability that the density's mass lacks of 1.
    """
    table = np.stack([np.broadcast_to(value, shape).ravel() for value in (0.0, *arguments)], axis=1)
    distinct, owner = np.unique(table, axis=0, return_inverse=True)
    owner, values = owner.ravel(), np.empty(len(table))
    for start in range(0, len(distinct), _ARGUMENTS_AT_ONCE):
        part = distinct[start : start + _ARGUMENTS_AT_ONCE]
        wanted = (owner >= start) & (owner < start + len(part))
        values[wanted] = _inverted(Density(family, list(part.T[1:]), len(part)), owner[wanted] - start, rng, defective)
    return values.reshape(shape)


def _inverted(density: Density, owner: Array, rng: np.random.Generator, defective: bool) -> Array:
    cells, totals = _refined(density, 2e-5 if density.count > 50 else 1e-7)
    if not np.isfinite(totals).all():
        values = ", ".join(f"{argument[np.argmin(np.isfinite(totals))]:g}" for argument in density.arguments)
        raise ImproperDensity(f"{density.family.name}({values}) has no finite, positive mass")
    cells = cells[np.argsort(cells.owner, kind="stable")]
    # Each set's shares add up to 1, so set n owns the stretch from n to n + 1.
    cumulative = np.cumsum(np.exp(cells.log_mass - totals[cells.owner]))
    places = np.searchsorted(cumulative, owner + rng.random(len(owner)))
    cells = cells[np.clip(places, np.searchsorted(cells.owner, owner), np.searchsorted(cells.owner, owner + 1) - 1)]
    fall, rising = _fall(cells.at_left, cells.at_right), cells.at_right > cells.at_left
    distance = -np.log1p(rng.random(len(owner)) * np.expm1(-fall)) / fall * (cells.right - cells.left)
    u = np.where(rising, cells.right - distance, cells.left + distance)
    u = np.minimum(np.floor(u), cells.right - 1) if density.discrete else u
    u = np.where(np.isfinite(density.height(u, owner)), u, np.where(rising, cells.right, cells.left))
    mass = np.exp(totals[owner])
    never = (mass < 1 - 10 * MASS_TOLERANCE) & (rng.random(len(owner)) > mass) if defective else False
    return np.where(never, np.inf, density.point(u, owner)[0])
