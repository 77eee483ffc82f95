"""Cliques, gaps in parents, counts, computed indices and lags, against sums that list every case."""

from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import symem
from symem.backends import build_engine
from symem.data import load_dataset
from symem.model import check_model

N = np.arange(3000)[:, None]


def loglik_at(text, data, params, **options):
    return symem.parse(text).fit(data, init=params, max_iter=0, starts=1, identify=False, **options).loglik


def blanked(rng, values, share=0.3):
    return np.where(rng.random(np.shape(values)) < share, np.nan, values)


def completions(row):
    return product(*([0, 1] if np.isnan(cell) else [int(cell)] for cell in row))


def chance(p, x):
    return p if x else 1 - p


NETWORK = """
dim N
dim B = 2
param pa, pb[B], pc[B], pd[B, B], pe[B] : probability
observed a[i in N] ~ Bernoulli(pa)
observed b[i in N] ~ Bernoulli(pb[a[i]])
observed c[i in N] ~ Bernoulli(pc[a[i]])
observed d[i in N] ~ Bernoulli(pd[b[i], c[i]])
observed e[i in N] ~ Bernoulli(pe[d[i]])
"""
TABLES = {"pa": 0.4, "pb": [0.2, 0.7], "pc": [0.6, 0.3], "pd": [[0.1, 0.5], [0.6, 0.9]], "pe": [0.25, 0.8]}


def network_joint(a, b, c, d, e, t=TABLES):
    return np.prod(
        [
            chance(*pair)
            for pair in zip((t["pa"], t["pb"][a], t["pc"][a], t["pd"][b][c], t["pe"][d]), (a, b, c, d, e), strict=True)
        ]
    )


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_network_with_a_loop_and_gaps_has_the_textbook_step(backend):
    rng = np.random.default_rng(0)
    table = blanked(rng, rng.integers(0, 2, (40, 5)))
    weighted = [[(case, network_joint(*case)) for case in completions(row)] for row in table]
    counts = np.zeros((2,) * 5)
    for cases in weighted:
        for case, joint in cases:
            counts[case] += joint / sum(p for _, p in cases)
    data = dict(zip("abcde", table.T, strict=True))
    fit = symem.parse(NETWORK).fit(
        data, init=TABLES, max_iter=1, starts=1, identify=False, backend=backend, accelerate="none"
    )
    assert fit.trace[0] == pytest.approx(sum(np.log(sum(p for _, p in cases)) for cases in weighted), rel=1e-12)
    family = counts.sum(axis=(0, 4))
    np.testing.assert_allclose(fit.params["pd"], family[..., 1] / family.sum(axis=-1), rtol=1e-10)


def test_a_parent_is_imputed_from_its_children_too():
    rng = np.random.default_rng(1)
    table = blanked(rng, rng.integers(0, 2, (60, 5)))
    data = dict(zip("abcde", table.T, strict=True))
    fit = symem.parse(NETWORK).fit(data, init=TABLES, max_iter=0, starts=1, identify=False)
    cases = [np.array([(case[1], network_joint(*case)) for case in completions(row)]) for row in table]
    np.testing.assert_allclose(fit.predict(data)["b_imputed"], [c[:, 0] @ c[:, 1] / c[:, 1].sum() for c in cases])


def test_a_second_order_chain_with_gaps_and_short_sequences():
    text = """
    dim T by s
    dim K = 2
    param w[K], A[K, K, K] : simplex
    observed x[t in T] ~ Categorical(w if first(t, 2) else A[x[t-2], x[t-1]])
    """
    rng = np.random.default_rng(2)
    params = {"w": [0.3, 0.7], "A": rng.dirichlet([2, 2], (2, 2))}
    sequences = [blanked(rng, rng.integers(0, 2, length)) for length in (1, 7, 2, 9, 3)]

    def joint(x):
        return np.prod([params["w"][x[t]] if t < 2 else params["A"][x[t - 2], x[t - 1], x[t]] for t in range(len(x))])

    data = {"x": np.concatenate(sequences), "s": np.repeat(np.arange(5), list(map(len, sequences)))}
    expected = sum(np.log(sum(map(joint, completions(one)))) for one in sequences)
    assert loglik_at(text, data, params) == pytest.approx(expected, rel=1e-12)


LAGGED = """
dim T by s
dim K = 2
param w[K], A[K, K] : simplex
param mu[K], phi : real
latent z[t in T] ~ Categorical(w if first(t) else A[z[t-1]])
observed y[t in T] ~ Normal(mu[z[t]] + (0 if first(t, 3) else phi * (y[t-2] - mu[z[t-3]])), 1)
"""


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_lags_of_states_and_observations_give_the_likelihood_and_the_best_path(backend):
    rng = np.random.default_rng(3)
    params = {"w": [0.3, 0.7], "A": np.array([[0.8, 0.2], [0.4, 0.6]]), "mu": np.array([-1, 1.0]), "phi": 0.5}
    sequences = [rng.normal(0, 1.5, length) for length in (2, 8, 1, 5)]

    def log_joint(y, z):
        means = params["mu"][list(z)]
        means = means + [0 if t < 3 else 0.5 * (y[t - 2] - means[t - 3]) for t in range(len(y))]
        return np.log(params["w"][z[0]] * params["A"][z[:-1], z[1:]].prod()) + stats.norm.logpdf(y, means).sum()

    paths = [{z: log_joint(y, np.array(z)) for z in product((0, 1), repeat=len(y))} for y in sequences]
    data = {"y": np.concatenate(sequences), "s": np.repeat(np.arange(4), list(map(len, sequences)))}
    fit = symem.parse(LAGGED).fit(data, init=params, max_iter=0, starts=1, identify=False, backend=backend)
    assert fit.loglik == pytest.approx(sum(logsumexp(list(one.values())) for one in paths), rel=1e-12)
    assert list(map(int, fit.predict(data)["z"])) == [k for one in paths for k in max(one, key=one.get)]


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ("Poisson(m)", stats.poisson(150)),
        ("Geometric(1 / (1 + m / 5))", stats.geom(1 / 31, loc=-1)),
        ("NegativeBinomial(m, 4)", stats.nbinom(4, 4 / 154)),
    ],
)
def test_a_count_is_summed_until_the_rest_is_negligible(prior, law):
    text = f"""
    dim N, J
    param m : positive
    param p : probability
    latent n[i in N] ~ {prior}
    observed y[i in N, j in J] ~ Binomial(n[i], p)
    """
    y = np.array([[0, 0], [40, 52], [3, np.nan], [np.nan, np.nan], [90, 70]])
    joint = law.logpmf(N) + np.nansum(stats.binom.logpmf(y, N[..., None], 0.3), axis=-1)
    fit = symem.parse(text).fit({"y": y}, init={"m": 150, "p": 0.3}, max_iter=0, starts=1, identify=False)
    assert fit.loglik == pytest.approx(logsumexp(joint, axis=0).sum(), abs=5e-10)
    posterior, found = np.exp(joint - logsumexp(joint, axis=0)), fit.predict({"y": y})
    mean = (N * posterior).sum(axis=0)
    np.testing.assert_allclose(found["n_mean"], mean, rtol=1e-7)
    np.testing.assert_allclose(found["n_sd"], np.sqrt(((N - mean) ** 2 * posterior).sum(axis=0)), rtol=1e-6)


def test_a_class_whose_counts_are_all_far_out_is_not_missed():
    text = """
    dim N
    dim K = 2
    param w[K] : simplex
    param m[K], s[K] : positive
    latent z[i in N] ~ Categorical(w)
    latent n[i in N] ~ Poisson(m[z[i]])
    observed y[i in N] ~ Normal(n[i], s[z[i]])
    """
    y, params = np.array([3.0, 600.0]), {"w": [0.5, 0.5], "m": [2, 600], "s": [200, 1]}
    joint = [stats.poisson.logpmf(N, m) + stats.norm.logpdf(y, N, s) for m, s in ((2, 200), (600, 1))]
    assert loglik_at(text, {"y": y}, params) == pytest.approx(logsumexp(joint, axis=(0, 1), b=0.5).sum(), abs=1e-9)


def test_the_count_of_a_group_with_weights():
    text = """
    dim N, Site
    input site[N] : Site
    param m : positive
    param p : probability
    latent n[s in Site] ~ Poisson(m)
    observed y[i in N] ~ Binomial(n[site[i]], p)
    """
    data = {"site": np.array([0, 1, 1, 0, 2]), "y": np.array([4, 30, 22, 0, 0]), "copies": np.array([2, 1, 1, 2, 3])}
    rows = stats.binom.logpmf(data["y"], N, 0.4)
    sites = [logsumexp(stats.poisson.logpmf(N[:, 0], 20) + rows[:, data["site"] == s].sum(axis=1)) for s in range(3)]
    assert loglik_at(text, data, {"m": 20, "p": 0.4}, weights="copies") == pytest.approx(
        np.dot(sites, [2, 1, 3]), abs=1e-9
    )


SHIFTED = """
dim N
dim J = 5
dim Start = 4
dim W = 2
param w[Start] : simplex
param bump[W], level : real
latent start[i in N] ~ Categorical(w)
let k[i in N, j in J] = j - start[i]
observed y[i in N, j in J] ~ Normal(bump[k[i, j]] if 0 <= k[i, j] and k[i, j] < 2 else level, 1)
"""


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_computed_index(backend):
    y = np.random.default_rng(4).normal(size=(12, 5))
    params = {"w": [0.1, 0.2, 0.3, 0.4], "bump": [2.0, -1.0], "level": 0.3}
    means = np.array([np.roll([2, -1, 0.3, 0.3, 0.3], start) for start in range(4)])
    joint = np.log(params["w"]) + stats.norm.logpdf(y[:, None], means).sum(axis=-1)
    r = np.exp(joint - logsumexp(joint, axis=1, keepdims=True))
    fit = symem.parse(SHIFTED).fit(
        {"y": y}, init=params, max_iter=1, starts=1, identify=False, backend=backend, accelerate="none"
    )
    assert fit.trace[0] == pytest.approx(logsumexp(joint, axis=1).sum(), rel=1e-12)
    np.testing.assert_allclose(fit.params["bump"], [(r * y[:, k : k + 4]).sum() / 12 for k in range(2)])


def test_a_setting_that_takes_an_index_off_its_axis_is_refused():
    with pytest.raises(symem.SymemError, match="index of 'bump' must stay on its axis 'W'"):
        symem.parse(SHIFTED).fit({"y": np.ones((3, 5))}, set={"W": 1})


def test_the_limit_is_on_the_largest_clique():
    names = [f"z{j}" for j in range(21)]
    head = "dim N\nparam q : probability\nparam b : real\n" + "".join(
        f"latent {z}[i in N] ~ Bernoulli(q)\n" for z in names
    )
    with pytest.raises(symem.SymemError, match="more than 1,048,576 joint states"):
        symem.parse(head + f"observed y[i in N] ~ Normal(b * ({' + '.join(z + '[i]' for z in names)}), 1)").derive()
    pairs = "".join(f"observed y{j}[i in N] ~ Normal(b * (z{j}[i] - z{j + 1}[i]), 1)\n" for j in range(20))
    y = np.random.default_rng(5).normal(size=20)
    forward = np.array([0.7, 0.3])
    for value in y:
        forward = forward @ stats.norm.pdf(value, [[0, -2], [2, 0]]) * [0.7, 0.3]
    data = {f"y{j}": [value] for j, value in enumerate(y)}
    assert loglik_at(head + pairs, data, {"q": 0.3, "b": 2}) == pytest.approx(np.log(forward.sum()), rel=1e-12)


def test_a_guess_at_an_impossible_branch_leaves_a_hurdle_s_start_finite():
    text = """
    dim N
    param p : probability
    param b : real
    latent some[i in N] ~ Bernoulli(p)
    observed y[i in N] ~ Delta(0) if not some[i] else Poisson(exp(b)) truncated below 1
    """
    model = check_model(text)
    engine = build_engine(model, load_dataset(model.schema, {"y": [0] * 30 + [1, 2, 3]}), backend="numpy")
    rate = np.exp(engine.from_seeds(engine.layout.default(1), {"some": np.full((1, 2, 33), 0.5)})["b"][0])
    assert rate / -np.expm1(-rate) == pytest.approx(2)  # the mean of the counts that passed the hurdle


THINNED = """
dim N
param m : positive
param p : probability
latent n[i in N] ~ Poisson(m)
observed y[i in N] ~ Binomial(n[i], p)
"""


def test_a_thinned_count_has_one_parameter_however_far_its_sum_runs():
    y = np.random.default_rng(6).poisson(25, 30)
    fit = symem.parse(THINNED).fit({"y": y}, starts=1)
    assert fit.loglik == pytest.approx(stats.poisson.logpmf(y, y.mean()).sum(), abs=1e-6)
    assert fit.n_params == 1


def test_the_plain_script_finds_its_own_number_of_terms():
    script, y = {}, np.array([70, 95])
    exec(symem.parse(THINNED).compile(plain=True), script)
    assert script["loglik"]({"y": y}, {"m": 200, "p": 0.4}) == pytest.approx(stats.poisson.logpmf(y, 80).sum())


def test_check_sums_over_counts_and_gaps_in_parents():
    assert symem.parse(THINNED + "observed v[i in N] ~ Normal(y[i], 1)").check(gaps=True).passed


def test_an_index_that_adds_latents_with_fewer_states_than_its_axis():
    text = """
    dim N
    dim Dose = 3
    param m[Dose] : real
    latent a[i in N] ~ Bernoulli(0.5)
    latent b[i in N] ~ Bernoulli(0.5)
    observed y[i in N] ~ Normal(m[a[i] + b[i]], 1)
    """
    y, m = np.array([-1.0, 0.5, 2, 3]), np.array([0.0, 1, 2])
    joint = [0.25, 0.5, 0.25] * stats.norm.pdf(y[:, None], m)
    share = joint / joint.sum(axis=1, keepdims=True)
    fit = symem.parse(text).fit({"y": y}, init={"m": m}, max_iter=1, tol=0, accelerate="none", identify=False)
    np.testing.assert_allclose(fit.params["m"], y @ share / share.sum(axis=0))
