"""Data drawn from a fit have the model's law, and can be fitted again."""

import csv

import numpy as np
import pytest
from click.testing import CliRunner

import symem
from symem.backends import build_engine
from symem.cli import main
from symem.simulation import simulate_dataset
from tests.fitting.support import engine_for
from tests.fitting.zoo import ZOO

RAYLEIGH = """
density Normal(x : positive | s : positive) = x / s^2 * exp(-x^2 / (2 * s^2))
dim N
dim K = 2
param w[K] : simplex
param s[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(s[z[i]])
"""
SWITCHING = """
dim T by subject
dim K = 2
param A[K, K] : simplex
param c[K], phi : real
latent z[t in T] ~ Categorical([0.5, 0.5] if first(t) else A[z[t-1]])
observed y[t in T] ~ Normal(c[z[t]] + (0 if first(t) else phi * y[t-1]), 1)
"""
GROUPS = """
dim N, G
input g[N] : G
input dose[G] : real
param b : real
param tau, sigma : positive
latent u[j in G] ~ Normal(b * dose[j], tau)
observed y[i in N] ~ Normal(u[g[i]], sigma)
"""
SURVIVAL = """
dim N
input dead[N] : count
param rate : positive
observed t[i in N] ~ Exponential(rate) censored right if dead[i] == 0
"""
TOBIT = "dim N\nparam mu : real\nobserved y[i in N] ~ Normal(mu, 1) censored left if y[i] == 0"
COUNTS = "dim N, D\nparam p[D] : simplex\nobserved y[i in N, D] ~ Multinomial(p)"


def at(source, data, params, **options):
    return symem.parse(source).fit(data, init=params, max_iter=0, **options)


def assert_recovers(fit, drawn, params, tolerance):
    again = fit.model.fit(drawn, init=params)
    for name, value in params.items():
        np.testing.assert_allclose(again.params[name], value, atol=tolerance)


def test_a_users_density_is_recovered_even_under_a_built_in_name():
    params = {"w": [0.3, 0.7], "s": [1.0, 6.0]}
    fit = at(RAYLEIGH, {"x": np.arange(1.0, 9)}, params)
    assert_recovers(fit, fit.simulate(20_000), params, 0.08)


def test_chains_and_lagged_observations_are_recovered():
    params = {"A": [[0.9, 0.1], [0.3, 0.7]], "c": [-2.0, 2.0], "phi": 0.5}
    subject = np.random.default_rng(0).integers(150, size=6000)
    fit = at(SWITCHING, {"subject": [1, 1, 1], "y": [0.0, 1, 2]}, params)
    drawn = fit.simulate(like={"subject": subject})
    assert drawn["subject"].tolist() == subject.astype(str).tolist()
    assert_recovers(fit, drawn, params, 0.08)
    assert_recovers(fit, fit.simulate(3000), params, 0.1)


def test_new_groups_are_drawn_and_recovered():
    params, g = {"b": 1.0, "tau": 2.0, "sigma": 0.5}, np.tile(np.arange(3000), 3)
    fit = at(GROUPS, {"g": [1, 1, 2], "dose": [0, 0, 1], "y": [0.0, 1, 2]}, params)
    drawn = fit.simulate(like={"g": g, "dose": g % 3}, latents=True)
    assert np.std(drawn["y"] - drawn["u"]) == pytest.approx(0.5, abs=0.02)
    assert_recovers(fit, drawn, params, 0.08)


def test_a_threshold_clips_and_a_status_follows_the_new_times():
    fit = at(TOBIT, {"y": [0.0, 1, 2]}, {"mu": 0.0})
    drawn = fit.simulate(10_000)
    assert drawn["y"].min() == 0 and (drawn["y"] == 0).mean() == pytest.approx(0.5, abs=0.02)

    rng = np.random.default_rng(0)
    life, leaving = rng.exponential(1, 20_000), rng.exponential(1, 20_000)
    like = {"t": np.minimum(life, leaving), "dead": (life < leaving) * 1}
    fit = at(SURVIVAL, like, {"rate": 3.0})
    drawn = fit.simulate(like=like)
    assert drawn["dead"].mean() == pytest.approx(3 / (3 + 1), abs=0.015)
    assert_recovers(fit, drawn, {"rate": 3.0}, 0.08)


def test_totals_come_from_the_data_or_the_option():
    like = {"y": np.array([[1, 2], [30, 40]])}
    fit = at(COUNTS, like, {"p": [0.5, 0.5]})
    assert fit.simulate(like=like)["y"].sum(axis=1).tolist() == [3, 70]
    assert fit.simulate(2, total=9)["y"].sum(axis=1).tolist() == [9, 9]


def test_weights_alone_say_how_many_rows_to_draw():
    like = {"x": [1.0, 2, 5], "n": [3, 0, 4]}
    drawn = at(RAYLEIGH, like, {"w": [0.3, 0.7], "s": [1.0, 6.0]}, weights="n").simulate(like=like)
    assert drawn["n"].tolist() == [1] * 7 and len(set(drawn["x"])) == 7


def test_a_weighted_group_is_drawn_as_that_many_groups():
    like = {"g": ["a", "a", "b"], "dose": [0, 0, 1], "y": [0.0, 1, 2], "n": [2, 2, 1]}
    fit = at(GROUPS, like, {"b": 1, "tau": 1, "sigma": 1}, weights="n")
    drawn = fit.simulate(like=like)
    assert drawn["g"].tolist() == ["a #1", "a #1", "b #1", "a #2", "a #2"]
    assert drawn["n"].tolist() == [1] * 5 and len(set(drawn["y"])) == 5


@pytest.mark.parametrize(
    ("source", "data", "options", "words"),
    [
        (TOBIT, {"y": [0.0, 1]}, {}, "either the number of rows"),
        (TOBIT, {"y": [0.0, 1]}, {"n": 0}, "n must be a whole number"),
        (TOBIT.replace("== 0", "< 0"), {"y": [-1.0, 1]}, {"n": 50}, "what a censored value is recorded as"),
        (COUNTS, {"y": np.array([[1, 2]])}, {"n": 5}, "--total"),
        (SURVIVAL, {"t": [1, 2], "dead": [0, 1]}, {"n": 5}, r"inputs \('dead'\).*--like"),
        (SURVIVAL, {"t": [1, 2], "dead": [0, 1]}, {"like": {"t": [1], "dead": [0]}}, "every value in the data"),
        (
            "dim N\ninput x[N] : real\nparam b : real\nobserved y[i in N] ~ Poisson(b * x[i])",
            {"x": [1, 2], "y": [1, 3]},
            {"like": {"x": [-1]}},
            r"'y' \(line 4\): in Poisson",
        ),
    ],
)
def test_what_the_model_leaves_open_is_refused(source, data, options, words):
    fit = symem.parse(source).fit(data)
    with pytest.raises(symem.SymemError, match=words):
        fit.simulate(**options)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_command_writes_a_file_that_fits_with_the_same_options(tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.em").write_text(
        "dim N, D, L\nparam p[L] : simplex\nparam mu[D] : real\nobserved c[i in N] ~ Categorical(p)\n"
        "observed x[i in N, d in D] ~ Normal(mu[d], 1)"
    )
    (tmp_path / "d.csv").write_text("kind,u,v\n=1+1,0,10\nplain,2,12\n")
    options = ["--bind", "c=kind", "--bind", "x=u,v", "-o", "fit.json"]
    for command in (["fit", "m.em", "d.csv", *options], ["simulate", "fit.json", "-n", "2000", "-o", f"s.{suffix}"]):
        assert CliRunner().invoke(main, command).exit_code == 0
    if suffix == "csv":
        assert {row["kind"] for row in csv.DictReader((tmp_path / "s.csv").read_text().splitlines())} == {
            "'=1+1",
            "plain",
        }
    assert CliRunner().invoke(main, ["fit", "m.em", f"s.{suffix}", *options]).exit_code == 0
    np.testing.assert_allclose(symem.load_fit("fit.json").params["mu"], [1, 11], atol=0.1)


@pytest.mark.parametrize("name", list(ZOO)[::6])
def test_a_simulated_dataset_keeps_its_gaps_and_is_possible(name):
    specimen = ZOO[name]
    engine = engine_for(specimen.source, specimen.data, **specimen.options)
    model, theta = symem.parse(specimen.source)._checked, engine.layout.check_init(specimen.params)
    drawn = simulate_dataset(model, engine.data, theta, np.random.default_rng(0))
    assert drawn.seen.keys() == engine.data.seen.keys()
    assert abs(build_engine(model, drawn, engine.fixes).evaluate(theta)[1][0]) < 1e6
