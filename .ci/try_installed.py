"""Use an installed symem, with no extras, as a newcomer would. Run this in an empty folder."""

import json
import subprocess
import sys
from pathlib import Path

import symem

FAITHFUL_LOGLIK = -1034.00175  # mclust 6.0.0


def run(command: str) -> str:
    print(f"$ symem {command}", flush=True)
    program = Path(sys.executable).with_name("symem")
    return subprocess.run([program, *command.split()], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


package = Path(symem.__file__).parent
assert package.is_relative_to(sys.prefix), f"symem was imported from {package}"
assert (package / "py.typed").is_file()

listing = run("new")
for example in (Path(__file__).parents[1] / "examples").glob("*/model.em"):
    assert example.parent.name in listing

run("new three_coins")
assert "M-step" in run("derive three_coins/model.em")
updates = json.loads(run("derive three_coins/model.em --format json"))["updates"]
assert {update["param"] for update in updates if update["method"] == "closed_form"} == {"pi", "p", "q"}

run("new old_faithful")
for backend in ("numpy", "native"):
    fit = json.loads(
        run(f"fit old_faithful/model.em old_faithful/data.csv --bind x=waiting --backend {backend} --json")
    )
    assert abs(fit["loglik"] - FAITHFUL_LOGLIK) < 1e-4, fit["loglik"]

run("compile old_faithful/model.em -o fitter.py")
subprocess.run([sys.executable, "-c", "from fitter import fit"], check=True)
