"""From the data and the options of a fit to a partitioned engine."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import Any

from ..data.columns import Bind, check_bound_names
from ..data.files import FilesTable, Piece
from ..data.loading import plan_reading
from ..data.memory import FrameTable
from ..data.table import ReadOptions, Request
from ..model.checked import CheckedModel
from ..runtime.data.tiles import can_be_cut
from ..runtime.errors import DataError, OptionError
from ..runtime.schema import TABLE, Array, Fix, Schema
from .chunks import Job
from .cluster import Tasks, cluster_engine, connected
from .engine import PartitionedEngine, Tuning
from .stream import streamed_engine


def _is_dask_frame(data: Any) -> bool:
    return isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))


@contextmanager
def partitioned_engine(
    model: CheckedModel,
    data: Any,
    scheduler: Any,
    *,
    settings: Mapping[str, float],
    bind: Bind | None,
    weights: Any,
    read: ReadOptions,
    fixes: Sequence[Fix],
    backend: str,
    threads: int | None,
    nodes: int | None,
) -> Iterator[PartitionedEngine]:
    """An engine on a path or a Dask frame: on the cluster of `scheduler`, or with None, streamed from here."""
    schema, tuning = model.schema, Tuning(tuple(fixes), backend, threads, nodes)
    _require_divisible(schema)
    check_bound_names(schema, bind or {})
    if not isinstance(weights, str | None):
        raise OptionError("where the data is read in chunks, weights must be the name of a column, not an array")
    table = _table(data, read)
    job = Job(schema, settings, plan_reading(schema, table, bind or {}, weights, read))
    requests, skip_blank = job.reading.requests, job.reading.skip_blank
    if scheduler is None:
        blocks = table.blocks(requests, skip_blank) if isinstance(table, FilesTable) else _frame_blocks(data, requests)
        with streamed_engine(model, job, blocks, tuning) as engine:
            yield engine
        return
    with connected(scheduler, threads) as client:
        tasks = Tasks(client)
        if isinstance(table, FilesTable):
            # Each partition adds a task to every pass, so the fewest that keep every core busy are best.
            pieces = table.pieces(requests, skip_blank, wanted=max(1, sum(client.nthreads().values())))
            futures = tasks.map(Piece.read, list(pieces))
        else:
            futures = _frame_futures(tasks, data, requests)
        yield cluster_engine(model, job, tasks, futures, tuning)


def _require_divisible(schema: Schema) -> None:
    if schema.is_one_unit:
        shared = [latent.name for latent in schema.having("latent") if schema.plate_of(latent) == TABLE]
        crossed = f"the groups of {' and '.join(map(repr, schema.factors))} are crossed"
        raise OptionError(
            f"{crossed if schema.is_crossed else f'all the rows share the latent {shared[0]!r}'}, so no part of the "
            "data is independent of the rest, and they cannot be read in chunks. Fit without --stream or --scheduler."
        )
    sized = {dim for rule in schema.size_rules for dim in (rule.dim, rule.other)}
    if not can_be_cut(schema) or sized & set(schema.plates):
        raise OptionError(
            f"the model picks out particular members of {' or '.join(schema.plates)}, by a parameter, a const, a list "
            "or a level, so its data cannot be read in chunks. Fit it without --stream or --scheduler."
        )


def _table(data: Any, read: ReadOptions) -> FilesTable | FrameTable:
    if _is_dask_frame(data):
        return FrameTable(data._meta)
    if isinstance(data, str | os.PathLike):
        return FilesTable(os.fspath(data), read)
    raise OptionError(
        f"stream and scheduler need a path or a Dask frame, but this {type(data).__name__} is already in memory. "
        "Leave them out, or make a Dask frame with dask.dataframe.from_pandas."
    )


def _narrowed(frame: Any, requests: Sequence[Request]) -> tuple[list[Any], list[Request]]:
    """The partitions, delayed, with only the columns that are read, and the requests as they apply to those."""
    used = sorted({request.position for request in requests})
    own = [replace(request, position=used.index(request.position)) for request in requests]
    return frame[[frame.columns[position] for position in used]].to_delayed(), own


def _frame_cells(requests: Sequence[Request], partition: Any, first_row: int) -> list[Array]:
    return FrameTable(partition, first_row).read(requests, skip_blank=False)


def _frame_blocks(frame: Any, requests: Sequence[Request]) -> Iterator[list[Array]]:
    (partitions, own), rows = _narrowed(frame, requests), 0
    for number, delayed in enumerate(partitions):
        try:
            partition = delayed.compute()
        except Exception as error:  # the user's own tasks can fail in any way
            raise DataError(f"partition {number} of the frame failed: {type(error).__name__}: {error}") from error
        yield _frame_cells(own, partition, rows)
        rows += len(partition)


def _frame_futures(tasks: Tasks, frame: Any, requests: Sequence[Request]) -> list[Any]:
    partitions, own = _narrowed(frame, requests)
    futures = tasks.client.compute(partitions)
    lengths = tasks.gather(tasks.map(len, futures))
    return tasks.map(partial(_frame_cells, own), futures, list(accumulate(lengths[:-1], initial=0)))
