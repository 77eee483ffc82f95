"""Where the objective is a bound: the q that a fit keeps. The parameters alone may not lead back to it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..runtime.engine import Engine
from ..runtime.schema import Arrays
from ..runtime.search.effort import slight_gain


def saved_q(q: Arrays) -> dict[str, Any]:
    """A result's `q`, if there is any: the carried arrays, with the axes that the derivation gives them."""
    return {"q": {key.removeprefix("carried:"): value[0].tolist() for key, value in q.items()}} if q else {}


def loaded_q(saved: Mapping[str, Any], engine: Engine) -> Arrays:
    """As `Engine.q`. It is empty unless every array has the shape that the engine's model and data need."""
    shapes = engine.carrying().layout.shapes
    q = {one.key: np.array(saved.get(one.key.removeprefix("carried:")), dtype=float) for one in engine.outline.carried}
    fits = all(value.shape == shapes[key] and np.isfinite(value).all() for key, value in q.items())
    return {key: value[None] for key, value in q.items()} if fits else {}


def restore_q(engine: Engine, theta: Arrays, result: Mapping[str, Any]) -> None:
    """Give an engine the fit's own q if its data are the fit's, and else the best that it can find."""
    if not engine.outline.carried:
        return
    engine.q = loaded_q(result.get("q", {}), engine)
    if not engine.q or not is_at_fit(engine, theta, result):
        started = engine.started(theta)
        engine.q = {array.key: started[array.key] for array in engine.outline.carried}


def is_at_fit(engine: Engine, theta: Arrays, result: Mapping[str, Any]) -> bool:
    """Whether the objective is the fit's, as it is on the fit's own data. More sweeps may raise a bound a little."""
    rtol = 1e-7 if engine.outline.carried else 1e-10
    return bool(np.isclose(engine.evaluate(theta)[1][0], result["loglik"], rtol=rtol, atol=slight_gain(engine) / 10))
