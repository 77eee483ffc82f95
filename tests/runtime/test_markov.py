"""The exponential and the stationary distribution, against scipy and closed forms."""

import numpy as np
import pytest
from scipy import linalg, stats

from symem.runtime.arrays import markov

RNG = np.random.default_rng(0)


def generator(rates):
    return rates - np.diag(rates.sum(axis=1))


@pytest.mark.parametrize("scale", [1e-6, 1, 20])
def test_the_exponential_and_its_slopes_are_scipys(scale):
    matrices = scale * np.stack([RNG.normal(size=(3, 3)), generator(RNG.random((3, 3)))])[[0, 1, 0]]
    values, slopes = markov.exponential(matrices), markov.exponential_slopes(matrices)
    for matrix, value, slope in zip(matrices, values, slopes, strict=True):
        direction = RNG.normal(size=(3, 3))
        right, change = linalg.expm_frechet(matrix, direction)
        np.testing.assert_allclose(value, right, atol=1e-11 * np.abs(right).max())
        np.testing.assert_allclose(np.tensordot(slope, direction), change, atol=1e-11 * np.abs(change).max())


@pytest.mark.parametrize("longest", [3, 500])
@pytest.mark.parametrize("name", ["exponential", "exponential_slopes"])
def test_times_that_share_a_generator_give_the_same(name, longest):
    rates, times = np.stack([generator(RNG.random((3, 3))) for _ in range(2)]), np.array([0, 1e-3, 1, longest])
    right = getattr(markov, name)(rates[:, None] * times[:, None, None])
    np.testing.assert_allclose(markov.after_times([rates, times], name)[0], np.moveaxis(right, 1, -1), rtol=1e-11)


def test_repeated_eigenvalues_give_poisson_chances_and_exact_zeros():
    chances = markov.exponential(generator(0.01 * np.eye(12, k=1)))
    np.testing.assert_allclose(chances[0, :-1], stats.poisson.pmf(np.arange(11), 0.01), rtol=1e-12)
    assert not np.tril(chances, -1).any()


def test_after_any_long_time_a_chain_is_stationary():
    rates = generator(RNG.random((4, 4)))
    np.testing.assert_allclose(markov.exponential(1e25 * rates), np.tile(markov.stationary(rates), (4, 1)), rtol=1e-12)
    np.testing.assert_allclose(markov.stationary(rates) @ rates, 0, atol=1e-15)


@pytest.mark.parametrize(
    ("matrix", "shares"),
    [
        ([[1, 1e-30], [3e-30, 1]], [0.75, 0.25]),
        ([[0, 1], [1, 0]], [0.5, 0.5]),
        ([[0.5, 0.5, 0], [0, 0.2, 0.8], [0, 0.4, 0.6]], [0, 1 / 3, 2 / 3]),
        ([[1, 0, 0], [0.5, 0.5, 0], [0, 0.5, 0.5]], [1, 0, 0]),
        ([[1, 0, 0], [0.3, 0.4, 0.3], [0, 0, 1]], [np.nan] * 3),
    ],
)
def test_sticky_periodic_and_transient_states(matrix, shares):
    np.testing.assert_allclose(markov.stationary(np.array(matrix)), shares, rtol=1e-14)
