import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

from symem.cli import main

COINS = """
dim N
param pi, p, q : probability
latent z[i in N] ~ Bernoulli(pi)
observed y[i in N] ~ Bernoulli(p if z[i] == 1 else q)
"""
SHARES = """
dim N, Kind
param share[Kind] : simplex
observed kind[i in N] ~ Categorical(share)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "coins.em").write_text(COINS)
    (tmp_path / "coins.csv").write_text("y\n" + "\n".join("1101001011"))
    return tmp_path


def symem(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


@pytest.mark.parametrize(
    ("start", "end"), [((0.4, 0.6, 0.7), (0.4064, 0.5368, 0.6432)), ((0.5, 0.5, 0.5), (0.5, 0.6, 0.6))]
)
def test_the_three_coins(start, end):
    done = symem("fit coins.em coins.csv --json --init pi={} --init p={} --init q={}".format(*start))
    assert list(json.loads(done.stdout)["params"].values()) == pytest.approx(end, abs=1e-4)


def test_a_saved_result_is_a_start_that_an_option_can_change(folder):
    assert "starts reached this value" in symem("fit coins.em coins.csv -o fit.json").stdout
    saved = json.loads((folder / "fit.json").read_text())
    again = json.loads(symem("fit coins.em coins.csv --init fit.json --init q=.25 --max-iter 0 --json").stdout)
    assert again["params"] == saved["params"] | {"q": 0.25}


def test_levels_are_shown_as_they_are_written(folder):
    (folder / "shares.em").write_text(SHARES)
    (folder / "kinds.csv").write_text("kind\n[/bold]\n:smile:\n\x1b[2J\n[/bold]\n")
    lines = [line.split() for line in symem("fit shares.em kinds.csv").stdout.splitlines()]
    assert lines[-3:] == [["\\x1b[2J", "0.250000"], [":smile:", "0.250000"], ["[/bold]", "0.500000"]]


def test_warnings_go_to_standard_error():
    done = symem("fit coins.em coins.csv --max-iter 0 --json")
    assert done.exit_code == 0 and not json.loads(done.stdout)["converged"]
    assert done.stderr.startswith("warning: ") and "not_converged" in done.stderr


def test_derive_and_compile_write_files(folder):
    assert symem("derive coins.em --format json -o steps.json").exit_code == 0
    assert {u["param"] for u in json.loads((folder / "steps.json").read_text())["updates"]} == {"pi", "p", "q"}
    assert symem("compile coins.em -o fitter.py").exit_code == 0
    assert "def fit(" in (folder / "fitter.py").read_text()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("fit absent.em coins.csv", "absent.em"),
        ("fit coins.em absent.csv", "absent.csv"),
        ("fit coins.em coins.csv --init p=1.5", "p is 1.5"),
        ("fit coins.em coins.csv --init p=[1,", "--init p"),
        ("fit coins.em coins.csv --init absent.json", "absent.json"),
        ("fit coins.em coins.csv --init pi=1 --init p=1 --init q=1", "starting values"),
        ("fit coins.em coins.csv --set K", "NAME=VALUE"),
        ("fit coins.em coins.csv --starts many", "--starts"),
        ("fit coins.em coins.csv -o nowhere/fit.json", "folder does not exist"),
        ("fit coins.em coins.csv -o coins.csv", "overwrite"),
        ("derive coins.em --format json --standalone", "standalone"),
        ("derive coins.em --fix r=1", "'r'"),
    ],
)
def test_a_refusal_names_its_cause(line, words):
    done = symem(line)
    assert (done.exit_code, done.stdout) == (2, "")
    assert done.stderr.startswith("error: ") and words in done.stderr


def test_a_closed_pipe_is_not_an_error_to_report():
    command = [sys.executable, "-m", "symem", "derive", "coins.em"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
