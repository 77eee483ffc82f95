"""One log for many rows, and the blocks of rows that must do without."""

import numpy as np
import pytest

from symem.algebra.functions import log
from symem.algebra.nodes import Var, fresh
from symem.backends.native import kernel as kernel_module
from symem.backends.native.stages import native_routine
from symem.lower.steps import Map, Reduce, Routine


def test_weighted_logs_of_any_size_add_up():
    i = fresh("N")
    x, w, mass, logged, terms = (Var(name, "step", ("N",)) for name in ("x", "w", "mass", "logged", "terms"))
    total = Var("total", "step", ())
    steps = (
        Map(mass.at(i), 1 / x.at(i)),
        Map(logged.at(i), log(mass.at(i))),
        Map(terms.at(i), logged.at(i) + 2),
        Reduce(total.at(), (w.at(i), terms.at(i))),
    )
    kernel = native_routine(Routine("sum", (x, w), steps, (total,), frozenset(), ("N",)), {}, None)
    rng = np.random.default_rng(0)
    for rows in (3, 2003):
        for values in (
            rng.uniform(0.2, 1, rows),
            np.exp(rng.uniform(-300, 0, rows)),
            np.exp(rng.uniform(0, 300, rows)),
        ):
            for weights in (np.full(rows, 3.0), np.where(np.arange(rows) % 700 == 1, 0.5, 1.0)):
                (found,) = kernel({"N": rows}, values, weights)
                assert found == pytest.approx(weights @ (2 - np.log(values)), rel=1e-13)
    assert np.isnan(kernel({"N": 99}, np.append(np.ones(97), [-1, -1]), np.ones(99))[0])


def test_a_sum_that_is_not_stored_shares_its_log_too(monkeypatch):
    i = fresh("N")
    names = ("x", "w", "a", "b", "mass", "logged", "rate")
    x, w, a, b, mass, logged, rate = (Var(name, "step", ("N",)) for name in names)
    total, nests, plan = Var("total", "step", ()), [], kernel_module.plan
    steps = (
        Map(a.at(i), 1 / x.at(i)),
        Map(b.at(i), 1 / w.at(i)),
        Map(mass.at(i), a.at(i) + b.at(i)),
        Map(logged.at(i), log(mass.at(i))),
        Map(rate.at(i), 1 / mass.at(i)),
        Reduce(total.at(), (w.at(i), logged.at(i))),
    )
    monkeypatch.setattr(kernel_module, "plan", lambda *given: nests.extend(plan(*given)) or nests)
    kernel = native_routine(Routine("sum", (x, w), steps, (total, rate), frozenset(), ("N",)), {}, None)
    values = np.random.default_rng(0).uniform(0.2, 1, 2003)
    assert nests[-1].logged[1].operation == "add"
    assert kernel({"N": 2003}, values, np.full(2003, 2.0))[0] == pytest.approx(2 * np.log(1 / values + 0.5).sum())
