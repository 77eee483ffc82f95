"""Pools of starts on one table, which are added until several have reached the best value."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from ..engine import Engine
from ..schema import Array
from .degeneracy import class_latents, has_doubtful_state
from .effort import affordable_starts, slight_gain
from .em_runs import Status
from .options import SearchOptions
from .records import start_records
from .start_pruning import StartPool
from .starts import MOST_STARTS, Starter, pass_work
from .surface import mean_weight

OUT_OF_REACH = 50.0  # a deficit in the objective: on a sample, about five standard errors
_SEARCH_WORK = 8_000_000
_MOST_POOLS = 40
_MOST_REGROUPED = 12  # starts in a pool
_ROWS_WITH_RARE_CLASSES = 4000  # with fewer, the usual starts see every row, and a handful would be a chance cluster

Entry = tuple[StartPool, int]  # a start, by its pool and its place in that
Change = Callable[[Array], Iterator[Array]]  # from a fit, to starts that are made from it


class Pools:
    """They are run one after another. `watch` is called as the iterations go by."""

    def __init__(
        self, engine: Engine, options: SearchOptions, watch: Callable[[Pools], None], least_gain: float = 0.0
    ) -> None:
        """A pool that betters the best value by less than `least_gain` does not prolong the search."""
        self._least_gain = least_gain
        self.engine, self.options, self._starter, self._watch = engine, options, Starter(engine, options.seed), watch
        self.pools: list[StartPool] = []

    def explore(self, known: Array | None = None, most: int = MOST_STARTS) -> None:
        """Run the starts that the options ask for, or by default up to `most` at first.

        `known` starts, and any that the pools have already, take the places of some.
        """
        starts, asked = _first_starts(self._starter, self.options, most), self.options.starts
        size, taken = len(starts), len(self.entries())
        if known is not None:
            known = known[: (size + 1) // 2]
            starts = np.concatenate([known, starts])[: size if asked else len(known) + max(size - len(known), 3)]
        if len(starts := starts[: size - taken] if asked else starts):
            self._add(starts)
        if (
            (found := self.best())
            and found[0].finisher.width
            and not (self.options.init or asked or found[0].runs.slack)
        ):
            self._add_pools(*found, size)
            # A count's guess is spread widely, so a start from it is far below the fit at first.
            if self.try_exchanges() | self.try_ill_fitted() | self._climbs(self._starter.shifted, np.inf):
                self._add_pools(*(self.best() or found), size)

    def try_exchanges(self) -> bool:
        """If few starts reached the best fit, try it with classes exchanged. True if that did better."""
        pool, best = self.best() or self.entries()[0]
        if not class_latents(self.engine.data) or 4 * self.times_reached(pool, best) > len(self.entries()):
            return False
        return self._climbs(self._starter.exchanged)

    def try_ill_fitted(self) -> bool:
        """Try other classes for the rows that the best fit suits least. True if that did better."""
        return not self.engine.outline.carried and self._climbs(self._starter.exchanged_in_levels) | self._try_rare()

    def _try_rare(self) -> bool:
        """If the best fit has a doubtful class, try that on the rows that fit worst."""
        pool, best = found = self.best() or self.entries()[0]
        if self.engine.data.sizes[self.engine.data.schema.rows] < _ROWS_WITH_RARE_CLASSES:
            return False
        return has_doubtful_state(pool.state_sums(best)) and self._improves(found, self._starter.reassigned)

    def _climbs(self, change: Change, reach: float = OUT_OF_REACH) -> bool:
        """Make a change to the best fit for as long as that improves it."""
        before = len(self.pools)
        while len(self.pools) <= _MOST_POOLS and self._improves(self.best() or self.entries()[0], change, reach):
            pass
        return len(self.pools) > before

    def _improves(self, found: Entry, change: Change, reach: float = OUT_OF_REACH) -> bool:
        """Run starts that are made from a fit. They count only if they beat it, as a return to it confirms nothing."""
        pool, best = found
        if not self.options.gain_tol or pool.runs.status[best] == Status.MAX_ITER:
            return False
        if not (starts := list(islice(change(pool.runs.theta[best]), _MOST_REGROUPED))):
            return False
        values, mapped = pool.runs.step(pool.runs.step(np.array(starts))[1])
        if not (near := values > pool.runs.value[best] - reach * mean_weight(self.engine)).any():
            return False
        self._add(mapped[near])
        other, start = self.best() or found
        if not (is_better := bool(other.runs.value[start] > pool.runs.value[best] + pool.margin(best))):
            self.pools.pop()
        return is_better

    def draw(self, count: int) -> Array:
        """Further starts."""
        return self._starter.draw(count)

    def tick(self) -> None:
        self._watch(self)

    def entries(self) -> list[Entry]:
        return [(pool, start) for pool in self.pools for start in range(len(pool.runs.value))]

    def records(self) -> list[dict[str, Any]]:
        """One for each of the `entries`."""
        total = sum(len(pool.runs.value) for pool in self.pools)
        return [record for pool in self.pools for record in start_records(pool, total)]

    def best(self) -> Entry | None:
        """A later pool wins only by more than rounding."""
        found: Entry | None = None
        for pool in self.pools:
            best = pool.winner()
            if best is not None and (found is None or pool.beats(best, found[0].runs.value[found[1]])):
                found = pool, best
        return found

    def is_comparable(self, pool: StartPool, best: int) -> bool:
        """Whether there are several starts, and they were run to their ends."""
        ended = self.options.gain_tol and pool.runs.status[best] != Status.MAX_ITER
        return bool(ended) and len(self.entries()) > 1

    def times_reached(self, pool: StartPool, best: int) -> int:
        least = pool.runs.value[best] - pool.margin(best)
        return sum(int(np.count_nonzero(other.runs.value[other.ranked()] >= least)) for other in self.pools)

    def _add(self, starts: Array) -> None:
        rival = found[0].runs.value[found[1]] if (found := self.best()) else -np.inf
        self.pools.append(StartPool(self.engine, self.options, starts, rival))
        self.pools[-1].run(self.tick)

    def _add_pools(self, pool: StartPool, best: int, size: int) -> None:
        """Add pools of this size, within a budget, until enough starts have reached the best value.

        Split and merge takes turns with fresh starts. Among many classes, it also tests a value that few reached.
        """
        budget = min(max(_SEARCH_WORK // (size * pass_work(self.engine)), 2), 4)  # of pools that find nothing better
        regrouped, failures = None, 0
        while self.is_comparable(pool, best) and budget and len(self.pools) <= _MOST_POOLS:
            reached, classes = self.times_reached(pool, best), self._starter.classes
            doubtful = classes > 3 and not failures and (len(self.pools) > 1 or 4 * reached <= size)
            # Where few of many starts agree, there are many maxima, and two in one place say little.
            if reached >= min(max(len(self.entries()) // 8 + 1, 2), 5) and not doubtful:
                break
            if classes and (failures % 2 == 0 or (failures == 1 and classes > 2 * size)):
                regrouped = regrouped or self._starter.regrouped(pool.runs.theta[best])
                starts = np.array(list(islice(regrouped, min(max(size, classes // 2), _MOST_REGROUPED))))
            else:
                starts = self.draw(size)
            before = pool.runs.value[best]
            self._add(starts)
            pool, best = self.best() or (pool, best)
            gain, margin = pool.runs.value[best] - before, pool.margin(best)
            regrouped, failures = (None, 0) if gain > margin else (regrouped, failures + 1)
            budget -= int(gain <= max(margin, self._least_gain))


def _first_starts(starter: Starter, options: SearchOptions, most: int) -> Array:
    layout = starter.layout
    if all(fixed.all() for fixed in layout.fixed.values()) and not starter.engine.outline.carried:  # nothing can move
        return layout.flatten(layout.default(1) | layout.check_init(options.init or {}))
    if not options.init:
        count = options.starts or (affordable_starts(starter.engine) if slight_gain(starter.engine) else 0)
        return starter.draw(count) if count else starter.by_default(most)
    own = starter.around(layout.check_init(options.init))
    others = (options.starts or 1) - 1
    return np.concatenate([own, starter.draw(others)]) if others else own
