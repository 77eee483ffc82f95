"""Running many independent fits side by side. A small fit spends its time in Python, where threads do not help."""

import math
import multiprocessing
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from threading import Thread
from typing import Any

from ..runtime.errors import FitError

Task = Callable[[int, int], Any]  # from its number, and the threads that it may use

_WORTH_A_FORK = 0.2  # seconds
_BATCHES = 64  # for each process
_task: Task  # set in each worker


def side_by_side(
    task: Task, count: int, threads: int | None, fork: bool = True, lead: bool = True
) -> Generator[Any, None, None]:
    """The results of tasks 0 to `count` − 1, in order. A task must not depend on what another has done.

    The workers are forked, so they inherit the data and all that has been compiled, and only results are pickled. That
    is safe only on Linux: elsewhere, and without `fork`, the tasks run here in turn, with all the threads. With `lead`
    they begin here in any case, until they have shown that they take some time.
    """
    cores = threads or (len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()) or 1
    fork &= cores > 1 and sys.platform == "linux" and not multiprocessing.current_process().daemon
    began = time.monotonic()
    for done in range(count):
        if fork and done < count - 1 and (not lead or time.monotonic() - began > _WORTH_A_FORK):
            yield from _forked(task, range(done, count), cores)
            return
        yield task(done, cores)


def _forked(task: Task, numbers: range, cores: int) -> Iterator[Any]:
    workers, others = min(cores, len(numbers)), set(multiprocessing.active_children())
    size = math.ceil(len(numbers) / (_BATCHES * workers))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _begin, (task,)) as pool:
        try:
            with warnings.catch_warnings():  # the threads of a pass are idle, and a worker makes its own
                warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                batches = [
                    pool.submit(_run, numbers[at : at + size], cores // workers) for at in range(0, len(numbers), size)
                ]
            for batch in batches:
                yield from batch.result()
        except BaseException as error:
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            if isinstance(error, BrokenProcessPool):
                raise FitError(
                    "a process was killed, perhaps for want of memory. --threads 1 runs one fit at a time"
                ) from None
            raise


def _begin(task: Task) -> None:
    global _task
    _task = task
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run(numbers: range, threads: int) -> list[Any]:
    return [_task(number, threads) for number in numbers]
