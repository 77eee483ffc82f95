"""The self-check passes what is right, and fails what has been corrupted."""

from dataclasses import replace

import pytest
from click.testing import CliRunner

import symem
from symem.cli import main
from symem.derive import derive
from symem.runtime.engine import Engine

MIXTURE = """
density Rayleigh(x : positive | s : positive) = x / s^2 * exp(-x^2 / (2 * s^2))
dim N
dim K = 2
param w[K] : simplex
param s[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Rayleigh(s[z[i]])
"""
MODELS = {
    "a mixture with a prior and a fix": MIXTURE + "prior w ~ Dirichlet(2)\nfix s[0] = 1",
    "nested groups": """
        dim N, C, S
        input c[N] : C
        input school[C] : S
        input x[C] : real
        param b : real
        param tau, sigma : positive
        latent u[s in S] ~ Normal(0, tau)
        latent v[j in C] ~ Normal(u[school[j]] + b * x[j], 1)
        observed y[i in N] ~ Normal(v[c[i]], sigma)""",
    "a chain with feedback": """
        dim T
        dim K = 2
        param a[K], b, mu[K] : real
        latent z[t in T] ~ Bernoulli(0.5 if first(t) else logistic(a[z[t-1]] + b * y[t-1]))
        observed y[t in T] ~ Normal(mu[z[t]], 1)""",
    "censoring": """
        dim N
        param m : real
        param s : positive
        observed y[i in N] ~ Normal(m, s) censored left if y[i] == 0""",
    "quadrature": """
        dim N, J
        param a[J] : real
        param tau : positive
        latent u[i in N] ~ Normal(0, tau)
        observed y[i in N, j in J] ~ Poisson(exp(a[j] + u[i]))""",
    "vectors": """
        dim N, D
        param m[D] : real
        param S[D, D] : covariance
        observed y[i in N, D] ~ MultivariateNormal(m, S)""",
}


def failed(report):
    return {finding.test for finding in report.failures}


@pytest.mark.parametrize(("name", "gaps"), list(zip(MODELS, [True, False, False, False, False, True], strict=True)))
def test_a_sound_derivation_passes(name, gaps):
    report = symem.parse(MODELS[name]).check(gaps=gaps)
    assert report.passed, str(report)
    assert {f.test for f in report.findings} >= {"density", "loglik", "bound", "touch", "gradient", "update", "ascent"}
    assert max(finding.allowed for finding in report.findings) < 1e-3


def corrupt(monkeypatch, change):
    """Have the fitter compiled from a derivation that is wrong."""
    monkeypatch.setattr("symem.derive.derive", lambda *given: change(derive(*given)))


def test_an_update_that_is_a_little_wrong_fails(monkeypatch):
    def change(derivation):
        wrong = [replace(s, value=1.002 * s.value) if s.entries[0].var.name == "s" else s for s in derivation.steps]
        return replace(derivation, steps=tuple(wrong))

    corrupt(monkeypatch, change)
    report = symem.parse(MIXTURE).check()
    assert "the update of s is a maximum of Q" in [finding.claim for finding in report.failures]
    assert failed(report) <= {"update", "ascent"}


def test_a_wrong_q_fails(monkeypatch):
    corrupt(monkeypatch, lambda derivation: replace(derivation, q=1.001 * derivation.q))
    assert failed(symem.parse(MIXTURE).check()) == {"gradient"}


def test_a_wrong_likelihood_fails(monkeypatch):
    corrupt(monkeypatch, lambda d: replace(d, evidence=replace(d.evidence, value=d.evidence.value - 0.1)))
    assert failed(symem.parse(MIXTURE).check()) == {"loglik", "touch", "bound"}


def test_a_step_that_overshoots_fails(monkeypatch):
    step = Engine.step

    def overshooting(engine, theta):
        objective, new = step(engine, theta)
        return objective, new | {"s": new["s"] ** 4 / theta["s"] ** 3}

    monkeypatch.setattr(Engine, "step", overshooting)
    assert failed(symem.parse(MIXTURE).check()) == {"update", "ascent"}


@pytest.mark.parametrize(
    ("old", "new", "status", "words"),
    [
        ("x / s^2", "x / s^2", 0, "tests passed"),
        ("x / s^2", "2 * x / s^2", 1, "it integrates to 2"),
        (" * exp(-x^2 / (2 * s^2))", "", 1, "no finite, positive mass"),
    ],
)
def test_the_command_fails_on_a_density_that_is_not_normalised(tmp_path, old, new, status, words):
    (tmp_path / "m.em").write_text(MIXTURE.replace(old, new))
    result = CliRunner().invoke(main, ["check", str(tmp_path / "m.em")])
    assert result.exit_code == status and words in result.output


def test_sizes_beyond_brute_force_are_refused():
    with pytest.raises(symem.OptionError, match="too many for brute force"):
        symem.parse(MIXTURE).check(set={"K": 7000})


def test_derive_appends_the_proof(tmp_path):
    (tmp_path / "m.em").write_text(MIXTURE)
    plain, proved = (CliRunner().invoke(main, ["derive", str(tmp_path / "m.em"), *more]) for more in ([], ["--proof"]))
    assert proved.exit_code == 0 and len(proved.output) > len(plain.output)
