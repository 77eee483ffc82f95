"""The parametric bootstrap test of one fit against another, on a table in memory or streamed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..backends.processes import side_by_side
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.search.options import SearchOptions
from ..scale import PartitionedEngine
from ..scale.stream import Spool, respooled
from ..simulation import simulate_dataset
from ..simulation.transfer import Draws, with_draws
from .comparison import Candidate, as_theta
from .replicates import MOST_ROWS_FORKED, refit
from .resampling import written_out


def likelihood_ratio_test(
    null: Candidate,
    other: Candidate,
    count: int,
    options: SearchOptions,
    threads: int | None,
    streams: tuple[PartitionedEngine, ...] = (),
) -> dict[str, Any]:
    """Of 2 (ℓ_other − ℓ_null), from `count` datasets drawn from `null`. `streams` has their engines, if streamed.

    The p-value is (1 + the replicates with a statistic at least as large) / (1 + the replicates that were fitted).
    """
    # The smaller model also starts from the truth, since a miss there would only inflate the statistic.
    from_truth = replace(options, init=null.params, starts=options.starts or 4)
    likes = [] if streams else [written_out(null.data), written_out(other.data)]

    def replicate(number: int, threads: int) -> float | None:
        rng = np.random.default_rng([options.seed or 0, 3, number])
        draw = partial(simulate_dataset, null.model, theta=as_theta(null.params), rng=rng)
        tables = _streamed(null, other, draw, streams) if streams else _in_memory(null, other, draw, likes, threads)
        with tables as (small_engine, large_engine):
            small = refit(small_engine, from_truth)
            large = small and refit(large_engine, options)
        return 2 * (large.loglik - small.loglik) if small and large else None

    is_small = bool(likes) and likes[0].sizes[likes[0].schema.rows] <= MOST_ROWS_FORKED
    statistics = [value for value in side_by_side(replicate, count, threads, is_small) if value is not None]
    statistic = 2 * (other.loglik - null.loglik)
    as_large = sum(value >= statistic - 1e-6 for value in statistics)
    return {
        "statistic": statistic,
        "p_value": (1 + as_large) / (1 + len(statistics)) if statistics else None,
        "replicates": len(statistics),
        "failed": count - len(statistics),
    }


Drawing = Callable[[Dataset], Dataset]
Engines = list[Callable[[], Engine]]  # for each of the two models, on the same draws


@contextmanager
def _in_memory(
    null: Candidate, other: Candidate, draw: Drawing, likes: list[Dataset], threads: int
) -> Iterator[Engines]:
    data = draw(likes[0])
    shared = with_draws(other.model, likes[1], [Draws.of(null.model, data)])
    yield [partial(null.engine_on, data, threads=threads), partial(other.engine_on, shared, threads=threads)]


@contextmanager
def _streamed(
    null: Candidate, other: Candidate, draw: Drawing, streams: tuple[PartitionedEngine, ...]
) -> Iterator[Engines]:
    """The draws wait on disk, as the two models may cut the table in different places."""
    with closing(Spool()) as pieces, closing(Spool()) as small, closing(Spool()) as large:
        ends = []
        for part in _parts(streams[0]):
            pieces.append(piece := Draws.of(null.model, draw(part)))
            ends.append(piece.places[-1])

        def redrawn(candidate: Candidate, data: Dataset) -> Dataset:
            touched = np.unique(np.searchsorted(ends, data.members[data.schema.rows]))
            return with_draws(candidate.model, data, (pieces[n] for n in touched))

        def engine(candidate: Candidate, stream: PartitionedEngine, spool: Spool) -> Engine:
            parts = (redrawn(candidate, part) for part in _parts(stream))
            return respooled(candidate.model, stream, redrawn(candidate, stream.data), parts, spool)

        yield [partial(engine, null, streams[0], small), partial(engine, other, streams[1], large)]


def _parts(stream: PartitionedEngine) -> Iterator[Dataset]:
    return iter(stream.parts(lambda engine: written_out(engine.data)))
