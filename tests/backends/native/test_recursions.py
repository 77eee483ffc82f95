import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symem.backends.native import recursions
from symem.backends.native.recursions import native_forward_backward, native_gaussian_chain
from symem.runtime.arrays.special import safe_log
from symem.runtime.schema import LOG_ZERO, is_sound
from symem.runtime.solvers.chains import forward_backward
from symem.runtime.solvers.gaussian import gaussian_chain

pytestmark = pytest.mark.filterwarnings("error")


def assert_same_chain(node, pair, first):
    native, plain = native_forward_backward(node, pair, first), forward_backward(node, pair, first)
    assert_allclose(native.evidence, plain.evidence, rtol=1e-12, atol=1e-12)
    assert_allclose(native.states, plain.states, rtol=0, atol=1e-12)
    assert_allclose(native.whole(), plain.whole(), rtol=0, atol=1e-12)
    assert_allclose(native.totals(1 + first), plain.totals(1 + first), rtol=1e-12, atol=1e-12)
    return native


@pytest.mark.parametrize("n_states", [1, 2, 3, 4, 11])
@pytest.mark.parametrize("varying", [False, True])
def test_forward_backward_agrees_with_numpy(n_states, varying):
    rng = np.random.default_rng(0)
    for rows, spread, restarts in [(1, 1, 0), (7, 1, 1), (256, 3, 0), (601, 40, 0.1), (99, 900, 0.1)]:
        node = spread * rng.normal(size=(2, 1, rows, n_states)).mT
        pair = spread * rng.normal(size=(3, n_states, n_states, rows if varying else 1))
        assert_same_chain(node, pair, np.append(1.0, rng.random(rows - 1) < restarts))


def test_a_long_sequence_gathers_no_rounding():
    rng = np.random.default_rng(1)
    assert_same_chain(3 * rng.normal(size=(4, 200_003)), rng.normal(size=(4, 4, 1)), np.eye(1, 200_003)[0])


@pytest.mark.parametrize("n_states", [70, 130])
def test_many_states(n_states):
    rng = np.random.default_rng(2)
    assert_same_chain(rng.normal(size=(n_states, 5)), rng.normal(size=(n_states, n_states, 1)), np.eye(1, 5)[0])


def test_lost_states_impossible_sequences_and_nan():
    node = np.zeros((3, 2, 2000))
    node[:, 0] = -1
    node[0, 1, [20, 1980]] = -800
    node[1, [0, 1], [5, 9]] = LOG_ZERO
    node[2, 1, 0] = np.nan
    chain = native_forward_backward(node, safe_log(np.eye(2))[..., None], np.eye(1, 2000)[0])
    assert_array_equal(is_sound(chain.evidence.sum(-1)), [True, False, False])
    assert_allclose(chain.evidence[0].sum(), -1600)
    assert_allclose(chain.states[0, 1], 1)
    assert np.isfinite(chain.states[1]).all()


@pytest.mark.parametrize("size", [1, 2, 3, 6])
@pytest.mark.parametrize(("rows", "starts"), [(1, [0]), (2, [0]), (150, [0, 1, 40, 149])])
def test_gaussian_chain_agrees_with_numpy(size, rows, starts):
    rng = np.random.default_rng(3)
    factor = rng.normal(size=(size, size))
    precision = (factor @ factor.T + 4 * np.eye(size))[..., None]
    coupling = rng.uniform(-2, 2, (2, 1, size, size, rows)) / size
    coupling[..., starts] = 0
    shift = rng.normal(size=(3, rows, size)).mT[..., ::-1]
    *moments, log_volume = native_gaussian_chain(precision, coupling, shift)
    *expected, expected_volume = gaussian_chain(precision, coupling, shift)
    for moment, truth in zip(moments, expected, strict=True):
        assert_allclose(moment, truth, rtol=0, atol=1e-12)
    assert_allclose(*(np.add.reduceat(volume, starts, -1) for volume in (log_volume, expected_volume)), atol=1e-12)


def test_an_improper_gaussian_chain_spoils_only_its_slice():
    precision, shift = np.ones((1, 1, 9)), np.ones((1, 9))
    coupling = np.multiply.outer([0.9, 0.3], 1 - np.eye(1, 9))[:, None]
    mean, *_, log_volume = native_gaussian_chain(precision, coupling, shift)
    assert np.isnan(mean[0]).all() and np.isnan(log_volume[0].sum())
    assert_allclose(mean[1], gaussian_chain(precision, coupling[1], shift)[0])


@pytest.mark.parametrize(("stay", "spread", "pieces"), [(2, 1, 4), (40, 0.01, 1)])
def test_a_chain_is_cut_into_pieces_only_if_it_forgets(stay, spread, pieces, monkeypatch):
    monkeypatch.setattr(recursions, "_PIECE_ROWS", 500)
    monkeypatch.setattr(recursions, "_MARGIN", 400)
    counts, smooth = [], recursions._in_pieces
    monkeypatch.setattr(
        recursions, "_in_pieces", lambda edges, *rest: counts.append(len(edges) - 1) or smooth(edges, *rest)
    )
    rng, first = np.random.default_rng(4), np.isin(np.arange(2000), [0, 1000, 1490])
    for rows in (1, 2000):
        pair = stay * np.eye(3)[..., None] + rng.normal(size=(2, 3, 3, rows)) / 4
        assert_same_chain(spread * rng.normal(size=(3, 2000)), pair, first)
        assert counts[-1] == pieces
