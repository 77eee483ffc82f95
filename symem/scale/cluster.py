"""Partitions that stay on the workers of a Dask cluster.

Each is the result of a task and is never sent from here, so Dask makes it again from the source if its worker dies.
"""

from __future__ import annotations

import logging
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from importlib import metadata, util
from pathlib import Path
from threading import Lock
from typing import Any

from ..model import check_model
from ..model.checked import CheckedModel
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine
from ..runtime.errors import FitError, OptionError, SymemError
from .binding import Common, bind_chunk
from .chunks import Chunk, Job, Slice, cut, ends_of, joined, regrouped
from .engine import PartitionedEngine, Recipe, Tuning, backend_for
from .survey import conclude, merged, survey_chunk

WAIT_SECONDS = 5  # for a scheduler to answer
WORKER_WAIT_SECONDS = 30
_MERGED_AT_ONCE = 8
_compiling = Lock()


@contextmanager
def connected(scheduler: Any, threads: int | None) -> Iterator[Any]:
    """A client for an address, "local", a cluster or a client. What is started here is closed here."""
    try:
        from distributed import Client
    except ImportError:
        raise OptionError("--scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    with ExitStack() as stack:
        if isinstance(scheduler, Client):
            client = scheduler
        else:
            target = stack.enter_context(_local_cluster(threads)) if scheduler == "local" else scheduler
            client = stack.enter_context(_client_of(target))
        try:
            client.wait_for_workers(1, timeout=WORKER_WAIT_SECONDS)
        except TimeoutError:
            raise OptionError(f"the scheduler has had no worker for {WORKER_WAIT_SECONDS} seconds") from None
        # Asked directly, as Dask waits for ever on a task that a worker cannot unpickle.
        for version in client.run(_version_finder()).values():
            _require_same_version(_version(), version)
        yield client


def _local_cluster(workers: int | None) -> Any:
    from dask.system import CPU_COUNT
    from distributed import LocalCluster

    return LocalCluster(
        n_workers=workers or CPU_COUNT,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


def _client_of(target: Any) -> Any:
    from distributed import Client

    if not (isinstance(target, str) and target.strip()) and not hasattr(target, "scheduler_address"):
        raise OptionError(f"--scheduler must be an address, 'local', or a Dask client or cluster, not {target!r}")
    try:
        return Client(target, timeout=WAIT_SECONDS, set_as_default=False)
    except OSError:
        raise OptionError(
            f"--scheduler {target}: no Dask scheduler could be reached there in {WAIT_SECONDS} seconds"
        ) from None
    except (ValueError, TypeError) as error:
        raise OptionError(f"--scheduler {target}: that is no address such as tcp://HOST:8786 ({error})") from None


def _version_finder() -> Callable[[], str]:
    """A function that gives symem's version. Being local, it is pickled by value, so runs under any version."""

    def version() -> str:
        """With a checksum of the source, since two installs from git can have one number and differ."""
        found = util.find_spec("symem")
        if found is None or found.origin is None:
            return "no symem"
        sources = sorted(Path(found.origin).parent.glob("*/**/*.py"))
        checksum = zlib.crc32("".join(path.read_text(encoding="utf-8") for path in sources).encode())
        number = next((install.version for install in metadata.distributions(name="symem")), "from source")
        return f"symem {number} ({checksum:08x})"

    return version


_version = lru_cache(maxsize=1)(_version_finder())


def _require_same_version(ours: str, workers: str) -> None:
    if ours != workers:
        raise FitError(f"a worker has {workers}, but this process has {ours}. Install the same version on both")


def _checked_task(version: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function after checking the worker's version, as a worker may join during the fit."""
    _require_same_version(version, _version())
    return function(*arguments)


class Tasks:
    """Running functions on a cluster, on workers that have this very version of symem."""

    def __init__(self, client: Any) -> None:
        self.client = client

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.client.submit(partial(_checked_task, _version(), function), *arguments, pure=False)

    def map(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Any]:
        from dask.utils import funcname

        checked = partial(_checked_task, _version(), function)
        return self.client.map(checked, *arguments, key=funcname(function), pure=False)

    def gather(self, futures: Any) -> Any:
        try:
            return self.client.gather(futures)
        except SymemError:
            raise
        except Exception as error:  # a user's own tasks, and the cluster, can fail in any way
            raise FitError(f"a partition failed on the cluster: {type(error).__name__}: {error}") from error


def cluster_engine(model: CheckedModel, job: Job, tasks: Tasks, blocks: list[Any], tuning: Tuning) -> PartitionedEngine:
    """`blocks` are futures, in the table's order, of the cells of the job's requests. They are let go once bound."""
    ends = tasks.gather(tasks.map(partial(ends_of, job), blocks))
    chunks = [_chunk(tasks, slices) for slices in regrouped(job, zip(blocks, ends, strict=True))]
    blocks.clear()
    sample, whole = conclude(job, _surveyed(job, tasks, chunks))
    bound = tasks.map(partial(bind_chunk, job, Common.of(sample)), chunks)
    gaps = tasks.gather(tasks.map(_gaps, bound))
    bound = [part for part, found in zip(bound, gaps, strict=True) if found is not None]

    tuning = replace(tuning, backend=backend_for(tuning.backend, sample, whole))
    recipe = Recipe.of(tuning, sample, whole, (name for found in gaps for name in found or ()))
    engine = recipe.engine(model, sample)
    # A worker's threads each take a partition.
    recipe = replace(recipe, tuning=replace(tuning, backend=engine.backend, threads=1))
    partitions = tasks.map(partial(_Partition, model.source.text, model.schema.name, recipe), bound)

    def over_partitions(function: Callable[[Engine], Any]) -> list[Any]:
        return tasks.gather(tasks.map(partial(_run, function), partitions))

    over_partitions(_ready)
    return PartitionedEngine(engine, over_partitions, whole, tuning.threads)


def _chunk(tasks: Tasks, slices: list[Slice[Any]]) -> Any:
    """Each slice is cut where its block is, so that only the rows of a straddling unit travel."""
    cuts = [tasks.submit(cut, part.block, part.start, part.stop, part.place) for part in slices]
    return cuts[0] if len(cuts) == 1 else tasks.submit(_joined, *cuts)


def _joined(*chunks: Chunk) -> Chunk:
    return joined(chunks)


def _surveyed(job: Job, tasks: Tasks, chunks: list[Any]) -> Any:
    surveys = tasks.map(partial(survey_chunk, job), chunks)
    while len(surveys) > 1:
        runs = (surveys[at : at + _MERGED_AT_ONCE] for at in range(0, len(surveys), _MERGED_AT_ONCE))
        surveys = [tasks.submit(partial(merged, job), *run) for run in runs]
    return tasks.gather(surveys[0])


def _gaps(part: Dataset | None) -> list[str] | None:
    return None if part is None else list(part.seen)


@lru_cache(maxsize=8)
def _model(text: str, name: str) -> CheckedModel:
    return check_model(text, "<model>", name)


class _Partition:
    """A bound chunk on a worker. Compiled code cannot travel, so its engine is made wherever it is first needed."""

    def __init__(self, text: str, name: str, recipe: Recipe, data: Dataset) -> None:
        self._text, self._name, self._recipe, self._data = text, name, recipe, data
        self._engine: Engine | None = None

    def engine(self) -> Engine:
        if self._engine is None:
            with _compiling:
                self._engine = self._recipe.engine(_model(self._text, self._name), self._data)
        return self._engine

    def __reduce__(self) -> tuple[Any, ...]:
        return _Partition, (self._text, self._name, self._recipe, self._data)

    def __sizeof__(self) -> int:
        """Dask goes by this when it weighs moving a partition, or spilling it to disk."""
        data = self._data
        groups = (data.arrays, data.seen, data.weights, data.members)
        return sum(array.nbytes for arrays in groups for array in arrays.values())


def _run(function: Callable[[Engine], Any], partition: _Partition) -> Any:
    return function(partition.engine())


def _ready(engine: Engine) -> None:
    """A task that does nothing. Running it builds the partition's engine, which checks its cells."""
