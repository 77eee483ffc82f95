"""Plain EM's loop in machine code takes the steps that Python does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import symem
from symem.backends import engines
from tests.fitting.support import engine_for
from tests.fitting.zoo import ZOO
from tests.inference.test_identifiability import CLASSES
from tests.inference.test_uncertainty import MIXTURE, two_clusters


def test_it_is_textbook_em():
    x, start = two_clusters(), {"w": [0.5, 0.5], "mu": [1.0, 2.0], "sigma": [1.0, 2.0]}
    engine = engine_for(MIXTURE, {"x": x}, "native")
    path = engine.paths(engine, engine.layout.flatten(engine.layout.check_init(start)), 5)
    w, mu, sigma = map(np.array, start.values())
    for objective, end in zip(path.objectives[:, 0], path.ends[:, 0], strict=True):
        joint = w * stats.norm.pdf(x[:, None], mu, sigma)
        r = joint / joint.sum(axis=1, keepdims=True)
        w, mu = r.mean(axis=0), x @ r / r.sum(axis=0)
        sigma = np.sqrt((r * (x[:, None] - mu) ** 2).sum(axis=0) / r.sum(axis=0))
        assert_allclose([objective, *end], [np.log(joint.sum(axis=1)).sum(), *w, *mu, *sigma], rtol=1e-12)
    assert path.is_usual.all() and len(path.ends) == 5


@pytest.mark.parametrize("name", ["latent_for_each_cell", "inverse_gamma_variance", "point_mass_beside_a_vector"])
def test_other_models(name):
    specimen = ZOO[name]
    engine = engine_for(specimen.source, specimen.data, "native", **specimen.options)
    theta = engine.layout.check_init(specimen.params)
    objective, once = engine.step(theta)
    path = engine.paths(engine, np.repeat(engine.layout.flatten(theta), 3, axis=0), 2)
    assert_allclose(path.objectives[0], np.repeat(objective, 3), rtol=1e-12)
    assert_allclose(path.ends[1, 2:], engine.layout.flatten(engine.step(once)[1]), rtol=1e-12)


@pytest.mark.parametrize("options", [{"tol": 1e-4}, {"tol": 0, "max_iter": 90}, {"tol": 1e-4, "fix": "mu[0] = 0"}])
def test_every_start_ends_as_it_would_in_python_though_some_collapse(options, monkeypatch):
    def fitted(**more):
        x = np.round(two_clusters()[::8])
        return model.fit({"x": x}, accelerate="none", backend="native", starts=24, identify=False, **options, **more)

    model = symem.parse(MIXTURE.replace("K = 2", "K = 3"))
    looped, on_one_thread = fitted(), fitted(threads=1)
    monkeypatch.setattr(engines, "plain_path", lambda *_: None)
    stepped = fitted()
    assert looped.starts == on_one_thread.starts and "discarded" in [start["status"] for start in stepped.starts]
    for one, other in zip(looped.starts, stepped.starts, strict=True):
        assert one["status"] == other["status"]
        if one["objective"] is not None:
            assert (one["n_iter"], one["objective"]) == pytest.approx((other["n_iter"], other["objective"]), abs=1e-8)
    assert max(start["n_iter"] for start in stepped.starts) > 40
    assert_allclose(looped.trace, stepped.trace, rtol=1e-11)


def test_rounding_takes_no_probability_past_1():
    rng = np.random.default_rng(0)
    y = 1.0 * (rng.random((90, 6)) < rng.random((3, 6))[np.arange(90) % 3])
    y[:, 0] = 1
    native, numpy = (
        symem.parse(CLASSES).fit({"y": y}, accelerate="none", backend=backend, starts=4, tol=0, max_iter=60)
        for backend in ("native", "numpy")
    )
    assert native.params["p"].max() == 1
    assert [one["objective"] for one in native.starts] == pytest.approx([one["objective"] for one in numpy.starts])
