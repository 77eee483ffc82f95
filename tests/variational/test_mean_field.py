"""Variational EM by conjugacy, against coordinate ascent written by hand and against the exact evidence."""

import itertools
from functools import cache

import numpy as np
import pytest
from scipy import stats
from scipy.special import betaln, gammaln, logsumexp, softmax

import symem
from tests.variational import by_hand
from tests.variational.models import CASES, GRAPH, NODES, TEXT, TOPICS

pytestmark = pytest.mark.filterwarnings("ignore::symem.SymemWarning")
ONE_STEP = {"max_iter": 1, "tol": 0, "accelerate": "none", "threads": 1}


@cache
def model(name):
    return symem.parse(CASES[name].source)


@cache
def fitted(name):
    return model(name).fit(CASES[name].data, starts=2, threads=1)


def at_truth(name, data=None, **options):
    return model(name).fit(data or CASES[name].data, init=CASES[name].params, **({"max_iter": 0} | options))


def module_of(source):
    namespace = {"__name__": __name__}
    exec(source, namespace)
    return namespace


@pytest.mark.parametrize(
    "name", ["lda", "lda_summed_out", "blocks", "gamma_poisson", "normal_factors", "bayesian_mixture", "switching"]
)
def test_the_bound_and_a_step_are_the_textbooks(name):
    params = {key: np.array(value) for key, value in CASES[name].params.items()}
    bound, updated = getattr(by_hand, name.removesuffix("_summed_out"))(**CASES[name].data, **params)
    fit = at_truth(name, **ONE_STEP)
    assert fit.objective == "elbo"
    assert fit.trace[0] == pytest.approx(bound, abs=1e-6)
    for key, value in updated.items():
        np.testing.assert_allclose(fit.params[key], value, rtol=1e-4, err_msg=key)


def test_a_block_models_bound_lies_just_below_the_sum_over_all_labellings():
    data, (w, p) = CASES["blocks"].data, CASES["blocks"].params.values()
    z = np.array(list(itertools.product([0, 1], repeat=14)))
    joint = stats.bernoulli.logpmf(data["tie"], p[z[:, data["a"]], z[:, data["b"]]]).sum(axis=1) + np.log(w)[z].sum(1)
    assert joint.max() <= at_truth("blocks").loglik <= logsumexp(joint)


def test_ldas_bound_lies_below_the_sum_over_all_assignments():
    word, z = TEXT["word"][:10], np.array(list(itertools.product([0, 1], repeat=10)))
    prior = betaln(0.5 + z.sum(axis=1), 10.5 - z.sum(axis=1)) - betaln(0.5, 0.5)
    evidence = logsumexp(prior + np.log(TOPICS)[z, word].sum(axis=1))
    assert evidence - 1.5 < at_truth("lda", {"doc": np.zeros(10, int), "word": word}).loglik < evidence


def test_a_weight_repeats_a_word_and_not_its_document():
    cells, counts = np.unique(np.stack([TEXT["doc"], TEXT["word"]]), axis=1, return_counts=True)
    counted = at_truth("lda", {"doc": cells[0], "word": cells[1]}, weights=counts, **ONE_STEP)
    np.testing.assert_allclose(counted.trace, at_truth("lda", **ONE_STEP).trace, rtol=1e-9)


def test_a_multinomial_over_words_adds_only_its_coefficient():
    counts = np.eye(10)[TEXT["doc"]].T @ np.eye(5)[TEXT["word"]]
    source = """dim D, Word
    dim K = 2
    param topic[K, Word] : simplex
    latent theta[d in D, K] ~ Dirichlet(0.5)
    observed y[d in D, Word] ~ Multinomial(theta[d] @ topic)"""
    coefficient = (gammaln(21) - gammaln(counts + 1).sum(axis=1)).sum()
    fit = symem.parse(source).fit({"y": counts}, init={"topic": TOPICS}, max_iter=0)
    assert fit.loglik == pytest.approx(by_hand.lda(**TEXT, alpha=0.5, topic=TOPICS)[0] + coefficient)


def test_an_admixture_has_the_bound_of_its_unwritten_classes():
    case = CASES["grade_of_membership"]
    source = case.source.split("latent z")[0] + "observed y[i in N, j in J] ~ "
    summed = symem.parse(source + "Bernoulli(sum(g[i, k] * p[k, j] for k in K))")
    steps = summed.fit(case.data, init=case.params, **ONE_STEP).trace
    np.testing.assert_allclose(steps, at_truth("grade_of_membership", **ONE_STEP).trace, rtol=1e-8)


def test_a_parameter_for_each_node_ends_at_a_stationary_point():
    source = NODES + "param d[Node] : positive; latent z[v in Node] ~ Categorical([0.5, 0.5]);"
    source += "observed tie[n in N] ~ Poisson(d[a[n]] * d[b[n]] * (3 if z[a[n]] == z[b[n]] else 1))"
    fit = symem.parse(source.replace(";", "\n")).fit(GRAPH, starts=1)
    (a, b, tie), d, r = GRAPH.values(), fit.params["d"], fit.posterior(GRAPH)["z"]
    excess = tie - d[a] * d[b] * (1 + 2 * (r[a] * r[b]).sum(axis=1))
    np.testing.assert_allclose(np.bincount(np.r_[a, b], np.tile(excess, 2)), 0, atol=2e-3)


def test_the_back_ends_agree():
    numpy, native = (at_truth("blocks", backend=backend, **ONE_STEP) for backend in ("numpy", "native"))
    np.testing.assert_allclose(native.trace, numpy.trace, rtol=1e-9)


@pytest.mark.parametrize("name", ["lda_with_no_parameter", "mixed_membership", "relevance"])
def test_check_passes(name):
    report = model(name).check()
    assert report.passed, str(report)
    assert "the bound lies below the log-likelihood" in str(report)


def test_communities_of_equal_degree_are_found():
    rng, (a, b), block = np.random.default_rng(0), np.triu_indices(60, 1), np.arange(60) % 3
    data = {"a": a, "b": b, "tie": 1 * (rng.random(len(a)) < np.where(block[a] == block[b], 0.6, 0.1))}
    found = model("blocks").fit(data, set={"K": 3}, starts=1).posterior(data)["z"].argmax(axis=1)
    assert len(set(found)) == len(set(zip(found, block, strict=True))) == 3


def test_a_spike_and_slab_regression_finds_the_inputs_that_matter():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(30, 4))
    data = {"x": x, "y": x @ [2, 0, 0, -1.5] + rng.normal(size=30)}
    source = """dim N, P
    input x[N, P] : real
    param s, t : positive
    latent on[j in P] ~ Bernoulli(0.5)
    latent w[j in P] ~ Normal(0, t if on[j] else 0.05)
    observed y[i in N] ~ Normal(x[i] @ w, s)
    """
    on = symem.parse(source).fit(data, starts=8, threads=1).to_dict()["latents"]["on"]["probability"]
    assert min(on[0][1], on[3][1]) > 0.99


def test_a_costly_climb_stops_once_little_is_left(monkeypatch):
    monkeypatch.setattr("symem.runtime.search.effort._COSTLY_SWEEP", 0)
    rough = model("lda").fit(TEXT, threads=1)
    monkeypatch.undo()
    assert rough.converged
    assert len(rough.to_dict()["starts"]) == 8
    assert 0 <= fitted("lda").loglik - rough.loglik + 1e-6 < 11e-3


def test_a_saved_fit_keeps_its_q(tmp_path):
    fit, data = fitted("bayesian_mixture"), CASES["bayesian_mixture"].data
    fit.save(tmp_path / "fit.json")
    again = symem.load_fit(tmp_path / "fit.json")
    np.testing.assert_allclose(again.posterior(data)["mu"].mean, fit.posterior(data)["mu"].mean)
    assert again.unit_logliks(data).sum() == pytest.approx(fit.loglik)
    assert sorted(again.posterior(data)["mu"].mean.round()) == [-2, 2]


def test_a_blank_word_of_a_known_document_has_its_saved_shares():
    shares = fitted("lda").posterior(TEXT)["theta"].mean[3]
    np.testing.assert_allclose(fitted("lda").posterior({"doc": [3], "word": [np.nan]})["z"][0], shares, atol=1e-6)


def test_a_new_document_is_read_with_the_saved_topics():
    fit, words = fitted("lda_with_no_parameter"), np.array([0, 0, 1, 4, 0])
    topic = fit.posterior(TEXT)["topic"].mean
    gamma = np.ones(2)
    for _ in range(200):
        gamma = 0.5 + softmax(by_hand.mean_logs(gamma) + np.log(topic.T[words]), axis=1).sum(axis=0)
    columns = fit.predict({"doc": np.full(5, 10), "word": words}, latent="theta")
    assert columns["theta_0_mean"][-1] == pytest.approx(gamma[0] / gamma.sum(), abs=1e-6)


def test_a_tie_between_known_nodes_is_predicted_from_their_blocks():
    fit = fitted("blocks")
    r, columns = fit.posterior(GRAPH)["z"], fit.predict({"a": [0, 0], "b": [2, 1], "tie": [np.nan] * 2}, by_row=True)
    np.testing.assert_allclose(columns["tie_imputed"], r[0] @ fit.params["p"] @ r[[2, 1]].T, atol=1e-6)


def test_a_blank_count_has_the_variance_of_its_gamma_factors_too():
    y, profile = CASES["gamma_poisson"].data["y"].astype(float), np.array(CASES["gamma_poisson"].params["profile"])
    y[0, 0] = np.nan
    columns = at_truth("gamma_poisson", {"y": y}).predict({"y": y})
    mean, sd = (np.array([columns[f"u_{k}_{key}"][0] for k in range(3)]) for key in ("mean", "sd"))
    assert columns["y_0_imputed_sd"][0] ** 2 == pytest.approx(mean @ profile[:, 0] + sd**2 @ profile[:, 0] ** 2)


def test_standard_errors_are_from_the_curvature_of_the_bound_with_q_refitted():
    fit = model("bayesian_mixture").fit(CASES["bayesian_mixture"].data, init=fitted("bayesian_mixture"), stderr=True)
    spread, y = fit.params["spread"], CASES["bayesian_mixture"].data["y"]
    low, top, high = (by_hand.bayesian_mixture(y, spread + step)[0] for step in (-1e-3, 0, 1e-3))
    assert fit.stderr["spread"] == pytest.approx(((2 * top - low - high) / 1e-6) ** -0.5, rel=1e-3)
    assert "stderr_of_bound" in {warning["code"] for warning in fit.warnings}


def test_simulated_ties_have_the_models_density():
    fit, (a, b) = at_truth("blocks"), np.triu_indices(200, 1)
    assert np.mean(fit.simulate(like={"a": a, "b": b}, seed=0)["tie"].astype(float)) == pytest.approx(0.4, abs=0.03)


def test_a_bound_is_called_one_wherever_it_is_shown():
    fit = fitted("lda")
    assert "lower bound" in repr(fit)
    assert "lower bound on the log-likelihood" in str(fit)
    assert "approximate" in str(fit)
    assert "loglik_bound" in fit.predict(TEXT, latent="theta")
    assert "lower bound on the log-likelihood" in fit.report(TEXT)
    assert "Variational EM" in model("lda").derive().render(proof=True)


def test_select_says_when_it_ranks_a_bound_against_a_likelihood():
    unigram = symem.parse(
        "model words\ndim N\ndim Word = 5\nparam p[Word] : simplex\nobserved word[n in N] ~ Categorical(p)"
    )
    text = str(symem.select([model("lda"), unigram], TEXT, starts=1))
    assert "its criteria are approximate. They count against it beside an exact fit" in text


@pytest.mark.parametrize("name", ["lda", "blocks"])
def test_the_plain_script_ends_at_the_fit(name):
    result = module_of(model(name).compile(plain=True))["fit"](CASES[name].data, fitted(name).params)
    assert result["loglik"] == pytest.approx(fitted(name).loglik, abs=1e-5)
    assert np.diff(result["trace"]).min() > -1e-9


def test_the_standalone_module_ends_at_the_fit():
    result = module_of(model("blocks").compile())["fit"](CASES["blocks"].data, starts=2)
    assert (result["objective"], result["loglik"]) == ("elbo", pytest.approx(fitted("blocks").loglik))
