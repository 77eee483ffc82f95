"""Partitions that wait on disk, and are read one at a time on each pass.

The source is parsed and checked once. The passes read a binary copy, which is far quicker.
"""

from __future__ import annotations

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.errors import DataError
from ..runtime.schema import Array
from .binding import Common, bind_chunk
from .chunks import Job, cut, ends_of, joined, regrouped
from .engine import PartitionedEngine, Recipe, Tuning, backend_for
from .survey import Survey, Whole, conclude, merged, require_gathered, survey_chunk


@contextmanager
def streamed_engine(
    model: CheckedModel, job: Job, blocks: Iterable[list[Array]], tuning: Tuning
) -> Iterator[PartitionedEngine]:
    with closing(Spool()) as spool:
        with closing(Spool()) as chunks:
            sample, whole = conclude(job, _surveyed(job, blocks, chunks))
            parts = filter(None, map(partial(bind_chunk, job, Common.of(sample)), chunks))
            gaps = _spooled(parts, spool)[0]
        tuning = replace(tuning, backend=backend_for(tuning.backend, sample, whole))
        yield _on_spool(model, Recipe.of(tuning, sample, whole, gaps), sample, whole, spool)


def respooled(
    model: CheckedModel, like: PartitionedEngine, sample: Dataset, parts: Iterable[Dataset], spool: Spool
) -> PartitionedEngine:
    """An engine with the options of another, on new partitions. It lasts while the `spool` is open."""
    gaps, plates = _spooled(parts, spool)
    whole = replace(like.whole, sizes=like.whole.sizes | plates)
    tuning = Tuning(like.fixes, like.backend, like.threads, like.set_nodes)
    return _on_spool(model, Recipe.of(tuning, sample, whole, gaps), sample, whole, spool)


def _spooled(parts: Iterable[Dataset], spool: Spool) -> tuple[set[str], dict[str, int]]:
    """Put the partitions on disk. Gives the variables that have gaps, and the total size of each plate."""
    gaps, plates = set[str](), Counter[str]()
    for part in parts:
        gaps.update(part.seen)
        plates.update({plate: part.sizes[plate] for plate in part.schema.plates})
        spool.append(_slim(part))
    return gaps, dict(plates)


def _on_spool(model: CheckedModel, recipe: Recipe, sample: Dataset, whole: Whole, spool: Spool) -> PartitionedEngine:
    engine = recipe.engine(model, sample)
    if engine.outline.supports:
        checking = replace(recipe, tuning=replace(recipe.tuning, backend=engine.backend))
        for slim in spool:
            checking.engine(model, _restored(*slim))

    def over_partitions(function: Callable[[Engine], Any]) -> Iterator[Any]:
        return (function(engine.on(recipe.common.completed(_restored(*slim), recipe.gaps))) for slim in spool)

    return PartitionedEngine(engine, over_partitions, whole, recipe.tuning.threads)


def _surveyed(job: Job, blocks: Iterable[list[Array]], chunks: Spool) -> Survey:
    """Read the source to its end, and keep its chunks."""
    surveys: list[Survey] = []
    for count, slices in enumerate(regrouped(job, ((cells, ends_of(job, cells)) for cells in blocks)), 1):
        chunk = joined([cut(part.block, part.start, part.stop, part.place) for part in slices])
        surveys = [merged(job, *surveys, survey_chunk(job, chunk))]
        if count.bit_count() == 1:  # soon enough to spare a long wait, and seldom enough to cost little
            require_gathered(job, surveys[0])
        chunks.append(chunk)
    return surveys[0]


def _slim(part: Dataset) -> tuple[Dataset, int | None]:
    """A partition without its weights if all are 1, and with just its first row's place if the others follow it."""
    rows, members, weights = part.schema.rows, dict(part.members), dict(part.weights)
    if (weights[rows] == 1).all():
        del weights[rows]
    first = int(members.pop(rows)[0]) if (np.diff(members[rows]) == 1).all() else None
    seen = {name: mask.astype(bool) for name, mask in part.seen.items()}
    return replace(part, members=members, weights=weights, seen=seen), first


def _restored(part: Dataset, first: int | None) -> Dataset:
    rows = part.schema.rows
    count = part.sizes[rows]
    return replace(
        part,
        members=part.members if first is None else part.members | {rows: np.arange(first, first + count)},
        weights=part.weights if rows in part.weights else part.weights | {rows: np.ones(count)},
        seen={name: mask.astype(float) for name, mask in part.seen.items()},
    )


class Spool:
    """A list on disk. Its file has no name, so no other process can alter it, and even a kill leaves nothing behind."""

    def __init__(self) -> None:
        with _disk_faults():
            self._file = tempfile.TemporaryFile(prefix="symem-")  # noqa: SIM115
        self._offsets = [0]

    def append(self, item: Any) -> None:
        with _disk_faults():
            self._file.seek(self._offsets[-1])
            pickle.dump(item, self._file, protocol=5)
            self._file.flush()
        self._offsets.append(self._file.tell())

    def __getitem__(self, place: int) -> Any:
        self._file.seek(self._offsets[place])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self._offsets) - 1))

    def close(self) -> None:
        with suppress(OSError):  # a write that failed, and was reported, fails again here
            self._file.close()


@contextmanager
def _disk_faults() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(
            f"a streamed fit keeps a binary copy of its columns in the temporary folder, which cannot be written: "
            f"{error.strerror}. Set TMPDIR to a folder with room."
        ) from None
