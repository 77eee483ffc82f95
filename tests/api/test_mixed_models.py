"""A fit whose table is one unit, from end to end."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

import symem
from symem.inference.lasting_latents import saved_latents
from symem.inference.saved_precisions import loaded_precisions
from tests.fitting.test_coupled_models import CASES, DATA, G, H, X, engine_of, theta_of

RESTRICTED = """dim N, G, H
input g[N] : G, h[N] : H, x[N] : real
param p, q, s : positive
latent a ~ Flat()
latent b ~ Flat()
latent u[j in G] ~ Normal(0, p)
latent v[k in H] ~ Normal(0, q)
observed y[i in N] ~ Normal(a + b * x[i] + u[g[i]] + v[h[i]], s)
"""
TABLE = {name: DATA[name] for name in "ghxy"}


@pytest.fixture(scope="module")
def fit(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "fit.json"
    symem.parse(RESTRICTED).fit(TABLE, starts=1).save(path)
    return symem.load_fit(path)


def test_flat_latents_are_reported_as_generalised_least_squares(fit):
    p, q, s = (fit.params[name] for name in "pqs")
    spread = p**2 * np.equal.outer(G, G) + q**2 * np.equal.outer(H, H) + s**2 * np.eye(len(X))
    design = np.column_stack([np.ones(len(X)), X])
    covariance = np.linalg.inv(design.T @ np.linalg.solve(spread, design))
    mean, sd = covariance @ design.T @ np.linalg.solve(spread, DATA["y"]), np.sqrt(np.diag(covariance))
    saved = fit.to_dict()["latents"]
    assert_allclose([[saved[name][key] for name in "ab"] for key in ("mean", "sd")], [mean, sd])
    assert (fit.objective, fit.n_params, fit.warnings) == ("exact", 3, [])
    assert "restricted log-likelihood" in str(fit)
    assert f"{mean[1]:.6g}" in str(fit)


def test_new_rows_are_predicted_as_if_they_had_been_in_the_table(fit):
    new = {"g": np.array([3, 77, 77]), "h": np.array([1, 2, 55]), "x": np.array([0.5, 1, 2]), "y": np.full(3, np.nan)}
    within = fit.predict({name: np.append(TABLE[name], new[name]) for name in new})
    alone = fit.predict(new)
    for column in ("y_imputed", "y_imputed_sd", "u_mean", "u_sd", "v_mean", "v_sd"):
        assert_allclose(alone[column], within[column][-3:], atol=1e-10)
    assert alone["u_sd"][0] < alone["u_sd"][1] == pytest.approx(fit.params["p"])


@pytest.mark.parametrize("name", ["league", "restricted slopes", "sparse", "rows and groups"])
def test_the_inverse_of_the_saved_precision_has_the_posteriors_variances(name):
    saved = saved_latents(engine_of(name, weights=1 + G // 3), {k: v[0] for k, v in theta_of(CASES[name]).items()})
    (precision,) = loaded_precisions(saved)
    sd = np.concatenate([np.ravel(saved["latents"][latent]["sd"]) for latent in precision.latents])
    assert_allclose(np.diag(np.linalg.inv(precision.matrix.toarray()))[: len(sd)], sd**2)


def test_a_crossed_ordinal_response_is_predicted_by_its_mean_under_q():
    lines = [line for line in RESTRICTED.splitlines()[:-1] if "Flat" not in line]
    lines += [
        "dim C = 2",
        "param c[C] : ordered",
        "observed y[i in N] ~ OrderedProbit(s * x[i] + u[g[i]] + v[h[i]], c)",
    ]
    data = TABLE | {"y": np.append(np.nan, np.digitize(DATA["y"][1:], [2, 4]))}
    fit = symem.parse("\n".join(lines)).fit(
        data, init={"p": 1, "q": 1, "s": 1, "c": [-1, 1]}, max_iter=0, identify=False
    )
    (precision,), saved, row = loaded_precisions(fit.to_dict()), fit.to_dict()["latents"], np.eye(17)[[G[0], 12 + H[0]]]
    variance = row.sum(0) @ np.linalg.solve(precision.matrix.toarray(), row.sum(0))
    above = ndtr((X[0] + saved["u"]["mean"][G[0]] + saved["v"]["mean"][H[0]] - fit.params["c"]) / np.sqrt(1 + variance))
    columns = fit.predict(data)
    assert_allclose(columns["y_imputed"][0], above.sum(), rtol=1e-5)
    assert_allclose(columns["y_imputed_sd"][0] ** 2, above @ [1, 3] - above.sum() ** 2, rtol=1e-5)


def test_more_entries_than_draws_are_drawn_with_the_saved_covariance(fit):
    (precision,) = loaded_precisions(fit.to_dict())
    matrix = precision.matrix.toarray()
    draws = precision.deviations(np.arange(5000) % len(matrix), np.zeros((0, 4000)))[: len(matrix)]
    whitened = np.linalg.cholesky(matrix).T @ draws
    assert_allclose(whitened @ whitened.T / 4000, np.eye(len(matrix)), atol=0.1)


def test_a_simulation_keeps_the_flat_latents_at_their_means(fit):
    drawn, saved = fit.simulate(like=TABLE, latents=True), fit.to_dict()["latents"]
    noise = drawn["y"] - saved["a"]["mean"] - saved["b"]["mean"] * X - drawn["u"] - drawn["v"]
    assert np.sqrt(np.mean(noise**2)) == pytest.approx(fit.params["s"], rel=0.25)
    assert len(set(drawn["u"])) == 12


def test_both_kinds_of_compiled_fitter_agree(fit, tmp_path):
    start = dict.fromkeys("pqs", 1.0)
    step = fit.model.fit(TABLE, init=start, max_iter=1, accelerate="none", identify=False)
    for plain, options, expected in ((True, {"init": start, "max_iter": 1}, step), (False, {"starts": 1}, fit)):
        (tmp_path / "fitter.py").write_text(fit.model.compile(plain=plain), encoding="utf-8")
        found = runpy.run_path(str(tmp_path / "fitter.py"))["fit"](TABLE, **options)
        assert found["loglik"] == pytest.approx(expected.loglik, abs=1e-7)


def test_the_self_check_passes(fit):
    assert fit.model.check().passed


@pytest.mark.parametrize(
    ("change", "comparable"), [(("b * x[i] + u[g[i]]", "u[g[i]] * x[i] - b * x[i]"), True), (("b *", "2 * b *"), False)]
)
def test_select_says_when_the_flat_parts_differ(fit, change, comparable):
    models = [fit.model, symem.parse(RESTRICTED.replace(*change))]
    found = symem.select(models, TABLE, init=fit, max_iter=0, identify=False)
    assert any(warning["code"] == "not_comparable" for warning in found.warnings) != comparable


def test_flat_latents_that_the_data_leave_open_are_refused(fit):
    with pytest.raises(symem.FitError, match="do not determine every entry of the flat 'a', 'b'"):
        fit.model.fit(TABLE | {"x": np.full(len(X), 2.0)}, starts=1)


def test_streaming_is_refused_with_the_reason(fit, tmp_path):
    for model, reason in ((fit.model, "'g' and 'h' are crossed"), (symem.parse(CASES["sparse"].model), "share .* 'c'")):
        with pytest.raises(symem.OptionError, match=reason):
            model.fit(str(tmp_path / "data.csv"), stream=True)


def test_too_many_dense_entries_are_refused():
    with pytest.raises(symem.DataError, match="8,001 entries .* limit is 8,000"):
        symem.parse(CASES["sparse"].model).fit({"w": np.eye(3, 8001), "y": np.arange(3.0)})


def test_an_interaction_too_large_to_hold_is_refused():
    model = """dim N, G, H
    input g[N] : G, h[N] : H
    param p, s : positive
    latent v[k in H] ~ Normal(0, p)
    latent u[j in G, k in H] ~ Normal(0, p)
    observed y[i in N] ~ Normal(v[h[i]] + u[g[i], h[i]], s)
    """
    rows = np.arange(1000)
    with pytest.raises(symem.DataError, match="for each of 500 groups, but the limit is 357"):
        symem.parse(model).fit({"g": rows // 2, "h": rows % 500, "y": np.sin(rows)})


def test_many_pruned_weights_are_still_identifiable():
    rng = np.random.default_rng(0)
    x, scales = rng.normal(size=(60, 30)), np.where(np.arange(30) < 3, 1.0, 1e-9)
    model = """dim N, P
    input x[N, P] : real
    param t[P], s : positive
    latent w[j in P] ~ Normal(0, t[j])
    observed y[i in N] ~ Normal(x[i] @ w, s)
    """
    data = {"x": x, "y": x[:, :3].sum(axis=1) + rng.normal(size=60)}
    fit = symem.parse(model).fit(data, init={"t": scales, "s": 1.0}, max_iter=0)
    assert fit.n_params == 31
