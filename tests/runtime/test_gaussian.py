import numpy as np
import pytest
from numpy.testing import assert_allclose

from symem.runtime.solvers.gaussian import gaussian_chain, gaussian_posterior, invert_covariance

pytestmark = pytest.mark.filterwarnings("error")


def positive_definite(rng, lead, size):
    factor = rng.normal(size=(*lead, size, size + 3))
    return factor @ factor.mT


@pytest.mark.parametrize("size", [1, 2, 3, 12])
@pytest.mark.parametrize("lead", [(), (2, 3), (300,)])
def test_inverse_in_any_units(size, lead):
    matrix = positive_definite(np.random.default_rng(0), lead, size)
    units = np.logspace(-9, 8, size)
    inverse, logdet = invert_covariance(matrix * np.outer(units, units))
    assert_allclose(inverse * np.outer(units, units), np.linalg.inv(matrix), atol=1e-11)
    assert_allclose(logdet, np.linalg.slogdet(matrix)[1] + 2 * np.log(units).sum(), atol=1e-11)


@pytest.mark.parametrize("size", [1, 2, 5])
@pytest.mark.parametrize("bad", [0.0, -1.0, np.nan])
def test_a_bad_matrix_spoils_only_its_slice(size, bad):
    matrix = positive_definite(np.random.default_rng(1), (3,), size)
    matrix[1, -1, -1] = bad
    inverse, logdet = invert_covariance(matrix)
    assert np.isnan(inverse[1]).all() and np.isnan(logdet[1])
    assert_allclose(inverse[::2], np.linalg.inv(matrix[::2]))


@pytest.mark.parametrize("size", [1, 2, 4])
@pytest.mark.parametrize("units", [1, 70])
def test_posterior_matches_dense_algebra(size, units):
    rng = np.random.default_rng(2)
    precision, shift = positive_definite(rng, (2, 1, units), size), rng.normal(size=(3, size, 70))
    mean, covariance, log_volume = gaussian_posterior(np.moveaxis(precision, -3, -1), shift)
    assert_allclose(mean.mT, np.linalg.solve(precision, shift.mT[..., None])[..., 0])
    assert_allclose(np.moveaxis(covariance, -1, -3), np.linalg.inv(precision))
    assert_allclose(log_volume, -np.linalg.slogdet(precision / (2 * np.pi))[1] / 2)


def random_chain(rng, size, rows, starts):
    links = positive_definite(rng, (rows,), 2 * size)
    links[starts, :size] = links[starts, :, :size] = 0
    precision = links[:, size:, size:] + np.roll(links[:, :size, :size], -1, axis=0)
    return np.moveaxis(precision, 0, -1), np.moveaxis(links[:, :size, size:], 0, -1)


@pytest.mark.parametrize("size", [1, 2, 3])
@pytest.mark.parametrize(("rows", "starts"), [(1, [0]), (2, [0]), (3, [0]), (16, [0]), (23, [0, 1, 2, 9, 22])])
def test_chain_matches_dense_algebra(size, rows, starts):
    rng = np.random.default_rng(3)
    precision, coupling = random_chain(rng, size, rows, starts)
    shift = rng.normal(size=(2, size, rows))
    mean, covariance, cross, log_volume = gaussian_chain(precision, coupling, shift)

    dense, t = np.zeros((rows, size, rows, size)), np.arange(rows)
    dense[t, :, t] = precision.transpose(2, 0, 1)
    dense[t[:-1], :, t[1:]] = coupling[..., 1:].transpose(2, 0, 1)
    dense[t[1:], :, t[:-1]] = coupling[..., 1:].transpose(2, 1, 0)
    flat = dense.reshape(rows * size, -1)
    inverse = np.linalg.inv(flat).reshape(dense.shape)
    assert_allclose(mean, np.einsum("tasb,nbs->nat", inverse, shift), atol=1e-12)
    assert_allclose(covariance[1], inverse[t, :, t].transpose(1, 2, 0), atol=1e-12)
    assert_allclose(cross[1, ..., 1:], inverse[t[:-1], :, t[1:]].transpose(1, 2, 0), atol=1e-12)
    assert not cross[..., starts].any()
    for start, stop in zip(starts, [*starts[1:], rows], strict=True):
        block = flat[start * size : stop * size, start * size : stop * size]
        assert_allclose(log_volume[:, start:stop].sum(-1), -np.linalg.slogdet(block / (2 * np.pi))[1] / 2)


def test_an_improper_chain_spoils_only_its_slice():
    precision, coupling = random_chain(np.random.default_rng(4), 2, 9, [0])
    shift = np.ones((2, 9))
    mean, *_, log_volume = gaussian_chain(precision, np.stack([coupling, 50 * coupling]), shift)
    assert np.isnan(mean[1]).all() and np.isnan(log_volume[1].sum())
    assert_allclose(mean[0], gaussian_chain(precision, coupling, shift)[0])
