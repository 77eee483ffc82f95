"""Long tables: starts are compared on samples, and equal rows are merged. Neither may change the answer."""

import gc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import symem
from symem.data import load_dataset
from symem.runtime.data.dataset import Dataset
from symem.runtime.data.sampling import Blocks
from symem.runtime.passes.runner import Runner
from symem.runtime.search import subsamples
from symem.runtime.search.options import SearchOptions
from symem.runtime.search.pools import Pools
from tests.fitting.support import engine_for

MIXTURE = symem.parse("""dim N, K
param w[K] : simplex
param mu[K] : real
param sigma[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])""")
CHAIN = symem.parse("""dim T
dim K = 2
param start[K], A[K, K] : simplex
param mu[K] : real
latent z[t in T] ~ Categorical(start if first(t) else A[z[t-1]])
observed x[t in T] ~ Normal(mu[z[t]], 1)""")
GROUPED = symem.parse("""dim N, G
dim K = 2
input g[N] : G
param w[K] : simplex
param mu[K] : real
latent z[j in G] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[g[i]]], 1)""")


@pytest.fixture(autouse=True)
def short_tables_are_sampled(monkeypatch):
    monkeypatch.setattr(subsamples, "_LEAST_WORK", 60_000)


def clusters(means, counts):
    return np.repeat(means, counts) + np.random.default_rng(0).normal(size=sum(counts))


def fitted(x, k, **options):
    return MIXTURE.fit({"x": x}, set={"K": k}, backend="numpy", **options)


def from_truth(x, means, counts):
    return fitted(x, len(means), init={"w": np.divide(counts, sum(counts)), "mu": means, "sigma": 1})


def test_the_whole_table_gets_few_passes_and_the_same_maximum(monkeypatch):
    x, passes, run = clusters([0, 3, 7], [20_000, 12_000, 8000]), [], Runner.run

    def counted(self, name, arrays, count, *rest, **more):
        passes.append(count * (name == "sweep" and self.sizes["N"] == len(x)))
        return run(self, name, arrays, count, *rest, **more)

    monkeypatch.setattr(Runner, "run", counted)
    fit = fitted(x, 3)
    assert sum(passes) < 30 and fit.converged and not fit.warnings and (np.diff(fit.trace) >= 0).all()
    assert fit.loglik == pytest.approx(from_truth(x, [0, 3, 7], [20_000, 12_000, 8000]).loglik, abs=1e-6)
    w, mu, sigma = (fit.params[name][:, None] for name in ("w", "mu", "sigma"))
    assert fit.loglik == pytest.approx(special.logsumexp(np.log(w) + stats.norm.logpdf(x, mu, sigma), axis=0).sum())
    reached = [start for start in fit.starts if abs(start["objective"] - fit.loglik) < 1e-3]
    assert len(reached) > 1 and sum("rows" not in start for start in reached) == 1


@pytest.mark.parametrize(
    "means, counts",
    [
        ([0, 4, 15], [20_000, 13_000, 6]),  # no sample of a tenth is likely to hold two of the last
        ([0, 12, 6], [20_000, 13_000, 25]),
    ],
)
def test_a_rare_component_is_found(means, counts):
    x = clusters(means, counts)
    assert fitted(x, 3).loglik == pytest.approx(from_truth(x, means, counts).loglik, abs=1e-4)


def test_a_few_far_rows_take_a_component_from_two_clusters_that_a_sample_would_part():
    x = clusters([0, 3.5, 300], [20_000, 13_000, 8])
    assert fitted(x, 2).loglik == pytest.approx(from_truth(x, [1, 300], [33_000, 8]).loglik, abs=1e-4)


def test_chains_and_groups_are_sampled_whole():
    rng = np.random.default_rng(0)
    chain = {"x": 3 * (np.cumsum(rng.random(70_000) < 0.1) % 2) + rng.normal(size=70_000)}
    group = rng.integers(0, 9000, 40_000)
    grouped = {"g": group, "x": 2 * (group % 3 == 0) + rng.normal(size=40_000)}
    for model, data in ((CHAIN, chain), (GROUPED, grouped)):
        fit = model.fit(data, backend="numpy")
        assert fit.converged and any("rows" in start for start in fit.starts)
        assert fit.loglik == pytest.approx(model.fit(data, init={"mu": [0, 2]}, backend="numpy").loglik, abs=1e-5)


def test_an_interrupt_on_a_subsample_gives_a_fit_of_the_whole_table():
    def interrupt(progress):
        raise KeyboardInterrupt

    x = clusters([0, 4], [20_000, 20_000])
    fit = fitted(x, 2, progress=interrupt)
    assert [warning["code"] for warning in fit.warnings] == ["interrupted"]
    assert fit.loglik == pytest.approx(fit.unit_logliks({"x": x}).sum())


def test_a_sample_s_sums_are_unbiased():
    rng = np.random.default_rng(0)
    x, weights = np.append(rng.normal(size=4990), np.full(10, 1e3)), rng.integers(1, 9, 5000)
    blocks = Blocks(load_dataset(MIXTURE._stored.schema, {"x": x}, settings={"K": 2}, weights=weights))
    samples = [blocks.sample(500, np.arange(4990, 5000), rng) for _ in range(40)]
    sums = [[s.weights["N"].sum(), s.weights["N"] @ s.arrays["x"] ** 2] for s in samples]
    assert_allclose(10 * np.mean(sums, axis=0), [weights.sum(), weights @ x**2], rtol=3e-3)


def test_equal_rows_are_merged_for_the_search_alone():
    x = np.round(clusters([10, 15], [2000, 1000]), 1)
    x[::7] = np.nan
    weights = np.arange(3000) % 3 + 1
    data = load_dataset(MIXTURE._stored.schema, {"x": x}, settings={"K": 2}, weights=weights)
    assert data.merged.sizes["N"] == len(np.unique(x)) and data.merged.weights["N"].sum() == weights.sum()
    merged, apart = (fitted(each, 2, weights=weights, stderr=True) for each in (x, x + 1e-13 * np.arange(3000)))
    assert [merged.loglik, merged.bic] == pytest.approx([apart.loglik, apart.bic], abs=1e-5)
    assert merged.dims == apart.dims and not merged.warnings
    assert_allclose(merged.stderr["mu"], apart.stderr["mu"], rtol=1e-4)
    assert_allclose(merged.posterior({"x": x})["z"], apart.posterior({"x": x})["z"], atol=1e-4)


def test_a_doubtful_class_is_tried_on_a_rare_component_in_the_tail_of_another():
    counts, means, sds = [3000, 2000, 12], [0, 4, 8], [1, 1, 0.3]
    x = np.random.default_rng(1).normal(np.repeat(means, counts), np.repeat(sds, counts))
    at_truth = np.log(stats.norm.pdf(x[:, None], means, sds) @ counts / len(x)).sum()
    trap = {"w": [0.3, 0.3, 0.4], "mu": [-0.1, 0.1, 4], "sigma": [1, 1, 1]}
    engine = engine_for(MIXTURE.source.replace("dim N, K", "dim N\ndim K = 3"), {"x": x})
    pools = Pools(engine, SearchOptions(init=trap), lambda _: None)
    with np.errstate(all="ignore"):
        pools.explore()
        assert pools.pools[0].runs.value.max() < at_truth
        assert pools.try_ill_fitted()
    assert pools.pools[1].runs.value.max() > at_truth


def test_the_table_is_freed_when_the_fit_ends():
    x = clusters([0, 5], [20_000, 20_001])
    gc.disable()
    try:
        assert any("rows" in start for start in fitted(x, 2).starts)
        assert not [one for one in gc.get_objects() if type(one) is Dataset and one.sizes.get("N") == len(x)]
    finally:
        gc.enable()
