import json

import numpy as np
import pytest
from click.testing import CliRunner
from scipy import special, stats

import symem
from symem.cli import main

MIXTURE = """
model mixture
dim N
dim K = 2
param w[K] : simplex
param mu[K] : real
param sigma[K] : positive
latent z[i in N] ~ Categorical(w)
observed x[i in N] ~ Normal(mu[z[i]], sigma[z[i]])
"""
PLAIN = "model plain\ndim N\nparam m : real\nobserved x[i in N] ~ Normal(m, 1)"
mixture, plain = symem.parse(MIXTURE), symem.parse(PLAIN)
X = np.random.default_rng(0).normal(np.repeat([0, 4], 60))


def test_the_criteria_are_those_of_the_textbook():
    selection = symem.select(mixture, {"x": X}, over={"K": range(1, 4)}, starts=4)
    params, record = selection.best.params, selection.table[1]
    assert selection.to_dict()["best"]["set"] == record["set"] == {"K": 2}
    joint = stats.norm.pdf(X[:, None], params["mu"], params["sigma"]) * params["w"]
    bic, entropy = (
        5 * np.log(120) - 2 * np.log(joint.sum(axis=1)).sum(),
        special.entr(joint.T / joint.sum(axis=1)).sum(),
    )
    expected = [bic, bic + 2 * entropy, entropy, 1 - entropy / (120 * np.log(2))]
    np.testing.assert_allclose([record[key] for key in ("bic", "icl", "entropy", "relative_entropy")], expected)


@pytest.mark.parametrize("weights", [[1, 1, 1, 1], [3, 1, 2, 1]])
def test_as_many_folds_as_units_leaves_one_out(weights):
    x = np.repeat(X[:4], weights)
    selection = symem.select(plain, {"x": X[:4]}, weights=weights, folds=len(x))
    assert selection.table[0]["held_out_loglik"] == pytest.approx(
        stats.norm.logpdf(x, (x.sum() - x) / (len(x) - 1)).sum()
    )
    with pytest.raises(symem.OptionError, match="whole units"):
        symem.select(plain, {"x": X[:4]}, weights=weights, folds=len(x) + 1)


def test_the_bootstrap_test_agrees_with_chi_square_where_that_holds():
    null = symem.parse(PLAIN.replace("m, 1", "m, 1.15").replace("plain", "null"))
    other = symem.parse(PLAIN.replace("m, 1", "m, s") + "\nparam s : positive")
    test = symem.select([null, other], {"x": X[:30]}, bootstrap=99).table[1]["lr_test"]
    assert test["p_value"] == pytest.approx(stats.chi2.sf(test["statistic"], 1), abs=0.1)


def test_models_of_different_columns_are_not_comparable():
    other = symem.parse(PLAIN.replace("x[", "y["))
    assert [w["code"] for w in symem.select([plain, other], {"x": X, "y": X}).warnings] == ["not_comparable"]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mixture.em").write_text(MIXTURE)
    (tmp_path / "plain.em").write_text(PLAIN)
    (tmp_path / "x.csv").write_text("x\n" + "\n".join(map(str, X)))
    (tmp_path / "tied.csv").write_text("x\n" + "1\n5\n" * 10)
    return lambda line: CliRunner().invoke(main, f"select {line}".split(), catch_exceptions=False)


def test_files_and_sizes_are_compared_together(run):
    done = run("plain.em mixture.em x.csv --over K=1..2 --starts 2 --bootstrap 4 --json --save-best best.json")
    fits = json.loads(done.stdout)["fits"]
    assert [(fit["model"], fit["set"]) for fit in fits] == [("plain", {}), ("mixture", {"K": 1}), ("mixture", {"K": 2})]
    assert fits[2]["lr_test"]["p_value"] == 1 / (1 + fits[2]["lr_test"]["replicates"])
    assert symem.load_fit("best.json").bic == fits[2]["bic"]


def test_a_size_that_collapses_does_not_stop_the_rest(run):
    done = run("mixture.em tied.csv --over K=2,1 --init sigma=0.1 --max-iter 50")
    assert done.exit_code == 0 and "no fit" in done.stdout and "best is mixture K=1" in done.stdout
    assert "mixture K=2" in done.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("K=3..1", "smaller number first"),
        ("Q=1..2", "no such dim"),
        ("K=1..2 --set K=2", "both"),
        ("K=1..99999", "limit"),
    ],
)
def test_a_bad_range_is_refused(run, options, words):
    done = run(f"mixture.em x.csv --over {options}")
    assert done.exit_code == 2 and words in done.stderr
