"""What fitting and inference need to know of the set in which a parameter lies."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..schema import Array, first_position

EntryNamer = Callable[[tuple[int, ...]], str]  # from a position to a name such as `mu[0]`


@dataclass(frozen=True)
class Approach:
    """A path from one block towards the boundary of its domain."""

    label: str  # what goes to 0 along it
    distance: float  # how large that is now
    scaled: Callable[[float], Array]  # the block, with the distance multiplied by a factor
    entries: Any = ...  # an index into the block: the entries that lie on the boundary at the end


class Domain(ABC):
    """A subclass must name itself and give `unconstrain`, `constrain` and `room`. The rest follows from those.

    The last `rank` axes of a value form a block: one number, one simplex, one covariance matrix. Methods take values
    [..., *block], and masks that broadcast against them, unless they say that they take one block.
    """

    name: str  # as written after the colon of a `param`
    words: tuple[str, str]  # what a derivation says of one parameter and of several; at rank 1, {} is the last index
    rank = 0
    low, high = -np.inf, np.inf  # of every entry
    range_words = "a number"  # what an entry that is `out_of_range` should have been
    is_unconstrained = False
    is_scale = False  # it measures spread, so a fit in which it nears the boundary has collapsed
    is_symmetric = False
    is_rate = False  # of a chain, which has no slope in it once it is large
    has_fixed_sum = False  # along the last axis
    in_logs = False  # `unconstrain` and `stepped` work in logs or logits, so a long step is a large factor

    @property
    def is_share(self) -> bool:
        """Whether every entry is a probability."""
        return (self.low, self.high) == (0, 1)

    @property
    def is_place(self) -> bool:
        """Whether its entries are places on the real line, as those of an ordered vector are too."""
        return self.rank < 2 and (self.low, self.high) == (-np.inf, np.inf)

    @abstractmethod
    def unconstrain(self, value: Array) -> Array:
        """Coordinates of the same shape that may be any numbers. They are not finite on or beyond the boundary."""

    @abstractmethod
    def constrain(self, free: Array) -> Array:
        """The inverse of `unconstrain`."""

    @abstractmethod
    def room(self, value: Array) -> Array:
        """How far each entry is from the boundary, along its own direction (see `directions`)."""

    @np.errstate(all="ignore")
    def is_outside(self, value: Array) -> Array:
        """Whether each entry is on or beyond the boundary."""
        return np.asarray(~np.isfinite(self.unconstrain(value)))

    # Values that users give, in `fix` and `init`.

    def out_of_range(self, value: Array, zero_ok: bool) -> Array:
        """The entries that no block can have. `zero_ok` admits a scale of 0, at which a fit can end."""
        return np.asarray((value < self.low) | (value > self.high))

    def range_fault(self, value: Array, given: Array, name_of: EntryNamer, zero_ok: bool) -> str | None:
        """A clause about the first of the `given` entries that is out of range, if any is."""
        bad = given & (~np.isfinite(value) | self.out_of_range(value, zero_ok))
        if not bad.any():
            return None
        at = first_position(bad)
        wanted = self.range_words if np.isfinite(value[at]) else "a finite number"
        return f"{name_of(at)} is {value[at]:g}, but must be {wanted}"

    def block_fault(self, block: Array, given: Array) -> str | None:
        """A predicate that says why no block has these `given` entries, if so. Mere rounding may be mended in place."""
        completed = self.hold(self.neutral(given, block), given, block)
        return f"is outside the domain {self.name}" if self.is_outside(completed).any() else None

    def implied_fixes(self, fixed: Array, values: Array) -> tuple[Array, Array]:
        """The mask and values of a fix, with the entries that follow from it."""
        return fixed, values

    def hold(self, value: Array, fixed: Array, values: Array) -> Array:
        """The value with the fixed entries written in, and the others adjusted to stay in the domain."""
        return np.where(fixed, values, value)

    # Starting values.

    def neutral(self, fixed: Array, values: Array) -> Array:
        """A central value, to which `hold` can add the fixed entries."""
        return np.asarray(self.constrain(np.zeros(fixed.shape)))

    @np.errstate(all="ignore")
    def moved_between(self, value: Array, low: Array, high: Array) -> Array:
        """The value, with each entry that was outside a prior's bounds put well inside them."""
        low, high = np.maximum(low, self.low), np.minimum(high, self.high)
        inside = np.where(np.isinf(high), low + 1, np.where(np.isinf(low), high - 1, (low + high) / 2))
        outside = (value <= low) | (value >= high)
        return self.hold(value, outside, np.where(outside, inside, 0.0))

    def jittered(self, value: Array, fixed: Array, rng: np.random.Generator, strength: float) -> Array:
        """A random value nearby, strictly inside the domain. `strength` is at most 1."""
        return self.constrain(self.unconstrain(value) + strength * rng.uniform(-0.3, 0.3, value.shape))

    # Moving within the domain.

    def project(self, value: Array) -> Array:
        """The maximum of Q in the domain, from a closed-form stationary point that may lie outside it."""
        return np.minimum(np.maximum(value, self.low), self.high)

    def directions(self, value: Array, moving: Array) -> tuple[Array, Array]:
        """A basis of the changes to the `moving` entries that keep the domain's equalities.

        Returns which entries lead a direction, and each one's partner as a position in the flattened block. The partner
        moves with it: against it if the sum is fixed, and otherwise alike. A lone entry is its own partner.
        """
        block = value.shape[value.ndim - self.rank :]
        return moving, np.arange(np.prod(block, dtype=int)).reshape(block)

    def jacobian(self, value: Array, free: Array) -> Array:
        """d value / d step at step 0, [..., n, n] over the n entries of a block. A column that leads nothing is 0."""
        leads, partners = (a.reshape(*a.shape[: a.ndim - self.rank], 1, -1) for a in self.directions(value, free))
        entries = np.arange(leads.shape[-1])
        follows = np.where(entries[:, None] == partners, -1.0 if self.has_fixed_sum else 1.0, 0.0)
        return np.asarray(np.where(entries[:, None] == entries, 1.0, follows) * leads)

    def stepped(self, value: Array, step: Array, free: Array) -> Array:
        """The value after a Newton step. It is NaN if that left the domain, so that the line search steps back."""
        flat = step.reshape(*step.shape[: step.ndim - self.rank], -1, 1)
        moved = value + (self.jacobian(value, free) @ flat).reshape(step.shape)
        return np.where(self.is_outside(moved) & ~self.is_outside(value), np.nan, moved)

    def log_entries(self, shape: tuple[int, ...]) -> Array:
        """Which of the unconstrained coordinates are logs or logits, and so have no units."""
        return np.full(shape, self.in_logs)

    def pull_back(self, free: Array, score: Array, fixed: Array) -> Array:
        """The gradient in the unconstrained coordinates `free`, from `score`, the gradient in the entries."""
        score, gradient = np.where(fixed, 0.0, score), np.empty_like(free)
        for at in np.ndindex(free.shape[free.ndim - self.rank :]):
            step = np.zeros_like(free)
            step[..., *at] = 1e-5
            change = self.constrain(free + step) - self.constrain(free - step)
            gradient[..., *at] = (change * score).sum(axis=tuple(range(-self.rank, 0))) / 2e-5
        return gradient

    def small_change(self, value: Array, shares: Array, fixed: Array) -> Array:
        """A change that can be added or taken away. `shares` of each entry's room are in (-½, ½), and 0 where fixed."""
        return np.asarray(shares * np.nan_to_num(self.room(value), posinf=1.0))

    # Reporting.

    def confidence_limit(self, value: Array, change: Array, free: Array) -> Array:
        """Each entry, changed by this much to first order, on a scale that keeps it in its range."""
        return np.clip(value + change, self.low, self.high)

    def approaches(self, block: Array, free: Array, name_of: EntryNamer) -> Iterator[Approach]:
        """The paths along which the `free` entries of one block are tested for lying on the boundary."""
        return iter(())

    def collapse(self, value: Array, name_of: EntryNamer, label_of: Callable[[int], str]) -> str | None:
        """A clause about a block that no density can use, if there is one. `label_of` names places on the last axis."""
        return None
