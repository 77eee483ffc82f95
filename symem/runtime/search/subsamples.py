"""On a long table the starts are compared on a sample, and only the leaders go on to larger ones and to the whole.

A sample is trusted only if the next one bears it out. Otherwise the search is run again, at last on the whole.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from ..data.sampling import Blocks, can_be_sampled
from ..engine import Engine, over_parts
from ..schema import PREDICTOR, Array, Arrays
from .anderson import converge
from .degeneracy import class_latents, has_twin_states
from .em_runs import Status
from .options import SearchOptions
from .pools import OUT_OF_REACH, Entry, Pools
from .start_pruning import FIRST_ROUND, StartPool
from .starts import pass_work, without_zeros
from .surface import Surface, mean_weight

_LEAST_WORK = 1_000_000  # of a pass over the table. With less, Python takes most of the time
_FEWEST_ROWS, _ROWS_FOR_AN_ENTRY = 2048, 4  # of the first sample
_FEWEST_WINDOWS, _FEWEST_GROUPS = 64, 512
_GROWTH = 8
_FEWEST_STARTS, _MOST_STARTS = 4, 8  # in a sample's first pool
_SAMPLE_TOL = 1e-4
_SAMPLE_ITERATIONS = 200  # a start that needs more shows that the sample is too small
_MOST_LEADERS = 4
_FEWEST_OF_A_CLASS = 30
_MOST_REASSIGNED = 0.25  # of a large class's members, from one sample's estimates to the next's
_TILT = 0.25
_ROWS_AT_ONCE = 1 << 20  # whose log-likelihoods are held


@dataclass
class _Runner:
    """One start of the search, as it stood on the last sample on which it ran."""

    record: dict[str, Any]
    rows: int
    share: float  # of the table, in that sample
    behind: float = 0.0  # how far it was from the best, on the table's scale
    leader: int | None = None  # which of the leaders has the same maximum


def can_subsample(engine: Engine, options: SearchOptions) -> bool:
    """Whether the table is long enough, and the options leave the way to the maximum open."""
    outline, data = engine.outline, engine.data
    if options.init or options.accelerate == "none" or not options.gain_tol or options.max_iter is not None:
        return False
    if pass_work(engine) < _LEAST_WORK or options.param_tol or not engine.holds_table:
        return False
    is_plain = not (outline.carried or outline.coupled or outline.quadratic or PREDICTOR in outline.nodes)
    return bool(is_plain and data.schema.having("latent") and engine.layout.mask_of().any() and can_be_sampled(data))


class SubsampleSearch:
    """Fills the pools of the `whole` table. `tick` is called with the pools in hand, and their share of the table."""

    def __init__(self, whole: Pools, tick: Callable[[Pools, float], None]) -> None:
        self.whole, self.engine, self._tick = whole, whole.engine, tick
        self._blocks, self._rng = Blocks(self.engine.data), np.random.default_rng(whole.options.seed or 0)
        self._rare: Array | None = None  # the blocks that the first sample's winner fits worst
        self._runners: list[_Runner] = []
        self._sample: Pools | None = None  # that in hand
        self._last: Pools | None = None  # the last that had a winner
        self._leaders = np.empty((0, self.engine.layout.size))

    def run(self) -> bool:
        """True if the leaders of a sample have been followed to the whole, and false if that ran its own search."""
        decided: Engine | None = None  # the sample on which the best start was chosen
        before = 0
        for count in self._counts():
            if (decided and self._is_needless(count, before)) or (pools := self._on_sample(count)) is None:
                continue
            if not (decided and self._followed(pools, count, decided, before)):
                pools = self._searched(pools, count)
                decided = pools.engine if self._is_decided(pools) else None
            before = count
        is_followed = decided and self._followed(self.whole, self._blocks.count, decided, before)
        if is_followed and (self.whole.options.starts or not self.whole.try_ill_fitted()):
            return True
        for pool in self.whole.pools:
            pool.distrust_sample()
        self.whole.explore(None if self.whole.pools else self._carried())
        return False

    def records(self) -> list[dict[str, Any]]:
        """Of every start. One that did not reach the whole has the `rows` of its sample, and values moved to scale."""
        best, records = _value(self.whole.best()), []
        for runner in self._runners:
            record = runner.record
            if runner.share < 1:
                end = record["objective"]
                objective = None if end is None else best - runner.behind
                trace = [] if end is None else [[n, objective + (v - end) / runner.share] for n, v in record["trace"]]
                record = record | {"objective": objective, "trace": trace, "rows": runner.rows}
            records.append(record)
        return records

    def standing(self) -> Pools:
        """The best of the sample in hand, or else the leaders, as starts on the whole table that take no step."""
        found, pools = self._sample and self._sample.best(), Pools(self.engine, self.whole.options, lambda _: None)
        starts = self._without_zeros(found[0].runs.theta[found[1], None], found[0].engine) if found else self._carried()
        if len(starts):
            pools.pools.append(StartPool(self.engine, replace(pools.options, max_iter=0), starts))
        return pools

    @property
    def times_reached(self) -> int:
        """How many starts ended where the best did."""
        return sum(runner.leader == 0 for runner in self._runners)

    def _counts(self) -> list[int]:
        """The number of blocks in each sample."""
        data, total = self.engine.data, self._blocks.count
        rows = max(_FEWEST_ROWS, _ROWS_FOR_AN_ENTRY * Surface(self.engine).width)
        fewest = _FEWEST_GROUPS if data.schema.groups else _FEWEST_WINDOWS
        count = max(
            rows * total // data.sizes[data.schema.rows], fewest, total * _LEAST_WORK // 16 // pass_work(self.engine)
        )
        sizes = [count] if count <= total // _GROWTH else []
        while (count := _GROWTH * count) <= total // 4:
            sizes.append(count)
        # So that a second sample spares the whole from a poor first one.
        return [*sizes, total // 4] if len(sizes) == 1 else sizes

    def _is_needless(self, count: int, before: int) -> bool:
        """Whether the leaders of a sample of `before` blocks would gain too little from one of `count`."""
        best = self._last.best() if self._last else None
        assert best is not None
        # A lone leader that converges fast would spend more on a large sample than it would then save on the whole.
        is_plain = len(self._leaders) == 1 and best[0].runs.n_iter[best[1]] <= FIRST_ROUND
        return bool(count < 4 * before or (is_plain and count * _GROWTH > self._blocks.count))

    def _on_sample(self, count: int, tilt: float | None = None) -> Pools | None:
        sample = self._blocks.sample(count, np.arange(0) if self._rare is None else self._rare, self._rng, tilt)
        if sample is None:
            return None
        engine = self.engine.on(sample)
        options = replace(
            self.whole.options, tol=_SAMPLE_TOL * max(mean_weight(engine), 1.0), max_iter=_SAMPLE_ITERATIONS
        )
        tick, share = self._tick, count / self._blocks.count  # a reference to `self` would keep the table after the fit
        self._sample = Pools(engine, options, lambda pools: tick(pools, share), OUT_OF_REACH * mean_weight(engine))
        return self._sample

    def _carried(self) -> Array:
        """The leaders, with room for what their sample did not see."""
        return self._leaders if self._last is None else self._without_zeros(self._leaders, self._last.engine)

    def _without_zeros(self, flat: Array, sample: Engine) -> Array:
        layout, rows = self.engine.layout, sample.data.sizes[sample.data.schema.rows]
        return layout.flatten(without_zeros(layout, layout.unflatten(flat), 1 / rows))

    def _searched(self, pools: Pools, count: int, others: Array | None = None) -> Pools:
        """A search on a sample, from new starts and the leaders so far."""
        pools.pools.clear()
        most = min(max(_LEAST_WORK // pass_work(pools.engine), _FEWEST_STARTS), _MOST_STARTS)
        pools.explore(self._carried() if others is None else np.concatenate([others, self._carried()]), most)
        if pools.best() is None:
            return pools
        self._runners = [_Runner({}, 0, 0.0, leader=n) for n in range(len(pools.entries()))]
        self._rank(pools, count)
        if self._rare is None:
            self._rare = self._ill_fitted(pools, count / self._blocks.count)
            if len(self._rare) and (tilted := self._on_sample(count, _TILT)) and (again := self._on_sample(count)):
                return self._searched(again, count, _after_one_round(tilted))
        return pools

    def _rank(self, pools: Pools, count: int) -> None:
        """Bring the runners up to date from the starts that they follow, and choose the next leaders."""
        entries, records, best = pools.entries(), pools.records(), pools.best()
        assert best is not None
        share, data = count / self._blocks.count, pools.engine.data
        reach, margin = OUT_OF_REACH * mean_weight(pools.engine), best[0].margin(best[1])
        alive = [(pool, start) for pool, start in entries if pool.runs.status[start] < Status.UNSOUND]
        leaders = [best]
        for entry in sorted(alive, key=_value, reverse=True):
            is_new = _value(best) - reach < _value(entry) < _value(leaders[-1]) - margin
            leaders += [entry] if is_new and entry[0].runs.status[entry[1]] != Status.SET_ASIDE else []
        recorded = set()
        for runner in (runner for runner in self._runners if runner.leader is not None):
            assert runner.leader is not None
            entry, record = entries[runner.leader], records[runner.leader]
            if runner.leader not in recorded:
                runner.record, runner.rows, runner.share = record, data.sizes[data.schema.rows], share
            recorded.add(runner.leader)
            same = (n for n, leader in enumerate(leaders) if abs(_value(entry) - _value(leader)) <= margin)
            runner.leader = next(same, None) if entry in alive else None
            runner.behind = (_value(best) - _value(entry if runner.leader is None else leaders[runner.leader])) / share
        self._last, self._leaders = pools, np.array([pool.runs.theta[start] for pool, start in leaders])

    def _is_decided(self, pools: Pools) -> bool:
        """Whether a sample has few leaders, the best of which was reached twice and has every class well filled."""
        if (best := pools.best()) is None or len(self._leaders) > _MOST_LEADERS or not self._is_replicated(best):
            return False
        sums = best[0].state_sums(best[1])
        members = (each.products.sum(axis=1).min() for each in sums.values())
        return min(members, default=np.inf) >= _FEWEST_OF_A_CLASS and not has_twin_states(sums)

    def _is_replicated(self, best: Entry) -> bool:
        enough = self.times_reached > 1 or bool(self.whole.options.starts)
        return enough and best[0].runs.status[best[1]] == Status.CONVERGED

    def _followed(self, pools: Pools, count: int, sample: Engine, before: int) -> bool:
        """Take the leaders to their maxima on `count` blocks, and say whether that bears out those on `before`."""
        is_whole = pools is self.whole
        pool = StartPool(pools.engine, pools.options, self._carried(), sample=sample)
        pools.pools.append(pool)
        runs = pool.runs
        # Conjugate gradients certify with one score if EM's own step has all but vanished.
        depth = 1e-5 if is_whole and not pool.finisher.is_dense else 1e-2
        if len(runs.value) == 1 and not is_whole:  # there is no other to rank it against
            depth = 1e2
        for start in range(len(runs.value)):
            converge(runs, start, depth, pools.tick)
        runs.certified |= (runs.status == Status.CONVERGED) & (not is_whole)
        is_near = cache(lambda start, _iterations: self._is_near(pool, start, sample, before / count))
        if not (is_whole or any(is_near(start, runs.n_iter[start]) for start in pool.ranked())):
            return False
        pool.run(pools.tick)
        if (best := pools.best()) is None or not is_near(best[1], runs.n_iter[best[1]]):
            return False
        self._rank(pools, count)
        return self._is_replicated(best)

    def _is_near(self, pool: StartPool, start: int, sample: Engine, share: float) -> bool:
        """Whether a start has moved no further from its origin than chance allows on that `share` of its data."""
        runs = pool.runs
        # By chance alone, the gain on the sample's scale is about half the number of entries.
        gain = (runs.value[start] - runs.history[start, 0]) * share / mean_weight(sample)
        pair = np.stack([runs.origin[start], runs.theta[start]])
        return gain < 2 * pool.finisher.width + 15 and all(_is_alike(*each) for each in _classes(sample, pair))

    def _ill_fitted(self, pools: Pools, share: float) -> Array:
        """The blocks with rows far less likely than the sample's, if together they could tell on a fit of its size."""
        theta = self.engine.layout.unflatten(self._carried()[:1])
        low, middle = np.quantile(_row_logliks(theta, pools.engine), [0.01, 0.5])
        below = partial(_rows_below, theta, low - 2 * (middle - low), low - 3 * (middle - low))
        is_short = self.engine.data.sizes[self.engine.data.schema.rows] <= _ROWS_AT_ONCE
        parts = [below(self.engine)] if is_short else over_parts(self.engine, below)
        offsets = np.cumsum([0, *(count for _, _, count in parts)])
        rows = np.concatenate([rows + offset for (rows, _, _), offset in zip(parts, offsets, strict=False)])
        tells = share * sum(shortfall for _, shortfall, _ in parts) > mean_weight(pools.engine)
        return self._blocks.holding(rows) if tells else rows[:0]


def _value(entry: Entry | None) -> float:
    assert entry is not None
    return float(entry[0].runs.value[entry[1]])


def _classes(engine: Engine, flat: Array) -> list[Array]:
    """For each latent with classes, its posterior [S, class, member]."""
    names = class_latents(engine.data)
    marginals = engine.marginals(engine.layout.unflatten(flat)) if names else {}
    return [(found := marginals[name]["probability"]).reshape(*found.shape[:2], -1) for name in names]


def _is_alike(old: Array, new: Array) -> bool:
    """Whether two posteriors [class, member] have much the same members in each class."""
    sizes = old.sum(axis=1)
    return bool((np.abs(new - old).sum(axis=1) < _MOST_REASSIGNED * sizes + 2 * np.sqrt(sizes)).all())


def _row_logliks(theta: Arrays, engine: Engine) -> Array:
    """A group's rows share its log-likelihood equally."""
    data, evidence = engine.data, engine.evidence(theta, fused=True)[0]
    if not data.schema.groups:
        return evidence
    assert data.unit_starts is not None
    return np.repeat(evidence / np.maximum(lengths := np.diff(data.unit_starts), 1), lengths)


def _rows_below(theta: Arrays, floor: float, lower: float, engine: Engine) -> tuple[Array, float, int]:
    """Those below a log-likelihood, their weighted shortfall below one `lower` still, and the count of all."""
    logliks = _row_logliks(theta, engine)
    rows = np.flatnonzero(~(logliks >= floor))
    shortfalls = np.maximum(lower - np.nan_to_num(logliks[rows], nan=-np.inf), 0)
    return rows, float(shortfalls @ engine.data.weights[engine.data.schema.rows][rows]), len(logliks)


def _after_one_round(tilted: Pools) -> Array:
    """Starts that have had a few iterations where the rare rows weigh much, and so give those a component."""
    engine, options = tilted.engine, replace(tilted.options, max_iter=10)
    pool = StartPool(engine, options, tilted.draw(_MOST_LEADERS))
    pool.run(lambda: None)
    return pool.runs.theta[pool.ranked()]
