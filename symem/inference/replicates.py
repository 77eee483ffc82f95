"""Many fits to changed copies of one table, which may be in memory or in partitions.

Each change is seeded by its own number and made to one partition at a time, so no result depends on what runs where.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..backends.processes import side_by_side
from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.errors import DataError, FitError
from ..runtime.schema import Array, Arrays
from ..runtime.search.multistart import search
from ..runtime.search.options import SearchOptions
from ..runtime.search.outcome import Outcome
from ..scale.engine import PartitionedEngine
from ..simulation import simulate_dataset
from .resampling import EngineMaker, reweighted, unit_weights, written_out

Change = Callable[[Dataset], Dataset]

MOST_ROWS_FORKED = 1 << 18  # beyond this, the threads of one fit keep the cores busy, in less memory


def refit(engine: Callable[[], Engine], options: SearchOptions) -> Outcome | None:
    """The best fit, or None if there is none. Ctrl-C ends the whole run of fits, and not just this one."""
    try:
        outcome = search(engine(), options)
    except (FitError, DataError):
        return None
    if any(warning["code"] == "interrupted" for warning in outcome.warnings):
        raise KeyboardInterrupt
    return outcome


@dataclass(frozen=True)
class _Part:
    """The units of one partition."""

    key: int
    weight: float
    units: int  # of a weight above 0
    is_whole: bool  # every weight is a whole number


def _key(data: Dataset) -> int:
    return int(data.members[data.schema.rows][0])


def _described(engine: Engine) -> _Part:
    weights = unit_weights(engine.data)
    return _Part(_key(engine.data), float(weights.sum()), int(np.count_nonzero(weights)), not (weights % 1).any())


class Replicator:
    """`engine_on` puts the engine's model on other data in memory."""

    def __init__(self, engine: Engine, engine_on: EngineMaker) -> None:
        self.engine, self._engine_on = engine, engine_on
        self._parts: list[_Part] = self.each_part(_described)
        self.weight, self._is_whole = sum(p.weight for p in self._parts), all(p.is_whole for p in self._parts)
        self._copies = [round(part.weight) if self._is_whole else part.units for part in self._parts]
        self.n_copies = sum(self._copies)  # of units: one of weight 3 is three, unless some weight is not whole

    def each_part(self, function: Callable[[Engine], Any]) -> list[Any]:
        engine = self.engine
        return list(engine.parts(function)) if isinstance(engine, PartitionedEngine) else [function(engine)]

    def fits(
        self, change: Callable[[int], Change], count: int, options: SearchOptions, threads: int | None
    ) -> Iterator[Outcome | None]:
        """The fit to the table under each of the changes from 0 to `count` − 1."""
        engine = self.engine

        def changed(number: int, threads: int) -> Engine:
            if isinstance(engine, PartitionedEngine):
                return engine.changed(change(number))
            return self._engine_on(change(number)(engine.data), threads=threads)

        def task(number: int, threads: int) -> Outcome | None:
            outcome = refit(partial(changed, number, threads), options)
            return outcome and replace(outcome, q={}, starts=[])

        is_small = engine.data.sizes[engine.data.schema.rows] <= MOST_ROWS_FORKED
        return side_by_side(task, count, threads, fork=is_small and not isinstance(engine, PartitionedEngine))

    def resampling(self, seed: Sequence[int], number: int) -> Change:
        """Units drawn with replacement. The draws are shared out among the partitions, and then within each."""
        count, shares = max(round(self.weight), 1), [part.weight / self.weight for part in self._parts]
        counts = np.random.default_rng([*seed, number]).multinomial(count, shares)
        plan = {p.key: ([*seed, number, n + 1], counts[n]) for n, p in enumerate(self._parts)}
        return partial(_resampled, plan, self.weight / count)

    def simulating(self, model: CheckedModel, theta: Arrays, seed: Sequence[int], number: int) -> Change:
        return partial(_simulated, model, theta, {p.key: [*seed, number, n] for n, p in enumerate(self._parts)})

    def dealt(self, folds: int, seed: Sequence[int], fold: int) -> Fold:
        before = np.cumsum([0, *self._copies])
        return Fold(fold, folds, self._is_whole, {p.key: ([*seed, n], before[n]) for n, p in enumerate(self._parts)})


def _resampled(plan: dict[int, tuple[list[int], int]], worth: float, data: Dataset) -> Dataset:
    (seed, count), weights = plan[_key(data)], unit_weights(data)
    return reweighted(data, np.random.default_rng(seed).multinomial(count, weights / weights.sum()) * worth)


def _simulated(model: CheckedModel, theta: Arrays, seeds: dict[int, list[int]], data: Dataset) -> Dataset:
    return simulate_dataset(model, written_out(data), theta, np.random.default_rng(seeds[_key(data)]))


@dataclass(frozen=True)
class Fold:
    """As a change, it leaves out its units. The copies of the shuffled units are dealt to the folds like cards."""

    fold: int
    folds: int
    is_whole: bool
    plan: dict[int, tuple[list[int], int]]  # for each partition, its seed and how many copies come before it

    def __call__(self, data: Dataset) -> Dataset:
        return reweighted(data, unit_weights(data) - self._held(data))

    def loglik(self, theta: Arrays, engine: Engine) -> float:
        """Of the fold's units in one partition."""
        held = self._held(engine.data)
        return float(engine.unit_logliks(theta)[0, held > 0] @ held[held > 0])

    def _held(self, data: Dataset) -> Array:
        (seed, before), weights = self.plan[_key(data)], unit_weights(data)
        copies = (weights if self.is_whole else weights > 0).astype(np.int64)
        order, dealt = np.random.default_rng(seed).permutation(len(copies)), np.empty_like(copies)
        dealt[order] = before + self.fold + np.cumsum(copies[order]) - copies[order]
        count = (dealt + copies) // self.folds - dealt // self.folds
        return count if self.is_whole else count * weights
