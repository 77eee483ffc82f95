"""A method that is defined here, and put in the planner's list, derives, prints, fits and predicts."""

import numpy as np
import pytest
import sympy
from scipy import integrate, stats

import symem
from symem.algebra.calculus import gradient
from symem.algebra.functions import LogGamma, Polygamma, log
from symem.algebra.nodes import Var, variables
from symem.algebra.products import monomials
from symem.derive import derive
from symem.derive.estep import planner
from symem.derive.estep.buckets import Declined, Elimination
from symem.derive.stage import Definition, Notation, Sentence, Step
from symem.model import check_model
from symem.render import render
from tests.fitting.support import engine_for

SOURCE = """
dim N
density Root(u : positive | k : positive) = 2 * k^k * u^(2 * k - 1) * exp(-k * u^2) / gamma(k)
param mu : real
param s : positive
latent u[i in N] ~ Root(2)
observed y[i in N] ~ Normal(mu, s / u[i])
"""
Y = np.random.default_rng(0).standard_t(4, 60) * 1.5 + 2


def nakagami(bucket):
    """A positive latent whose log joint is (2a − 1) log u − b u², so that u² has a Gamma(a, b) posterior."""
    latent = bucket.latents[0]
    if latent.enumerated:
        return Declined()
    u, logged, squared = latent.unknown().at(), *(Var(name, "unknown", ()).at() for name in ("logged", "squared"))

    def linear(expr):
        result = sympy.Add(*(term.expr for term in monomials(expr))).xreplace({log(u): logged, u**2: squared})
        return None if u.var in variables(result) else result

    if any(linear(potential.expr) is None for potential in bucket.potentials):
        return Declined(f"{bucket.names} has no Nakagami posterior")
    joint = bucket.gathered(lambda potential: linear(potential.expr))
    a, b, square, logarithm = map(bucket.array, ("shape", "rate", "square", "logarithm"))
    constant = joint.xreplace({logged: sympy.S.Zero, squared: sympy.S.Zero})
    equations = (
        Definition(a, (gradient(joint, logged) + 1) / 2),
        Definition(b, -gradient(joint, squared)),
        Definition(square, a / b),
        Definition(logarithm, (Polygamma(0, a) - log(b)) / 2),
    )
    steps = [
        Step(Sentence("The posterior of {latents} is {0:Nakagami}, with", ((a, b),)), equations),
        bucket.left_over(Definition(bucket.message, constant + LogGamma(a) - a * log(b) - log(2))),
    ]
    notation = {a: Notation("a"), b: Notation("b"), square: Notation("w"), logarithm: Notation("v")}

    def expectation(expr, _):
        return None if (result := linear(expr)) is None else result.xreplace({logged: logarithm, squared: square})

    mean = sympy.exp(LogGamma(a + sympy.S.Half) - LogGamma(a)) / sympy.sqrt(b)
    seeds = {square: latent.seed() ** 2, logarithm: log(latent.seed())}
    stage = bucket.stage("nakagami", steps, notation)
    return Elimination(stage, seeds, expectation, {latent.var: (mean, square - mean**2)})


@pytest.fixture
def added(monkeypatch):
    monkeypatch.setattr(planner, "METHODS", (nakagami, *planner.METHODS))


def test_without_it_the_model_takes_quadrature():
    assert [stage.method for stage in derive(check_model(SOURCE)).stages] == ["quadrature"]


def test_it_is_printed(added):
    derivation = derive(check_model(SOURCE))
    text = " ".join(render(derivation).split())
    assert "The posterior of uᵢ is Nakagami(aᵢ, bᵢ), with aᵢ = 5/2" in text
    assert "μ ← Σᵢ wᵢ yᵢ / Σᵢ wᵢ" in text
    assert "Nakagami" in render(derivation, "latex")


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_its_steps_reach_the_maximum_of_students_t(added, backend):
    engine = engine_for(SOURCE, {"y": Y}, backend)
    theta = engine.layout.check_init({"mu": 0.0, "s": 1.0})
    assert engine.evaluate(theta)[1][0] == pytest.approx(stats.t.logpdf(Y, 4).sum(), rel=1e-12)
    for _ in range(100):
        theta = engine.step(theta)[1]
    assert [theta["mu"][0], theta["s"][0]] == pytest.approx(stats.t.fit(Y, f0=4)[1:], abs=1e-3)


def test_a_whole_fit_uses_it(added):
    fit = symem.parse(SOURCE).fit({"y": Y}, seed=0)
    mu, s = fit.params["mu"], fit.params["s"]
    assert fit.loglik == pytest.approx(stats.t.logpdf(Y, 4, mu, s).sum(), rel=1e-12)

    def moment(power):
        return integrate.quad(lambda u: u**power * stats.nakagami.pdf(u, 2) * stats.norm.pdf(Y[0], mu, s / u), 0, 9)[0]

    assert fit.posterior({"y": Y})["u"].mean[0] == pytest.approx(moment(1) / moment(0))


def test_if_every_method_declines_their_reasons_are_the_error(monkeypatch):
    monkeypatch.setattr(planner, "METHODS", (nakagami, *(m for m in planner.METHODS if m.__name__ != "quadrature")))
    with pytest.raises(symem.ModelError) as error:
        derive(check_model(SOURCE.replace("s / u[i]", "s + u[i]")))
    reasons = (
        "'u' has no Nakagami posterior",
        "the posterior of 'u' is not Gaussian",
        "'u' has no conjugate posterior",
    )
    assert "; ".join(reasons) in " ".join(str(error.value).split())
