"""One log for many rows, and the blocks of rows that must do without."""

import numpy as np
import pytest

from symem.algebra.functions import log
from symem.algebra.nodes import Var, fresh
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
