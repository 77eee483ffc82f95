"""An engine whose passes are a map over partitions, and a sum of what they give, in their order."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..backends import build_engine
from ..backends.native import native_available
from ..backends.threads import threaded
from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.diagnosis import impossible_unit
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import OptionError
from ..runtime.passes.runner import ByMember, Given, Runner, with_starts_axis
from ..runtime.schema import Array, Arrays, Fix
from ..runtime.search.starts import pass_work
from ..runtime.solvers.quadrature import Rule
from .binding import Common
from .survey import Whole

# Calls a function with the engine of each partition, and gives the results in the partitions' order.
Parts = Callable[[Callable[[Engine], Any]], Iterable[Any]]


@dataclass(frozen=True)
class Tuning:
    """The options of `build_engine`."""

    fixes: tuple[Fix, ...]
    backend: str
    threads: int | None
    nodes: int | None


@dataclass(frozen=True)
class Recipe:
    """With the model, all that it takes to make the engine of a partition."""

    tuning: Tuning
    common: Common
    gaps: frozenset[str]
    plates: dict[str, int]  # their sizes in the whole table

    @staticmethod
    def of(tuning: Tuning, sample: Dataset, whole: Whole, gaps: Iterable[str]) -> Recipe:
        plates = {plate: whole.sizes[plate] for plate in sample.schema.plates}
        return Recipe(tuning, Common.of(sample), frozenset(gaps).union(sample.seen), plates)

    def engine(self, model: CheckedModel, part: Dataset) -> Engine:
        """This also refuses the cells that the model gives no probability."""
        tuning, data = self.tuning, self.common.completed(part, self.gaps)
        engine = build_engine(model, data, tuning.fixes, tuning.backend, tuning.threads, tuning.nodes)
        _count_whole(engine.runner, self.plates)
        return engine


def backend_for(asked: str, sample: Dataset, whole: Whole) -> str:
    """The back end to use. `auto` is native where the table is larger than its sample, as compiling then pays."""
    rows = sample.schema.rows
    return "native" if asked == "auto" and sample.sizes[rows] < whole.sizes[rows] and native_available() else asked


def _count_whole(runner: Runner, plates: dict[str, int]) -> Runner:
    """Where the model uses a plate's name as a number, it means the whole table's size."""
    runner.known = runner.known | {f"size:{plate}": np.array(float(size)) for plate, size in plates.items()}
    return runner


class PartitionedEngine(Engine):
    """Every sum is over the whole table. `data` is the sample, and so is what has an entry for each row or unit."""

    holds_table = False

    def __init__(self, sample: Engine, parts: Parts, whole: Whole, threads: int | None) -> None:
        if sample.outline.carried:
            raise OptionError(
                "this model is fitted by a variational bound, which keeps a factor of q for every row or group. So it "
                "needs the data in memory, without --stream or --scheduler"
            )
        super().__init__(sample.program, sample.data, sample.fixes, sample.set_nodes, threaded(threads), sample.backend)
        rows = sample.data.schema.rows
        self.sample, self.parts, self.whole, self.threads = sample, parts, whole, threads
        self.ratio = whole.sizes[rows] / sample.data.sizes[rows]  # of the table's rows to the sample's
        self.runner = _PartitionedRunner(sample.runner, sample.rule, parts, whole)

    def for_seeding(self) -> tuple[Engine, bool]:
        engine, is_sample = self.sample.for_seeding()
        return engine, is_sample or self.ratio != 1

    def changed(self, change: Callable[[Dataset], Dataset]) -> PartitionedEngine:
        """The same, with this change made to each partition on every pass. The sample, which gives starts, is left."""
        other = copy(self)
        other.parts = lambda function: self.parts(partial(_on_changed, change, function))
        other.runner = _PartitionedRunner(self.sample.runner, self.rule, other.parts, self.whole)
        return other

    def explain_unsound(self, theta: Arrays) -> str:
        return next(filter(None, self.parts(partial(_why_unsound, theta))), None) or self.sample.explain_unsound(theta)

    def dims_and_levels(self) -> dict[str, Any]:
        """These two entries of the result, which the sample cannot give."""
        named: dict[str, dict[str, Any]] = {"dims": self.whole.sizes, "levels": self.whole.levels}
        return {key: {dim: value for dim, value in of.items() if not dim.startswith("#")} for key, of in named.items()}


@over_parts.register
def _over_partitions(engine: PartitionedEngine, function: Callable[[Engine], Any]) -> list[Any]:
    return [result for results in engine.parts(partial(_over_own_parts, function, engine.rule)) for result in results]


@pass_work.register
def _whole_pass_work(engine: PartitionedEngine) -> int:
    return round(pass_work(engine.sample) * engine.ratio)


def _over_own_parts(function: Callable[[Engine], Any], rule: Rule, engine: Engine) -> list[Any]:
    return over_parts(engine.with_rule(rule), function)


def _on_changed(change: Callable[[Dataset], Dataset], function: Callable[[Engine], Any], engine: Engine) -> Any:
    return function(engine.on(change(engine.data)))


def _why_unsound(theta: Arrays, engine: Engine) -> str | None:
    return engine.explain_unsound(theta) if impossible_unit(engine.data, engine.unit_logliks(theta)[0]) else None


class _PartitionedRunner(Runner):
    def __init__(self, sample: Runner, rule: Rule, parts: Parts, whole: Whole) -> None:
        super().__init__(sample.program, sample.data, rule)
        self._parts, self._whole, rows = parts, whole, sample.data.schema.rows
        self.batch_limit = max(1, self.batch_limit * sample.data.sizes[rows] // whole.sizes[rows])
        self.can_accelerate = False  # no part sees enough of the table to choose the moves
        self._plates = {plate: whole.sizes[plate] for plate in sample.data.schema.plates}
        _count_whole(self, self._plates)

    def with_rule(self, rule: Rule) -> Runner:
        return _PartitionedRunner(self, rule, self._parts, self._whole)

    def _computed(
        self,
        name: str,
        arrays: Arrays,
        count: int,
        given: Given | None = None,
        sizes: dict[str, int] | None = None,
        by_member: ByMember | None = None,
    ) -> tuple[Arrays, tuple[Array, ...]]:
        work, extra = self._pass(name), sizes or {}
        items = work.collected
        if by_member or not items or any(item.how == "join" for item in items):  # these are about the sample's own rows
            return super()._computed(name, arrays, count, given, sizes, by_member)
        parts = iter(self._parts(_Collecting(name, arrays, count, given, extra, self.rule)))
        total = dict(next(parts))
        for part in parts:
            total |= {item.name: total[item.name] + part[item.name] for item in items if item.how == "add"}
        results = work.after(self.sizes | self._plates | extra, self.known | arrays | total) if work.after else ()
        return total, tuple(
            with_starts_axis(result, rank, count) for result, rank in zip(results, work.ranks, strict=True)
        )


@dataclass(frozen=True)
class _Collecting:
    """One pass, as it travels to a partition."""

    name: str
    arrays: Arrays
    count: int
    given: Given | None
    sizes: dict[str, int]
    rule: Rule

    def __call__(self, engine: Engine) -> Arrays:
        runner = engine.with_rule(self.rule).runner
        given = self.given and Given(self.given.name, self.given.arrays)  # the posteriors that it keeps are one part's
        with np.errstate(all="ignore"):
            return runner.run(self.name, self.arrays, self.count, given, self.sizes)[0]
