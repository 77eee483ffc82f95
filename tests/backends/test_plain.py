"""The plain fitter runs the printed equations, so its agreement with the fast fitter tests what is printed."""

import ast
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import stats

import symem
from symem.algebra.functions import Special
from symem.algebra.nodes import Next
from symem.backends import build_engine
from symem.backends.plain import helpers, plain_script
from symem.backends.plain.library import function_name, preamble
from symem.cli.compile import compile_command
from symem.data import load_dataset
from symem.derive import derive
from symem.derive.estep.methods import forward_backward, kalman
from symem.derive.stage import Definition
from symem.model import check_model
from symem.runtime.domains.registry import DOMAINS
from symem.runtime.gaps import gaps_of
from symem.runtime.posteriors import latent_posteriors
from tests.fitting.support import single
from tests.fitting.test_new_domain import DATA, MIXTURE, Increasing
from tests.fitting.zoo import CHAIN, COUNTS, COVARIANCE, GROUP, MOVES, POINTS, TIMES, ZOO, Y
from tests.generator.trial import Trial

EXAMPLES = Path(__file__).parents[2] / "examples"


def module_of(text):
    names = {}
    exec(compile(text, "plain.py", "exec"), names)
    return names


def compare(source, data, params, **options):
    """One step of each fitter, from the same parameters. It returns the script."""
    model = check_model(source)
    dataset = load_dataset(model.schema, data, **options)
    engine = build_engine(model, dataset, backend="numpy", threads=1, nodes=41)
    derivation = derive(model, (), gaps_of(dataset))
    approximate = any(stage.approximation for stage in derivation.stages)
    theta = engine.layout.check_init(params)
    theta = engine.layout.default(1) | theta
    (objective,), moved = engine.step(theta)
    text = plain_script(derivation, {})
    fit = module_of(text)["fit"]
    data = as_positions(model.schema, dataset, data, options.get("bind", {}))

    stepped = fit(data, single(theta), max_iter=1)
    assert stepped["trace"][0] == pytest.approx(objective, rel=1e-6 if approximate else 1e-9)
    if any(update.method == "numeric" for update in derivation.steps) or approximate:
        tolerances = {"rtol": 2e-3, "atol": 2e-4}
    else:
        tolerances = {"rtol": 1e-7, "atol": 1e-9}
    for name, value in single(moved).items():
        np.testing.assert_allclose(stepped["params"][name], value, **tolerances, err_msg=name)
    ended = {name: np.asarray(value)[None] for name, value in stepped["params"].items()}
    for name, posterior in latent_posteriors(engine, ended).items():
        for key, value in posterior.items() if isinstance(posterior, dict) else [(..., posterior)]:
            np.testing.assert_allclose(stepped["posterior"][name][key], value, rtol=1e-4, atol=1e-5, err_msg=name)
    return text


def as_positions(schema, dataset, data, bind):
    data = dict(data) | {name: data[column] for name, column in bind.items()} | dataset.levels
    for variable in schema.variables.values():
        if variable.name in data and variable.of in dataset.levels:
            cells = np.asarray(data[variable.name], dtype=object)
            places = {level: place for place, level in enumerate(dataset.levels[variable.of])}
            labels = (f"{cell:g}" if isinstance(cell, float) else str(cell) for cell in cells.ravel())
            data[variable.name] = np.reshape([places.get(label, np.nan) for label in labels], cells.shape)
    return data


@pytest.mark.parametrize("name", ZOO)
def test_a_step_is_that_of_the_fast_fitter(name):
    specimen = ZOO[name]
    compare(specimen.source, specimen.data, specimen.params, **specimen.options)


@pytest.mark.parametrize("seed", [2, 7, 8, 49])
def test_a_step_of_a_generated_model(seed):
    trial = Trial(seed)
    compare(trial.recipe.source, trial.table, trial.recipe.truth)


@pytest.mark.parametrize(("method", "name"), [(kalman, "state_space"), (forward_backward, "two_chains")])
def test_a_wrong_sign_in_a_printed_smoother_is_caught(method, name, monkeypatch):
    def corrupted(target, value, *rest):
        if value.has(Next) and not rest:
            value = value.func(*value.args[:2], -value.args[2])
        return Definition(target, value, *rest)

    monkeypatch.setattr(method, "Definition", corrupted)
    with pytest.raises((AssertionError, ValueError)):
        test_a_step_is_that_of_the_fast_fitter(name)


def all_kinds_of(base):
    return [kind for child in base.__subclasses__() for kind in (child, *all_kinds_of(child))]


def example(name):
    return symem.load(EXAMPLES / name / "model.em")


def test_it_fits_old_faithful():
    waits = np.loadtxt(EXAMPLES / "old_faithful" / "data.csv", skiprows=1)
    script = module_of(example("old_faithful").compile(plain=True))
    result = script["fit"]({"x": waits}, {"w": [0.5, 0.5], "mu": [50, 80], "sigma": [5, 5]})
    assert result["loglik"] == pytest.approx(-1034.00175, abs=1e-4)
    assert result["loglik"] == result["trace"][-1] == script["loglik"]({"x": waits}, result["params"])
    assert result["posterior"]["z"].mean(axis=0) == pytest.approx(result["params"]["w"], abs=1e-5)
    assert len(script["fit"]({"x": waits}, result["params"], max_iter=3, tol=0)["trace"]) == 4


STATE_SPACES = {
    "vector": """
        dim T, D; dim Q = 2; param A[Q, Q], C[D, Q], m0[Q] : real; param S[Q, Q], R[D, D] : covariance
        latent u[t in T, Q] ~ MultivariateNormal(m0, identity(Q)) if first(t) else MultivariateNormal(A @ u[t-1], S)
        observed y[t in T, D] ~ MultivariateNormal(C @ u[t], R)
    """,
    "trend": """
        dim T; param q, s, v : positive
        latent slope[t in T] ~ Normal(0, 1) if first(t) else Normal(slope[t-1], s)
        latent level[t in T] ~ Normal(0, 1) if first(t) else Normal(level[t-1] + slope[t-1], q)
        observed y[t in T] ~ Normal(level[t], v)
    """,
}


@pytest.mark.parametrize(
    ("name", "y", "params"),
    [("vector", POINTS, {"A": [[0.5, 0.1], [-0.2, 0.4]], "C": COVARIANCE[:, :2]}), ("trend", Y, {"q": 0.5, "s": 0.3})],
)
def test_a_state_of_several_numbers(name, y, params):
    assert len(compare(STATE_SPACES[name].replace(";", "\n"), {"y": y}, params).splitlines()) < 120


@pytest.mark.parametrize(("name", "most"), [("old_faithful", 62), ("factor_analysers", 119)])
def test_it_is_short_and_needs_only_numpy_and_scipy(name, most):
    text = (symem.parse(ZOO[name].source) if name in ZOO else example(name)).compile(plain=True)
    assert len(text.splitlines()) <= most and max(map(len, text.splitlines())) <= 120
    imports = (node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Import | ast.ImportFrom))
    assert {getattr(node, "module", node.names[0].name).split(".")[0] for node in imports} <= {"numpy", "scipy"}


def test_names_and_text_that_python_would_misread():
    source = """
        dim len
        dim range = ["it's", "\\n#"]
        input data[len] : range
        param lambda[range] : simplex
        param np[range], μ, µ, 重さ[range] : real
        param stats : positive
        fix 重さ["it's"] = 0
        latent class[t in len] ~ Categorical(lambda)
        observed read[t in len] ~ Normal(np[class[t]] + 重さ[data[t]], stats)
        observed r[t in len] ~ Normal(μ + µ * read[t], 1)
    """
    rng = np.random.default_rng(0)
    data = {"data": rng.choice(["it's", "\\n#"], 20), "read": rng.normal(size=20), "r": rng.normal(size=20)}
    compare(source, data, {"lambda": [0.4, 0.6], "np": [-1, 1], "stats": 2})


@pytest.mark.parametrize("cells", [[1, np.nan], [1, -2], [1, 2.5], [[1], [2]]])
def test_cells_that_the_model_cannot_have_are_refused(cells):
    model = symem.parse("dim N\nparam rate : positive\nobserved y[i in N] ~ Poisson(rate)")
    with pytest.raises(ValueError, match="y needs"):
        module_of(model.compile(plain=True))["fit"]({"y": cells}, {"rate": 1})


def test_the_command_with_gaps_sizes_and_fixes(tmp_path):
    path, output = EXAMPLES / "old_faithful" / "model.em", tmp_path / "em.py"
    options = ["--plain", "--gaps", "--set", "K=3", "--fix", "sigma = 6", "--fix", "w[0] = 0.2", "-o", str(output)]
    assert CliRunner().invoke(compile_command, [str(path), *options]).exit_code == 0
    data, init = {"x": [50, 55, np.nan, 70, 82, 79]}, {"w": [0.2, 0.4, 0.4], "mu": [50, 70, 80]}
    steps = {"init": init, "max_iter": 2, "tol": 0}
    fast = symem.load(path).fit(data, set={"K": 3}, fix={"sigma": 6, "w[0]": 0.2}, accelerate="none", **steps)
    plain = module_of(output.read_text(encoding="utf-8"))["fit"](data, **steps)
    np.testing.assert_allclose(plain["trace"], fast.trace, rtol=1e-10)


def test_a_new_domain_needs_no_edit(monkeypatch):
    monkeypatch.setitem(DOMAINS, "increasing", Increasing())
    compare(MIXTURE.replace("DOMAIN", "increasing"), DATA, {"w": [0.3, 0.3, 0.4], "mu": [-8, -5, -2], "s": 1})


def test_rows_are_taken_in_the_order_of_their_times():
    source = CHAIN + "dim T by g along day; param m[K] : real; observed y[t in T] ~ Normal(m[z[t]], 1)"
    data = {"y": Y, "g": GROUP, "day": np.random.default_rng(0).permutation(len(Y))}
    fit = module_of(compare(source.replace(";", "\n"), data, MOVES | {"m": [-1, 1]}))["fit"]
    with pytest.raises(ValueError, match="1/12/2023"):
        fit(data | {"day": [f"{day}/12/2023" for day in range(1, len(Y) + 1)]}, MOVES | {"m": [-1, 1]})


def test_times_that_are_written_as_numbers_and_times_that_are_missing():
    assert helpers.neighbours([0, 0, 0], ["20200102", "9.5", "100"])[0].tolist() == [1, 2, 0]
    with pytest.raises(ValueError, match="needs a time"):
        helpers.neighbours([0, 0], [1, np.nan])


def regression(law):
    text = f"dim N\ninput x[N] : real\nparam a, b : real\nobserved y[i in N] ~ {law}"
    fit = module_of(symem.parse(text).compile(plain=True))["fit"]
    return lambda x, y: fit({"x": x, "y": y}, {"a": 0, "b": 0}, max_iter=2)["params"]["b"]


def test_a_covariate_far_from_zero_keeps_its_slope():
    slope = regression("Normal(a + b * x[i], 1)")
    assert slope(1e8 + TIMES, Y) == pytest.approx(stats.linregress(TIMES, Y).slope, rel=1e-5)
    assert slope(0 * TIMES, Y) == 0


def test_a_numeric_update_has_any_units_and_refuses_what_it_cannot_resolve():
    slope = regression("Poisson(exp(a + b * x[i]))")
    assert 1e7 * slope(1e8 + 1e7 * Y, COUNTS) == pytest.approx(slope(Y, COUNTS), rel=1e-4)
    with pytest.raises(ValueError, match="the mean of x"):
        slope(1e8 + Y, COUNTS)


def test_a_long_level_with_commas_stays_one_string():
    level = "small, (round), " * 9 + "green"
    model = symem.parse(
        f'dim N, G\ninput g[N] : G\nparam m[G] : real\nfix m["{level}"] = 1\nobserved y[i in N] ~ Normal(m[g[i]], 1)'
    )
    data = {"g": [0, 1, 0], "y": [2, 3, 4], "G": ["other", level]}
    assert module_of(model.compile(plain=True))["fit"](data, {"m": [0, 0]})["params"]["m"] == pytest.approx([3, 1])


@pytest.mark.parametrize("special", [one for one in all_kinds_of(Special) if hasattr(one, "runtime")])
def test_a_script_has_each_special_function(special):
    name = function_name(special.runtime)
    assert callable(eval(name, module_of(preamble(name))))


@pytest.mark.parametrize(("low", "high"), [(0.0, 0.4), (0.3, 2.0), (9.0, np.inf)])
def test_the_masses_of_intervals(low, high):
    def slope(function, at):
        return (function(at + 1e-5) - function(at - 1e-5)) / 2e-5

    def gamma(a):
        return np.log(-np.diff(stats.gamma.sf([low, high], a))[0])

    def beta(a, b):
        return np.log(-np.diff(stats.betaprime.sf([low, high], a, b))[0])

    with np.errstate(divide="ignore"):
        found = [helpers.log_gamma_mass(order, 2.5, low, high) for order in (0, 1)]
        found += [helpers.log_beta_mass(*orders, 2.5, 1.5, low, high) for orders in ((0, 0), (1, 0), (0, 1))]
    slopes = slope(lambda a: beta(a, 1.5), 2.5), slope(lambda b: beta(2.5, b), 1.5)
    assert found == pytest.approx([gamma(2.5), slope(gamma, 2.5), beta(2.5, 1.5), *slopes], rel=1e-6)


def test_ranges_and_events():
    source = """
        dim N; input lo[N], hi[N], least[N] : real; param k, s, rate : positive; param m : real
        observed t[i in N] ~ Gamma(k, s) censored between lo[i] and hi[i]
        observed c[i in N] ~ Poisson(rate) truncated below 1
        latent u[i in N] ~ Normal(m, 1); known u[i] > least[i] for i in N
    """
    data = {"lo": TIMES, "hi": np.where(Y > 0, np.nan, TIMES + 1), "c": COUNTS + 1, "least": Y}
    compare(source.replace(";", "\n"), data, {"k": 2, "rate": 2})
