"""Models composed at random from the language's parts."""

import numpy as np
import pytest

from symem.backends import build_engine
from symem.data import load_dataset
from symem.model import check_model
from symem.runtime.mstep.blocks import Blocks, MStep, as_params
from symem.runtime.passes.runner import Given
from tests.fitting.support import slope_along

ROWS = 120

# For each family: its declarations, where {c} is the component and {j} a suffix; its distribution; and data for it.
FAMILIES = [
    ("param sd{j}{K} : positive", "Normal({linear}, sd{j}{c})", lambda rng: rng.normal(size=ROWS)),
    ("param v{j} : positive", "LogNormal({linear}, sqrt(v{j}))", lambda rng: rng.lognormal(size=ROWS)),
    ("", "Poisson(exp({linear}))", lambda rng: rng.poisson(3, ROWS)),
    ("", "Binomial(6, logistic({linear}))", lambda rng: rng.binomial(6, 0.4, ROWS)),
    ("param r{j}{K} : positive\nprior r{j} ~ Gamma(2, 1)", "Exponential(r{j}{c})", lambda rng: rng.gamma(2, 1, ROWS)),
    ("param k{j}, r{j}{K} : positive", "Gamma(k{j}, r{j}{c})", lambda rng: rng.gamma(2, 1, ROWS)),
    (
        "param p{j}{K} : probability\nprior p{j} ~ Beta(2, 3)",
        "Bernoulli(p{j}{c})",
        lambda rng: rng.integers(0, 2, ROWS),
    ),
    ("param p{j}{K} : probability", "Geometric(p{j}{c})", lambda rng: rng.poisson(2, ROWS)),
    ("dim C{j}\nparam p{j}[K, C{j}] : simplex", "Categorical(p{j}[z[i]])", lambda rng: rng.integers(0, 3, ROWS)),
    ("param m{j}{K} : real\nparam k{j} : positive", "VonMises(m{j}{c}, k{j})", lambda rng: rng.vonmises(1, 2, ROWS)),
    (
        "dim D{j}\nparam m{j}[K, D{j}] : real\nparam S{j}[D{j}, D{j}] : covariance",
        "MultivariateNormal(m{j}[z[i]], S{j})",
        lambda rng: rng.normal(size=(ROWS, 2)),
    ),
]
GATES = [
    "param w[K] : simplex\nlatent z[i in N] ~ Categorical(w)",
    "param w[K] : simplex\nprior w ~ Dirichlet(2)\nlatent z[i in N] ~ Categorical(w)",
    "param g[K], h[K] : real\nfix g[0] = 0\nfix h[0] = 0\nlatent z[i in N] ~ Categorical(softmax(g + h * x[i]))",
    "param w[K], A[K, K] : simplex\nlatent z[i in N] ~ Categorical(w if first(i) else A[z[i-1]])",
]


def random_model(rng):
    lines = ["dim N", f"dim K = {rng.integers(2, 4)}", "input x[N] : real", GATES[rng.integers(len(GATES))]]
    data = {"x": rng.normal(size=ROWS)}
    for j in range(rng.integers(1, 4)):
        declarations, law, draw = FAMILIES[rng.integers(len(FAMILIES))]
        shape, component = ("[K]", "[z[i]]") if j == 0 or rng.random() < 0.5 else ("", "")
        slope_shape, slope_component = ("[K]", "[z[i]]") if rng.random() < 0.5 else ("", "")
        if "{linear}" in law:
            lines.append(f"param a{j}{shape}, b{j}{slope_shape} : real")
        fill = {"j": j, "K": shape, "c": component, "linear": f"a{j}{component} + b{j}{slope_component} * x[i]"}
        values = draw(rng).astype(float)
        axes = f", D{j}" if values.ndim == 2 else ""
        lines += [declarations.format(**fill), f"observed y{j}[i in N{axes}] ~ {law.format(**fill)}"]
        data[f"y{j}"] = np.where(rng.random(values.shape) < rng.choice([0, 0.1]), np.nan, values)
    weights = None if "first" in lines[3] or rng.random() < 0.5 else rng.integers(1, 4, ROWS)
    return "\n".join(lines), data, weights


def q_slope(engine, old, new, seed):
    """Q's derivative at `new`, under the posterior at `old`."""
    blocks = Blocks(engine.outline, engine.layout)
    given = Given("posterior", as_params(blocks.stacked(old)))
    slopes = engine.runner.run("q_gradient", as_params(blocks.stacked(new)), 1, given)[1]
    slopes = blocks.unstacked(dict(zip(engine.outline.estimated, slopes, strict=True)))
    direction = slope_along(lambda _: 0.0, engine.layout, new, seed)[1]
    return sum((slopes[name] * direction[name]).sum() for name in slopes)


def maximised(engine, old):
    """Blocks that share a term need a few rounds to reach their joint maximum."""
    blocks = Blocks(engine.outline, engine.layout)
    given, new = Given("posterior", as_params(blocks.stacked(old))), engine.step(old)[1]
    for _ in range(12):
        with np.errstate(all="ignore"):
            new = MStep(engine.runner, blocks, blocks.stacked(new), 1, given, None).run()
    return new


@pytest.mark.parametrize("seed", range(16))
def test_random_model(seed):
    rng = np.random.default_rng(seed)
    source, data, weights = random_model(rng)
    model = check_model(source)
    dataset = load_dataset(model.schema, data, weights=weights)
    engine, native = (build_engine(model, dataset, backend=backend) for backend in ("numpy", "native"))
    layout = engine.layout
    theta = layout.from_free(layout.to_free(layout.default(1)) + rng.normal(0, 0.3, (1, layout.size)))

    assert abs(q_slope(engine, theta, theta, seed)) > 1e-2, source
    assert abs(q_slope(engine, theta, maximised(engine, theta), seed)) < 1e-4, source

    (ours, mapped), (theirs, native_mapped) = engine.step(theta), native.step(theta)
    np.testing.assert_allclose(theirs, ours, rtol=1e-10, err_msg=source)
    np.testing.assert_allclose(
        layout.flatten(native_mapped), layout.flatten(mapped), rtol=1e-10, atol=1e-10, err_msg=source
    )

    trace = []
    for _ in range(6):
        (objective,), theta = engine.step(theta)
        trace.append(objective)
    assert np.diff(trace).min() > -1e-9, source
