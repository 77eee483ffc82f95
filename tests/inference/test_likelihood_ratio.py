"""The bootstrap test fits both models to the same draws, in memory or streamed."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symem
from symem.data import table
from symem.inference import likelihood_ratio
from symem.runtime.engine import over_parts

RNG = np.random.default_rng(0)
X, TIMES, LIMITS = RNG.normal(size=150), RNG.exponential(size=150), RNG.exponential(size=150)
STATUS = "input cut[N] : count\nobserved t[i in N] ~ Exponential({}) censored right if cut[i] == 1"
BOUNDS = "input lo[N], hi[N] : real\nobserved t[i in N] ~ Exponential({}) censored between lo[i] and hi[i]"
LOW = np.minimum(np.floor(TIMES), 2)
CENSORED = {
    STATUS: {"t": np.minimum(TIMES, LIMITS), "cut": 1 * (TIMES > LIMITS)},
    BOUNDS: {"lo": LOW, "hi": np.where(LOW < 2, LOW + 1, np.nan)},
}


@pytest.mark.parametrize("statement", CENSORED, ids=["status", "bounds"])
def test_the_record_of_censoring_is_drawn_for_both_models(statement):
    null = symem.parse("dim N\nparam a : real\n" + statement.format("exp(a)"))
    other = symem.parse("dim N\ninput x[N] : real\nparam a, b : real\n" + statement.format("exp(a + b * x[i])"))
    test = symem.select([null, other], CENSORED[statement] | {"x": X}, bootstrap=79, starts=1).table[1]["lr_test"]
    assert test["p_value"] == pytest.approx(stats.chi2.sf(test["statistic"], 1), abs=0.12)


POOLED = symem.parse("dim N\nparam m : real\nparam s : positive\nobserved y[i in N] ~ Normal(m, s)")
GROUPED = symem.parse("""dim N, G
input g[N] : G
param m : real
param s, tau : positive
latent u[j in G] ~ Normal(m, tau)
observed y[i in N] ~ Normal(u[g[i]], s)""")


@pytest.fixture
def path(tmp_path):
    group = np.repeat(np.arange(15), 10)
    frame = pd.DataFrame({"g": group, "y": np.where(np.arange(150) % 17, X + group % 2 / 2, np.nan), "n": group % 3})
    frame.to_csv(tmp_path / "groups.csv", index=False)
    return tmp_path / "groups.csv"


def test_one_streamed_chunk_gives_the_test_that_memory_does(path):
    whole, streamed = (symem.select([POOLED, GROUPED], path, bootstrap=9, stream=s).table[1] for s in (False, True))
    assert streamed["lr_test"] == pytest.approx(whole["lr_test"] | {"replicates": 9}, abs=1e-5)


def test_models_that_cut_a_weighted_stream_apart_get_the_same_draws(path, monkeypatch):
    def cells(engine):
        data = engine.data
        return list(zip(data.members["N"], data.arrays["y"] * data.seen["y"], strict=True))

    def recorded(engine, options):
        engine = engine()
        seen.append((over_parts(engine, cells), cells(engine)))
        return refit(lambda: engine, options)

    seen, refit = [], likelihood_ratio.refit
    monkeypatch.setattr(table, "BLOCK_ROWS", 47)
    monkeypatch.setattr(likelihood_ratio, "refit", recorded)
    symem.select([POOLED, GROUPED], path, weights="n", bootstrap=1, stream=True)
    (small, small_sample), (large, large_sample) = seen
    rows, frame = sorted(sum(small, [])), pd.read_csv(path)
    assert list(map(len, small)) != list(map(len, large)) and rows == sorted(sum(large, []))
    assert [place for place, _ in rows] == np.repeat(frame.index, frame.n).tolist()
    assert len({value for _, value in rows if value}) == frame.n @ frame.y.notna()
    assert {*small_sample, *large_sample} <= set(rows)


def test_the_order_of_levels_and_columns_changes_no_test():
    def test_with(levels, columns):
        null = symem.parse(f"""dim N, J
dim A = {levels}
param p[A] : simplex
observed x[i in N, j in J] ~ Categorical(p)""")
        bind = {"x": ["one", "two"], "y": columns}
        return symem.select([null, other], frame, bind=bind, bootstrap=19).table[1]["lr_test"]

    other = symem.parse("dim N, D, A\nparam q[D, A] : simplex\nobserved y[i in N, d in D] ~ Categorical(q[d])")
    frame = pd.DataFrame(np.random.default_rng(1).choice(["lo", "mid", "hi"], (80, 2)), columns=["one", "two"])
    counts = frame.apply(pd.Series.value_counts)
    expected = stats.chi2_contingency(counts, lambda_="log-likelihood")
    for test in test_with('["hi", "lo", "mid"]', ["one", "two"]), test_with('["lo", "mid", "hi"]', ["two", "one"]):
        assert test["statistic"] == pytest.approx(expected.statistic)
        assert test["p_value"] == pytest.approx(expected.pvalue, abs=0.25)


def test_weights_that_repeat_groups_in_one_model_and_rows_in_the_other_get_no_test():
    crossed = GROUPED.source.replace("(u[g[i]]", "(u[g[i]] + v[h[i]]")
    crossed += "\ndim H\ninput h[N] : H\nparam top : positive\nlatent v[k in H] ~ Normal(0, top)"
    data = {"y": X, "g": np.arange(150) // 5, "h": np.arange(150) % 7, "n": np.full(150, 2)}
    chosen = symem.select([GROUPED, symem.parse(crossed)], data, weights="n", bootstrap=9, nested=True)
    assert chosen.table[1]["lr_test"] is chosen.table[1]["chi2_test"] is None
    assert {"not_comparable", "no_test"} <= {warning["code"] for warning in chosen.warnings}
