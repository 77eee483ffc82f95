"""A fit, back on the data that it was fitted to."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from ..backends import build_engine
from ..data import ReadOptions, load_dataset
from ..inference.resampling import EngineMaker
from ..inference.saved_q import restore_q
from ..model import parse_fix
from ..model.checked import CheckedModel
from ..runtime.engine import Engine
from ..runtime.errors import DataError
from ..runtime.schema import Arrays, is_sound
from .estimates_table import objective_words
from .result_file import Result


def fitted_engine(
    checked: CheckedModel,
    result: Result,
    params: Arrays,
    data: Any,
    /,
    bind: Any = None,
    weights: Any = None,
    **read: Any,
) -> tuple[Engine, Arrays, EngineMaker]:
    """With the fit's own column of weights, where the data have it; the estimates; and the model on other data."""
    options, fixes = ReadOptions.of(read, result.get("read")), tuple(parse_fix(fix, checked) for fix in result["fix"])
    known = {"settings": result["set"], "saved_bind": result["bind"], "known_levels": result["levels"]}
    known["saved_weights"] = result["weights"]
    dataset = load_dataset(
        checked.schema, data, bind=bind, weights=weights, read=options, known_sizes=result["dims"], **known
    )
    engine_on = partial(build_engine, checked, fixes=fixes, nodes=result["nodes"], backend="numpy")
    engine = engine_on(dataset, backend="auto")
    theta = engine.layout.check_init(params)
    engine.refine(theta)
    restore_q(engine, theta, result)
    if not is_sound(engine.evaluate(theta)[1]).all():
        raise DataError(f"the fit gives these data no probability: {engine.explain_unsound(theta)}")
    return engine, theta, engine_on


def other_data_words(result: Result, engine: Engine, theta: Arrays) -> str | None:
    """A sentence, if these are not the data that were fitted."""
    loglik = np.ravel(engine.evaluate(theta)[1])[0]
    if math.isclose(loglik, result["loglik"], rel_tol=1e-7 if engine.q else 1e-8, abs_tol=1e-6):
        return None
    return (
        f"these data have the {objective_words(result)} {loglik:.4f}, and the fit's had {result['loglik']:.4f}, "
        "so they or their weights differ"
    )
