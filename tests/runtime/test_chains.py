import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from symem.runtime.arrays.special import safe_log
from symem.runtime.schema import LOG_ZERO, is_sound
from symem.runtime.solvers.chains import forward_backward, viterbi

pytestmark = pytest.mark.filterwarnings("error")


def firsts(lengths):
    return np.concatenate([np.eye(1, length)[0] for length in lengths])


def by_enumeration(node, pair):
    n_states, rows = node.shape
    paths, t = np.array(list(itertools.product(range(n_states), repeat=rows))), np.arange(rows)
    scores = node[paths, t].sum(1) + pair[paths[:, :-1], paths[:, 1:], t[1:]].sum(1)
    visits, pairs = np.eye(n_states)[paths], np.zeros(pair.shape)
    pairs[..., 1:] = np.einsum("p,ptj,ptk->jkt", softmax(scores), visits[:, :-1], visits[:, 1:])
    return logsumexp(scores), np.einsum("p,ptk->kt", softmax(scores), visits), pairs, scores.max()


def by_recursion(node, pair):
    forward, backward, best = node.copy(), np.zeros(node.shape), node[:, 0]
    for t in range(1, node.shape[1]):
        forward[:, t] += np.logaddexp.reduce(forward[:, t - 1, None] + pair[..., t], axis=0)
        backward[:, -t - 1] = np.logaddexp.reduce(pair[..., -t] + node[:, -t] + backward[:, -t], axis=1)
        best = node[:, t] + (best[:, None] + pair[..., t]).max(0)
    pairs = np.zeros(pair.shape)
    pairs[..., 1:] = softmax(forward[:, None, :-1] + (pair + node + backward)[..., 1:], axis=(0, 1))
    return logsumexp(forward[:, -1]), softmax(forward + backward, axis=0), pairs, best.max()


def check(node, pair, lengths, oracle, tolerance=1e-11):
    first = firsts(lengths)
    chain, path = forward_backward(node, pair, first), viterbi(node, pair, first)
    pairs, weight = chain.whole(), np.linspace(1, 2, len(first))
    assert_allclose(chain.totals(weight), pairs @ weight, rtol=1e-12, atol=1e-200)
    node, pair = np.broadcast_to(node, chain.states.shape), np.broadcast_to(pair, pairs.shape)
    for index, (stop, length) in itertools.product(
        np.ndindex(path.shape[:-1]), zip(np.cumsum(lengths), lengths, strict=True)
    ):
        at, t = (*index, ..., slice(stop - length, stop)), np.arange(length)
        evidence, states, expected_pairs, best = oracle(node[at], pair[at])
        assert_allclose(chain.evidence[at].sum(), evidence, rtol=1e-12, atol=1e-12)
        assert_allclose(chain.states[at], states, rtol=0, atol=tolerance)
        assert_allclose(pairs[at], expected_pairs, rtol=0, atol=tolerance)
        assert_allclose(node[at][path[at], t].sum() + pair[at][path[at][:-1], path[at][1:], t[1:]].sum(), best)
    return chain


@pytest.mark.parametrize("lengths", [[1], [7], [1, 1, 1], [3, 1, 6, 1, 1, 5, 2, 7]])
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("spread", [1, 60, 900])
def test_matches_enumeration(lengths, varying, spread):
    rng = np.random.default_rng(0)
    node = spread * rng.normal(size=(2, 1, sum(lengths), 3)).mT
    pair = spread * rng.normal(size=(2, 3, 3, sum(lengths) if varying else 1))
    if varying:
        pair[..., firsts(lengths) == 1] = np.nan
    check(node, pair, lengths, by_enumeration)


@pytest.mark.parametrize(
    ("n_states", "lengths"), [(1, [30]), (2, [700]), (4, [333, 1, 200]), (20, [2000, 1111]), (45, [40, 3, 17])]
)
@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize("spread", [1, 300])
def test_matches_the_plain_recursions(n_states, lengths, varying, spread):
    rng = np.random.default_rng(1)
    if spread > 1:
        lengths = [min(length, 300) for length in lengths]
    pair = spread * rng.normal(size=(n_states, n_states, sum(lengths) if varying else 1))
    check(spread * rng.normal(size=(n_states, sum(lengths))), pair, lengths, by_recursion, 1e-9)


def test_a_state_that_underflows_from_both_sides_still_wins():
    node = np.zeros((2, 2, 2100))
    node[:, 0] = -1
    node[0, 1, [20, 1980]] = -800
    chain = check(node, safe_log(np.eye(2))[..., None], [2000, 100], by_recursion)
    assert_allclose(chain.states[0, 1], 1)


@pytest.mark.parametrize("outlier", [0, 12, 300])
def test_left_to_right_chain(outlier):
    x = np.repeat([0.0, 3, 6], 60) + np.random.default_rng(2).normal(size=180)
    x[10], x[170] = outlier, -outlier
    node = -((x - np.array([[0], [3], [6]])) ** 2) / 2
    node[1:, 0] = LOG_ZERO
    pair = safe_log([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    chain = check(node, pair[..., None], [180], by_recursion, 1e-10)
    assert chain.states[2, 1] == 0
    assert not chain.totals(np.ones(180))[pair == LOG_ZERO].any()


@pytest.mark.parametrize("impossible", [([0, 1], [25, 25]), ([0, 1], [22, 28])])
def test_an_impossible_sequence_leaves_the_others_exact(impossible):
    node, pair = np.random.default_rng(3).normal(size=(2, 90)), safe_log(np.eye(2))[..., None]
    expected = forward_backward(node, pair, firsts([20, 40, 30]))
    node[impossible] = LOG_ZERO
    chain, others = forward_backward(node, pair, firsts([20, 40, 30])), np.r_[:20, 60:90]
    assert not is_sound(chain.evidence[20:60].sum())
    assert np.isfinite(chain.states).all() and np.isfinite(chain.whole()).all()
    assert_allclose(chain.evidence[others], expected.evidence[others])
    assert_allclose(chain.states[:, others], expected.states[:, others])


def test_nan_spoils_only_its_slice():
    rng = np.random.default_rng(4)
    node, pair, first = rng.normal(size=(3, 2, 50)), rng.normal(size=(3, 2, 2, 1)), firsts([50])
    node[0, 1, 7] = pair[1, 0, 0] = np.nan
    chain = forward_backward(node, pair, first)
    assert np.isnan(chain.evidence[:2].sum(-1)).all()
    assert_allclose(chain.states[2], forward_backward(node[2], pair[2], first).states)
    assert_array_equal(viterbi(node, pair, first)[2], viterbi(node[2], pair[2], first))
