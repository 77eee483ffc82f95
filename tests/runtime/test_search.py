"""The search, on a normal mixture written by hand so that nothing here depends on the compiler."""

from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import optimize, special, stats

from symem.runtime.data.dataset import Dataset
from symem.runtime.engine import Engine
from symem.runtime.errors import FitError, OptionError
from symem.runtime.parameters.layout import Layout
from symem.runtime.program import Outline
from symem.runtime.schema import Dim, Schema, Variable
from symem.runtime.search import multistart as search_module
from symem.runtime.search.multistart import search
from symem.runtime.search.options import SearchOptions

VARIABLES = [
    Variable("w", "param", ("K",), "simplex"),
    Variable("mu", "param", ("K",), "real"),
    Variable("sigma", "param", ("K",), "positive"),
    Variable("z", "latent", ("N",), "level", of="K"),
    Variable("x", "observed", ("N",), "real"),
]
SCHEMA = Schema("mixture", "N", {"N": Dim("N"), "K": Dim("K")}, {variable.name: variable for variable in VARIABLES})


class Mixture(Engine):
    batch_limit = 100
    prior_bounds = ()
    outline = SimpleNamespace(**{field.name: () for field in fields(Outline)})

    def __init__(self, x, components=2):
        self.x, self.steps, self.q, self.quadrature_error = x, 0, {}, 0.0
        self.data = Dataset(
            schema=SCHEMA,
            sizes={"N": len(x), "K": components},
            levels={},
            arrays={"x": x},
            seen={},
            weights={"N": np.ones(len(x))},
            first=None,
            unit_starts=None,
            members={"N": np.arange(len(x))},
            columns={"x": ["x"]},
        )
        self.layout = Layout(self.data)

    def posterior(self, theta):
        w, mu, sigma = (theta[name][..., None] for name in ("w", "mu", "sigma"))
        joint = np.log(w) - np.log(sigma * np.sqrt(2 * np.pi)) - ((self.x - mu) / sigma) ** 2 / 2
        total = np.logaddexp.reduce(joint, axis=1)
        return total.sum(axis=1), np.exp(joint - total[:, None])

    def from_seeds(self, theta, seeds):
        r = seeds["z"]
        mass = r.sum(axis=2)
        mu = np.where(mass > 0, r @ self.x / mass, theta["mu"])
        sigma = np.where(mass > 0, np.sqrt((r * (self.x - mu[..., None]) ** 2).sum(axis=2) / mass), theta["sigma"])
        return {"w": mass / len(self.x), "mu": mu, "sigma": sigma}

    def step(self, theta, effort=None):
        self.steps += 1
        value, r = self.posterior(theta)
        return value, self.from_seeds(theta, {"z": r})

    def evaluate(self, theta):
        return (self.posterior(theta)[0],) * 2

    def score(self, theta):
        r, sigma = self.posterior(theta)[1], theta["sigma"]
        z = (self.x - theta["mu"][..., None]) / sigma[..., None]
        return {"w": r.sum(2) / theta["w"], "mu": (r * z).sum(2) / sigma, "sigma": (r * (z**2 - 1)).sum(2) / sigma}

    def marginals(self, theta):
        return {"z": {"probability": self.posterior(theta)[1]}}

    def collapsed(self, theta):
        gap = np.diff(np.unique(self.x)).min()
        return ["sigma has collapsed" if (sigma < gap / 1000).any() else None for sigma in theta["sigma"]]

    def explain_unsound(self, theta):
        return "sigma is zero"

    def undetermined(self, theta):
        return []

    def for_seeding(self):
        return self, False


def sample(gap, count=300, seed=1):
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.normal(0, 1, count // 3), rng.normal(gap, 1.5, count - count // 3)])


def run(engine, **options):
    return search(engine, SearchOptions(**options))


def codes(outcome):
    return [warning["code"] for warning in outcome.warnings]


def polished(x, params):
    """The maximum near `params`, by a general optimiser."""

    def loss(u):
        w = special.expit(u[0])
        return -np.log(
            w * stats.norm.pdf(x, u[1], np.exp(u[3])) + (1 - w) * stats.norm.pdf(x, u[2], np.exp(u[4]))
        ).sum()

    begin = [special.logit(params["w"][0]), *params["mu"], *np.log(params["sigma"])]
    return -optimize.minimize(loss, begin, method="BFGS").fun


START = {"w": [0.5, 0.5], "mu": [-1, 3], "sigma": [1, 1]}


@pytest.mark.parametrize("accelerate", ["squarem", "none"])
def test_a_slow_climb_ends_at_the_maximum(accelerate):
    x = sample(gap=2, count=600)
    outcome = run(Mixture(x), init=START, accelerate=accelerate)
    assert outcome.converged and not outcome.warnings
    assert outcome.loglik == pytest.approx(polished(x, outcome.params), abs=1e-6)
    assert (np.diff(outcome.trace) >= 0).all()
    assert outcome.trace[-1] == pytest.approx(outcome.loglik, abs=1e-10)


def test_acceleration_saves_most_of_the_steps():
    fast, plain = Mixture(sample(gap=2, count=600)), Mixture(sample(gap=2, count=600))
    run(fast, init=START)
    run(plain, init=START, accelerate="none")
    assert fast.steps < plain.steps / 4


@pytest.mark.parametrize("count", [0, 1, 7, 150])
def test_plain_iterations_are_exactly_the_em_map(count):
    engine = Mixture(sample(gap=6))
    outcome = run(engine, init=START, accelerate="none", tol=0, max_iter=count)
    theta = engine.layout.check_init(START)
    for _ in range(count):
        theta = engine.step(theta)[1]
    assert len(outcome.trace) == count + 1
    assert codes(outcome) == ["not_converged"]
    for name, value in outcome.params.items():
        np.testing.assert_array_equal(value, theta[name][0])


def test_param_tol_stops_at_the_first_small_move():
    engine = Mixture(sample(gap=3))
    outcome = run(engine, init=START, accelerate="none", param_tol=1e-3)
    theta, count, move = engine.layout.check_init(START), 0, np.inf
    while move >= 1e-3:
        last, theta, count = theta, engine.step(theta)[1], count + 1
        move = max(np.abs(theta[name] - last[name]).max() for name in theta)
    assert outcome.converged and len(outcome.trace) == count + 1


def test_starts_run_side_by_side():
    few, many = Mixture(sample(gap=6)), Mixture(sample(gap=6))
    run(few, starts=2, max_iter=30, tol=0, accelerate="none")
    assert len(run(many, starts=50, max_iter=30, tol=0, accelerate="none").starts) == 50
    assert few.steps == many.steps


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1e6, 0), (1, 1.7e9)])
def test_units_and_origin_do_not_matter(scale, shift):
    x = sample(gap=5)
    usual, moved = run(Mixture(x)), run(Mixture(x * scale + shift))
    np.testing.assert_allclose((moved.params["mu"] - shift) / scale, usual.params["mu"], atol=1e-3)
    assert moved.loglik + len(x) * np.log(scale) == pytest.approx(usual.loglik, abs=1e-4)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 2, 0]])
def test_a_partial_start_keeps_its_components_matched(order):
    rng = np.random.default_rng(0)
    mu, sigma, count = np.array([0, 20, 50]), np.array([0.5, 2, 5]), np.array([50, 100, 250])
    x = rng.normal(np.repeat(mu, count), np.repeat(sigma, count))
    outcome = run(Mixture(x, 3), init={"mu": mu[order]}, max_iter=0)
    np.testing.assert_array_equal(outcome.params["mu"], mu[order])
    np.testing.assert_allclose(outcome.params["sigma"], sigma[order], rtol=0.3)
    np.testing.assert_allclose(outcome.params["w"], count[order] / 400, atol=0.02)


def test_a_start_that_gives_only_equal_weights_still_separates():
    x = sample(gap=6)
    assert run(Mixture(x), init={"w": 0.5}).loglik == pytest.approx(run(Mixture(x)).loglik, abs=1e-5)


def test_a_stall_with_equal_components_is_replaced():
    class PooledAtFirst(Mixture):
        def from_seeds(self, theta, seeds):
            return super().from_seeds(theta, seeds if self.steps else {"z": np.full_like(seeds["z"], 0.5)})

    x = sample(gap=6)
    outcome = run(PooledAtFirst(x), starts=1)
    assert len(outcome.starts) == 1
    assert outcome.loglik == pytest.approx(run(Mixture(x)).loglik, abs=1e-5)


def test_collapse_everywhere_is_refused_with_the_parameter():
    with pytest.raises(FitError, match="sigma.*prior.*smaller K"):
        run(Mixture(np.repeat([1.0, 5.0], 20)), starts=1)


def test_collapsed_starts_are_counted_and_never_win():
    outcome = run(Mixture(np.concatenate([sample(gap=8, count=60), [14.0] * 2]), 3), starts=24)
    discarded = [start for start in outcome.starts if start["status"] == "discarded"]
    assert discarded and all("sigma" in start["reason"] and start["objective"] is None for start in discarded)
    assert outcome.params["sigma"].min() > 1e-3


def test_a_stranded_component_is_reported():
    outcome = run(Mixture(sample(gap=6), 3), init={"w": [0.4, 0.4, 0.2], "mu": [0, 6, 1000], "sigma": 1})
    assert codes(outcome) == ["empty_component"]
    assert "z = 2" in outcome.warnings[0]["message"]


def test_a_real_fall_ends_the_run_before_it():
    class Faulty(Mixture):
        def step(self, theta, effort=None):
            value, mapped = super().step(theta)
            return value, mapped | {"mu": mapped["mu"] + 3 * (self.steps == 4)}

    outcome = run(Faulty(sample(gap=3)), init=START, accelerate="none")
    assert len(outcome.trace) == 4 and (np.diff(outcome.trace) > 0).all()
    assert outcome.starts[0]["status"] == "fell" and codes(outcome) == ["not_converged"]


def test_a_noisy_objective_does_not_run_for_ever():
    class Noisy(Mixture):
        def step(self, theta, effort=None):
            value, mapped = super().step(theta)
            return value + 1e-5 * np.sin(self.steps), mapped

    outcome = run(Noisy(sample(gap=5)), init=START)
    assert outcome.converged and len(outcome.trace) < 100


def test_an_interrupt_keeps_the_best_so_far():
    def interrupt(progress):
        if progress.iteration >= 6:
            raise KeyboardInterrupt

    outcome = search(Mixture(sample(gap=2)), SearchOptions(starts=5), interrupt)
    assert codes(outcome) == ["interrupted"] and not outcome.converged
    assert outcome.loglik == pytest.approx(max(start["objective"] for start in outcome.starts))


def test_checkpoints_can_be_resumed_from(monkeypatch):
    monkeypatch.setattr(search_module, "CHECKPOINT_SECONDS", 0.0)
    engine, saved = Mixture(sample(gap=5)), []
    outcome = search(engine, SearchOptions(starts=3), checkpoint=saved.append)
    assert saved[0].loglik < outcome.loglik
    assert run(engine, init=saved[0].params).loglik == pytest.approx(outcome.loglik, abs=1e-5)


@pytest.mark.parametrize(
    "bad",
    [{"starts": 0}, {"starts": 2.5}, {"seed": -1}, {"max_iter": True}, {"tol": np.nan}, {"accelerate": "fast"}],
)
def test_bad_options_are_named(bad):
    with pytest.raises(OptionError, match=next(iter(bad))):
        SearchOptions(**bad)
