import numpy as np
import pytest

import symem
from symem.runtime.arrays.deviations import Deviations


@pytest.mark.parametrize(("origin", "apart"), [(0, 1), (1.7e9, 1), (0, 1e7)])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("least_weight", [0, -1])
def test_sums_keep_their_digits_wherever_the_data_lie(origin, apart, masked, least_weight):
    rng = np.random.default_rng(0)
    means, z = origin + apart * rng.normal(size=(3, 6)), rng.integers(0, 3, 2000)
    x, means = means[z].T + rng.normal(size=(6, 2000)), means + rng.normal(size=(2, 3, 6))
    seen = 1.0 * (rng.random(x.shape) > 0.05) if masked else None
    whole = (x - means[..., None]) * (seen if masked else 1)
    factor = rng.uniform(least_weight, 2, (2, 3, 6))
    weight = (z == np.arange(3)[:, None]) * rng.uniform(least_weight, 2, (2, 3, 2000))
    held = Deviations(x, means, seen)
    expected = (factor[..., None] * whole**2).sum(axis=-2)
    np.testing.assert_allclose(held.squares_over_columns(factor), expected, rtol=1e-11, atol=1e-11)
    for power in (1, 2):
        expected = (weight[:, :, None] * whole**power).sum(axis=-1)
        np.testing.assert_allclose(held.over_rows(weight, power), expected, rtol=1e-11, atol=1e-10)


@pytest.mark.parametrize(("dims", "at"), [("[K, D]", "[z[i], d]"), ("[D]", "[d]"), ("[K]", "[z[i]]"), ("", "")])
@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_wide_mixture_agrees_with_the_kernel_that_multiplies_nothing_out(dims, at, missing):
    model = symem.parse(f"""dim N, D
        dim K = 3
        param w[K] : simplex
        param mu[K, D] : real
        param s{dims} : positive
        latent z[i in N] ~ Categorical(w)
        observed x[i in N, d in D] ~ Normal(mu[z[i], d], s{at})""")
    rng = np.random.default_rng(1)
    means = rng.normal(size=(3, 8))
    x = means[rng.integers(0, 3, 1500)] + rng.normal(size=(1500, 8))
    x[rng.random(x.shape) < missing] = np.nan
    options = {"init": {"mu": means + 0.3}, "starts": 1, "max_iter": 5, "tol": 0, "accelerate": "none"}
    ours, kernel = (model.fit({"x": x}, backend=backend, **options) for backend in ("numpy", "native"))
    np.testing.assert_allclose(ours.trace, kernel.trace, rtol=1e-12)
    for name, value in ours.params.items():
        np.testing.assert_allclose(value, kernel.params[name], rtol=1e-10)
