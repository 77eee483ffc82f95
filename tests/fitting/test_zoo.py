"""Every kind of model against brute force."""

from functools import cache

import numpy as np
import pytest

import symem
from symem.derive import derive
from symem.model import check_model
from symem.runtime.data.tiles import cut_tiles
from symem.runtime.passes import runner
from tests.fitting.support import engine_for, single, slope_along
from tests.fitting.zoo import ZOO

pytestmark = pytest.mark.parametrize("name", ZOO)


@cache
def prepared(name):
    specimen = ZOO[name]
    engine = engine_for(specimen.source, specimen.data, **specimen.options)
    return specimen, engine, engine.layout.check_init(specimen.params)


def true_objective(specimen, theta):
    return specimen.loglik(single(theta)) + specimen.log_prior(**single(theta))


def test_only_what_has_no_closed_form_is_numeric(name):
    updates = derive(check_model(ZOO[name].source)).updates
    assert {param for param, update in updates.items() if update.method == "numeric"} == ZOO[name].numeric


def test_likelihood(name):
    specimen, engine, theta = prepared(name)
    (objective,), (loglik,) = engine.evaluate(theta)
    assert loglik == pytest.approx(specimen.loglik(single(theta)), rel=specimen.tolerance)
    assert objective == pytest.approx(true_objective(specimen, theta), rel=specimen.tolerance)
    assert engine.unit_logliks(theta).sum() == pytest.approx(loglik, rel=1e-12)


def test_gradient_of_q_is_that_of_the_likelihood(name):
    specimen, engine, theta = prepared(name)
    slope, direction = slope_along(lambda at: true_objective(specimen, at), engine.layout, theta, seed=1)
    score = engine.score(theta)
    derived = sum((score[param] * direction[param]).sum() for param in theta)
    assert derived == pytest.approx(slope, rel=1e-6, abs=1000 * specimen.tolerance)


def test_steps_rise(name):
    specimen, engine, theta = prepared(name)
    trace = []
    for _ in range(4):
        (objective,), theta = engine.step(theta)
        trace.append(objective)
    assert trace[1] > trace[0]
    assert np.diff(trace).min() > -100 * specimen.tolerance


def test_native_agrees(name):
    specimen, engine, theta = prepared(name)
    theta = {param: np.concatenate([value, engine.step(theta)[1][param]]) for param, value in theta.items()}
    objective, mapped = engine.step(theta)
    native = engine_for(specimen.source, specimen.data, "native", **specimen.options).step(theta)
    np.testing.assert_allclose(native[0], objective, rtol=1e-10)
    for param in theta:
        np.testing.assert_allclose(
            native[1][param], mapped[param], rtol=1e-6 if specimen.numeric else 1e-10, atol=1e-11
        )


def test_tiles_and_weights_change_nothing(name, monkeypatch):
    specimen, engine, theta = prepared(name)
    (objective,), mapped = engine.step(theta)
    monkeypatch.setattr(runner, "cut_tiles", lambda data, sizes, _: cut_tiles(data, sizes, 5))
    weights = np.full(engine.data.sizes[engine.data.schema.rows], 3.0)
    has_prior = "prior" in specimen.source
    tiled = engine_for(specimen.source, specimen.data, weights=None if has_prior else weights, **specimen.options)
    (tripled,), tiled_mapped = tiled.step(theta)
    assert tripled == pytest.approx(objective * (1 if has_prior else 3), rel=1e-10)
    np.testing.assert_allclose(tiled.layout.flatten(tiled_mapped), engine.layout.flatten(mapped), rtol=1e-5, atol=1e-7)
    for latent, summary in engine.marginals(theta).items():
        for meaning, value in summary.items():
            np.testing.assert_allclose(tiled.marginals(theta)[latent][meaning], value, atol=1e-9)


def test_it_can_be_printed(name):
    derivation = symem.parse(ZOO[name].source).derive()
    assert "The algorithm" in str(derivation) and "zoo" not in derivation.latex()
