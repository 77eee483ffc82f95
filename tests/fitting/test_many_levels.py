"""Updates with an unknown for each level of a factor, which are solved level by level."""

import numpy as np
import pytest

from symem.runtime.mstep import systems

from .support import engine_for, single

RNG = np.random.default_rng(0)
LEVELS, ROWS = 70, 420
G, H = np.arange(ROWS) % LEVELS, RNG.integers(0, 3, ROWS)
X, W = RNG.normal(size=(2, ROWS))
Y = RNG.normal(size=LEVELS)[G] + X + RNG.normal(size=ROWS)
HEAD = "dim N, G; input g[N] : G; input x[N] : real;"
DUMMIES = np.eye(LEVELS)[G]


def stepped(source, data):
    engine = engine_for(source, data)
    return engine, single(engine.step(engine.layout.default(1))[1])


def test_levels_have_their_own_lines_beside_a_second_factor_and_a_far_covariate():
    engine, found = stepped(
        HEAD + "dim H; input h[N] : H; input w[N] : real; param a[G], c[G], d[H], b : real;"
        "observed y[i in N] ~ Normal(a[g[i]] + c[g[i]] * w[i] + d[h[i]] + b * x[i], 1)",
        {"g": G, "h": H, "x": X + 1e6, "w": W + 1e4, "y": Y},
    )
    design = np.column_stack([DUMMIES, DUMMIES * W[:, None], np.eye(3)[H], X])
    truth = np.linalg.lstsq(design, Y)[0]
    theta = {name: value[None] for name, value in found.items()}
    for _ in range(2):
        theta = engine.step(theta)[1]
    np.testing.assert_allclose([*theta["c"][0], theta["b"][0]], [*truth[LEVELS : 2 * LEVELS], truth[-1]], atol=1e-6)
    assert {"a", "d"} <= {*engine.undetermined(theta)} and "b" not in engine.undetermined(theta)


@pytest.mark.parametrize(
    "source",
    [
        "param a[G], b : real; observed y[i in N] ~ Poisson(exp(a[g[i]] + b * x[i]))",
        "param a[G] : positive; param b : real; observed y[i in N] ~ Poisson(a[g[i]] * exp(b * x[i]))",
        "param a[G] : positive; param b : real; observed y[i in N] ~ Normal(a[g[i]] + b * x[i], 1)",
    ],
)
def test_the_step_is_that_of_the_dense_system(source, monkeypatch):
    data = {"g": G, "x": X, "y": 1 + np.round(np.exp(Y / 2))}
    engine, found = stepped(HEAD + source, data)
    assert all(system._local is not None for name, system in engine._blocks.systems.items() if system.size > 1)
    monkeypatch.setattr(systems, "_FEWEST_BY_LEVEL", 10**9)
    dense = type(engine)(engine.program, engine.data)
    for name, value in single(dense.step(dense.layout.default(1))[1]).items():
        np.testing.assert_allclose(found[name], value, rtol=1e-7)


def test_more_levels_than_a_dense_system_could_have():
    g, x = np.arange(40_000) // 2, RNG.normal(size=40_000)
    y = 2 * x + g + RNG.normal(size=len(g))
    source = HEAD + "param a[G], b : real; observed y[i in N] ~ Normal(a[g[i]] + b * x[i], 1)"
    within_x, within_y = np.diff(x)[::2], np.diff(y)[::2]
    assert stepped(source, {"g": g, "x": x, "y": y})[1]["b"] == pytest.approx(
        within_x @ within_y / (within_x @ within_x)
    )
