"""Opening the data of a fit, in memory or in partitions, and what a result must then take from the whole table."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from ..backends import build_engine
from ..cache import AnyModel, checked
from ..data import load_dataset
from ..inference.criteria import bic_values, observed_weights
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import OptionError
from .result_file import Result


def is_partitioned(data: Any, stream: Any, scheduler: Any) -> bool:
    is_dask_frame = isinstance(data, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ()))
    return bool(stream) or scheduler is not None or is_dask_frame


@contextmanager
def opened(
    model: AnyModel,
    data: Any,
    reading: Mapping[str, Any],
    tuning: Mapping[str, Any],
    *,
    stream: bool,
    scheduler: Any,
) -> Iterator[tuple[Engine, Callable[[Result], Result]]]:
    """The engine, and a function that completes its results. The maps are for `load_dataset` and `build_engine`."""
    if stream not in (True, False):
        raise OptionError(f"stream must be True or False, not {stream!r}")
    if not is_partitioned(data, stream, scheduler):
        dataset = data if isinstance(data, Dataset) else load_dataset(model.schema, data, **reading)
        yield build_engine(model, dataset, **tuning), lambda result: result
        return
    from ..scale import partitioned_engine

    with partitioned_engine(checked(model), data, scheduler, **reading, **tuning) as engine:
        rows, units = map(sum, zip(*over_parts(engine, _observed_weights), strict=True))
        yield engine, partial(_of_whole_table, engine.dims_and_levels(), rows, units)


def _observed_weights(engine: Engine) -> tuple[float, float]:
    return observed_weights(engine.data)


def _of_whole_table(extent: Result, rows: float, units: float, result: Result) -> Result:
    """A partitioned engine's `data` is only a sample, so what was counted from that is replaced."""
    return result | extent | bic_values(result["n_params"], result["loglik"], rows, units)
