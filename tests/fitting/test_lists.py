"""Lists in a cell: the models against loops over the lists, the ways to give lists, and what is refused."""

import tracemalloc
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize

import symem
from symem.backends import build_engine
from symem.data import load_dataset
from symem.model import check_model
from symem.runtime.errors import DataError, ModelError, OptionError
from tests.backends.test_plain import module_of
from tests.fitting.list_models import AMOUNTS, HEAD, KNOWN, LISTS, MODELS, PICK, ROWS, SHARES, Y
from tests.generator.trial import Trial

ONE_STEP = {"max_iter": 1, "tol": 0, "accelerate": "none", "identify": False}
ISOFORMS, CHOICES, CHOOSERS = (MODELS[name] for name in ("isoforms", "choice sets", "classes of choosers"))
TEXTS = [" ".join(map(str, row)) for row in LISTS]


def stepped(case, data=None, model=None, **options):
    return (model or symem.parse(case.source)).fit(
        case.data if data is None else data, init=case.params, **ONE_STEP, **options
    )


@pytest.mark.parametrize("name", MODELS)
def test_a_step_rises_from_the_brute_force_likelihood_as_the_plain_script_does(name):
    case = MODELS[name]
    model = symem.parse(case.source)
    fit = stepped(case, model=model, backend="numpy")
    assert fit.trace == pytest.approx([case.loglik(case.params), case.loglik(fit.params)], abs=1e-6)
    assert fit.trace[1] > fit.trace[0]
    script = module_of(model.compile(plain=True, gaps=name == "partial labels"))
    plain = script["fit"](case.data | {"K": list("0123")}, case.params, max_iter=1)
    for param, value in fit.params.items():
        np.testing.assert_allclose(plain["params"][param], value, rtol=2e-3, atol=2e-4)


@pytest.mark.parametrize("name", ["word alignment", "team games", "partial labels"])
def test_the_back_ends_agree(name):
    numpy, native = (stepped(MODELS[name], backend=backend) for backend in ("numpy", "native"))
    assert native.trace == pytest.approx(numpy.trace, rel=1e-12)


@pytest.mark.parametrize(
    ("name", "update"),
    [
        ("isoforms", "wₖ ← (1/N) Σᵢ Σₕ 𝟙[fitsᵢₕ = k] rᵢₕ"),
        ("isoforms", "rᵢₕ = w[fitsᵢₕ] / Σⱼ w[fitsᵢⱼ]"),
        ("isoforms", "zᵢ ∈ fitsᵢ"),
        ("masked causes", "rateₖ ← Σᵢ Σₕ 𝟙[fitsᵢₕ = k] rᵢₕ / Σᵢ mᵢ"),
        ("effective lengths", "aₖ ∝ (1/sizeₖ) Σᵢ Σₕ 𝟙[fitsᵢₕ = k] rᵢₕ"),
        ("choice sets", "worthₖ ∝ #{i: fits[i,pickᵢ] = k} / Σᵢ Σⱼ (𝟙[fitsᵢⱼ = k] / Σₗ worth[fitsᵢₗ])"),
    ],
)
def test_the_derivation_is_the_textbooks(name, update):
    assert update in str(symem.parse(MODELS[name].source).derive())


def test_a_default_fit_has_the_maximum_and_the_errors_of_the_likelihood():
    case = MODELS["masked causes"]
    fit = symem.parse(case.source).fit(case.data, stderr=True)
    rate = fit.params["rate"]
    best = optimize.minimize(lambda logs: -case.loglik({"rate": np.exp(logs)}), np.zeros(4))
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    assert fit.n_params == 4

    def bend(a, b):
        return sum(s * t * case.loglik({"rate": rate + s * a + t * b}) for s in (1, -1) for t in (1, -1)) / 4e-8

    information = -np.array([[bend(a, b) for a in 1e-4 * np.eye(4)] for b in 1e-4 * np.eye(4)])
    np.testing.assert_allclose(fit.to_dict()["stderr"]["rate"], np.diag(np.linalg.inv(information)) ** 0.5, rtol=1e-3)


@pytest.mark.parametrize("seed", [24, 83, 147])
def test_a_generated_model_has_the_oracles_likelihood(seed):
    trial = Trial(seed)
    assert trial.recipe.lists
    trial.check_loglik()
    trial.check_n_params()


def test_levels_that_are_always_listed_together_count_as_one_parameter():
    fit = symem.parse(ISOFORMS.source).fit({"fits": ["a b", "c", "a b d", "c d", "d"] * 4})
    assert fit.n_params == 2
    assert "not_identifiable" in {warning["code"] for warning in fit.warnings}


@pytest.mark.parametrize("name", ["isoforms", "word alignment", "choice sets"])
def test_the_self_check_passes(name):
    assert symem.parse(MODELS[name].source).check(gaps=True).passed


def test_predictions_are_in_the_order_of_each_list():
    fit = symem.parse(ISOFORMS.source).fit(ISOFORMS.data, init=ISOFORMS.params, max_iter=0, identify=False)
    rows = {"fits": ["3 0 3 1 2 2 2", "1"]}  # longer than any that the fit saw
    columns = fit.predict(rows)
    assert list(columns["z"]) == ["3", "1"]
    assert columns["z_prob"] == pytest.approx([0.4, 1])
    assert list(map(float, columns["z_probs"][0].split())) == pytest.approx([0.4, 0.1, 0, 0.2, 0.3, 0, 0])
    assert fit.posterior(rows)["z"][1] == pytest.approx([1])


def test_a_chain_among_lists_has_the_best_path_of_all():
    case = MODELS["tagging with a dictionary"]
    start, moves, mu = case.params.values()
    fit = symem.parse(case.source).fit(case.data, init=case.params, max_iter=0, identify=False)

    def height(first, path):
        misfit = ((Y[first : first + 3] - mu[list(path)]) ** 2).sum() / 2
        return np.log(start[path[0]] * moves[path[:2]] * moves[path[1:]]) - misfit

    best = [max(product(*LISTS[first : first + 3]), key=partial(height, first)) for first in range(0, ROWS, 3)]
    assert list(map(int, fit.predict(case.data)["z"])) == list(np.ravel(best))


def test_simulated_picks_lie_in_their_lists_with_the_models_chances():
    fit = symem.parse(CHOICES.source).fit(CHOICES.data, init=CHOICES.params, max_iter=0, identify=False)
    drawn = fit.simulate(like={"fits": ["0 3", "1 2 3 0"] * 2000, "pick": [0] * 4000})
    assert list(drawn["fits"][:2]) == ["0 3", "1 2 3 0"]
    assert np.bincount(drawn["pick"][::2]) / 2000 == pytest.approx([0.2, 0.8], abs=0.03)


def test_every_source_of_lists_gives_the_same(tmp_path):
    model, columns = symem.parse(CHOOSERS.source), CHOOSERS.data
    spelt = columns | {"fits": TEXTS, "price": ["  ".join(map(str, row)) + " " for row in AMOUNTS]}
    pd.DataFrame(spelt).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "b.csv").write_text((tmp_path / "a.csv").read_text().replace(",", ";").replace(".", ","))
    pl.DataFrame(columns).write_parquet(tmp_path / "a.parquet")
    sources = [spelt, pd.DataFrame(columns), pl.DataFrame(columns), pd.read_parquet(tmp_path / "a.parquet")]
    fits = [stepped(CHOOSERS, data, model) for data in (*sources, tmp_path / "a.csv", tmp_path / "a.parquet")]
    fits.append(stepped(CHOOSERS, tmp_path / "b.csv", model, decimal=","))
    fits += [stepped(CHOOSERS, tmp_path / name, model, stream=True) for name in ("a.csv", "a.parquet")]
    assert [fit.trace[0] for fit in fits] == pytest.approx([CHOOSERS.loglik(CHOOSERS.params)] * len(fits))


def test_a_stream_finds_the_levels_and_the_longest_list_of_every_file(tmp_path):
    for n, rows in enumerate((["0 1", "1"] * 20, ["2 3 1 0 1", "3"])):
        (tmp_path / f"part{n}.csv").write_text("fits\n" + "\n".join(rows) + "\n")
    fit = stepped(ISOFORMS, tmp_path / "part*.csv", stream=True)
    assert fit.trace[0] == pytest.approx(20 * np.log(0.3 * 0.2) + np.log(0.4))


def test_a_compiled_fitter_reads_lists():
    fitter = module_of(symem.parse(ISOFORMS.source).compile())
    result = fitter["fit"]({"fits": LISTS})
    assert result["loglik"] == pytest.approx(symem.parse(ISOFORMS.source).fit(ISOFORMS.data).loglik)


def test_weights_repeat_rows_and_a_row_of_weight_0_brings_no_level():
    weights = np.append(np.arange(ROWS) % 3 + 1, 0)
    fit = stepped(ISOFORMS, {"fits": [*TEXTS, "9 8 7 6 5 4"]}, weights=weights)
    assert fit.trace[0] == pytest.approx(weights[:-1] @ np.log(ISOFORMS.units(SHARES)))


def test_rows_of_many_lengths_are_put_back_in_order():
    rng = np.random.default_rng(0)
    lists = [rng.choice(40, size, replace=False) for size in rng.choice([1, 3, 30], 6000, p=[0.6, 0.39, 0.01])]
    model, shares = check_model(ISOFORMS.source), rng.dirichlet(np.ones(40))
    engine = build_engine(model, load_dataset(model.schema, {"fits": lists}), backend="numpy")
    assert engine.unit_logliks({"w": shares[None]})[0] == pytest.approx([np.log(shares[row].sum()) for row in lists])
    chances = engine.marginals({"w": shares[None]})["z"]["probability"][0].flat()
    assert chances == pytest.approx(np.concatenate([shares[row] / shares[row].sum() for row in lists]))


def test_one_long_list_does_not_make_an_array_of_rows_by_levels():
    levels, rows = 2500, 8000
    data = {"fits": [f"{n % levels} {(n * 7) % levels}" for n in range(rows)] + [" ".join(map(str, range(levels)))]}
    model = symem.parse(ISOFORMS.source)
    tracemalloc.start()
    model.fit(data, max_iter=5, backend="numpy").predict(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * rows * levels / 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fits": ""}, "column 'fits', row 3 is missing"),
        ({"fits": "1 NA 2"}, "column 'fits', row 3, item 2 is missing"),
        ({"fits": "1 2 3 0 1"}, "lists . items?, but column 'fits' lists 5. Both run over Hit"),
        ({"fits": "1 2", "price": "1 -2", "pick": 0}, "column 'price', row 3, item 2: -2 is not allowed"),
        ({"fits": "1", "price": "1;2", "pick": 0}, "'1;2' is not a number. Spaces part the items"),
        ({"fits": "1", "price": "1", "pick": 1}, "row 3: '1' is not a position in this row's list, which has 1 item"),
        ({"fits": [[1], [2]]}, "not further lists"),
    ],
)
def test_a_bad_cell_is_named(changes, message):
    data = {name: list(column) for name, column in CHOOSERS.data.items()}
    for name, cell in changes.items():
        data[name][2] = cell
    with pytest.raises(DataError, match=message):
        load_dataset(check_model(CHOOSERS.source).schema, data)


def test_an_empty_list_can_be_dropped_and_a_length_cannot_be_set():
    fit = stepped(CHOICES, {"fits": [*LISTS, []], "pick": [*PICK, 0]}, drop_incomplete=True)
    assert fit.trace[0] == pytest.approx(CHOICES.loglik(CHOICES.params))
    with pytest.raises(OptionError, match="each row gives"):
        stepped(CHOICES, set={"Hit": 9})


def test_a_numbered_place_must_be_in_every_list():
    source = f"dim N\n{HEAD}param mu[K] : real\nobserved y[i in N] ~ Normal(mu[fits[i, 1]], 1)"
    with pytest.raises(DataError, match="row 2 lists only 1 item, but position 1 is used on line 6"):
        symem.parse(source).fit({"fits": ["a b", "a"], "y": [1, 2]})


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("param b[Hit] : real", "'Hit' has another size in each row, so the param 'b' cannot run over it"),
        ("observed y[i in N, j in Hit] ~ Normal(0, 1)", "only an input can be a list"),
        ("dim Other per K", "can only be per the rows"),
        ("dim Other per N", "no input gives the lists of 'Other'"),
        ("prior w ~ Dirichlet(Hit)", "only a statement about a row can use it"),
        ("derived size = Hit * w[0]", "only a statement about a row can use it"),
        ("known z[i] in K for i in N", "'K' is a dim, not a list"),
        ("known z[i] in fits for i in N", "'in' needs a list"),
        ("input x[N, Hit] : real\nobserved y[i in N] ~ Normal(x[i] @ [1, 2], 1)", "'Hit' has another size in each row"),
    ],
)
def test_a_misused_list_is_refused(lines, message):
    with pytest.raises(ModelError, match=message):
        check_model(f"dim N\n{HEAD}param w[K] : simplex\n{KNOWN}{lines}")
