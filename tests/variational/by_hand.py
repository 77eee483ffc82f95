"""Coordinate ascent for the classic variational models, written from their textbook updates with nothing of symem.

Each function converges q at the given parameters from a guess, and gives the bound and the next M-step's result.
"""

import numpy as np
from scipy import stats
from scipy.special import digamma, entr, gammaln, logsumexp, softmax, xlogy

SWEEPS = 400


def mean_logs(gamma):
    return digamma(gamma) - digamma(gamma.sum(axis=-1, keepdims=True))


def dirichlet_divergence(gamma, alpha):
    """KL(Dirichlet(gamma) ‖ Dirichlet(alpha)), summed over the rows of gamma."""
    gamma, size = np.atleast_2d(gamma), gamma.shape[-1]
    prior = gammaln(size * alpha) - size * gammaln(alpha) + (alpha - 1) * mean_logs(gamma).sum(axis=1)
    return -(prior.sum() + sum(stats.dirichlet.entropy(row) for row in gamma))


def gamma_divergence(a, b, shape, rate):
    prior = shape * np.log(rate) - gammaln(shape) + (shape - 1) * (digamma(a) - np.log(b)) - rate * a / b
    return -(prior + stats.gamma.entropy(a, scale=1 / b)).sum()


def lda(doc, word, alpha, topic):
    gamma = np.ones((doc.max() + 1, len(topic)))
    for _ in range(SWEEPS):
        r = softmax(mean_logs(gamma)[doc] + np.log(topic.T[word]), axis=1)
        gamma = alpha + np.eye(len(gamma))[doc].T @ r
    bound = (r * (mean_logs(gamma)[doc] + np.log(topic.T[word])) + entr(r)).sum() - dirichlet_divergence(gamma, alpha)
    counts = r.T @ np.eye(topic.shape[1])[word]
    return bound, {"topic": counts / counts.sum(axis=1, keepdims=True)}


def blocks(a, b, tie, w, p):
    r = np.eye(2)[np.arange(b.max() + 1) % 2]
    logs = stats.bernoulli.logpmf(tie[:, None, None], p)
    for v in list(range(len(r))) * 30:
        pulls = np.einsum("nkl,nl->k", logs[a == v], r[b[a == v]]) + np.einsum("nlk,nl->k", logs[b == v], r[a[b == v]])
        r[v] = softmax(np.log(w) + pulls)
    pairs = r[a, :, None] * r[b, None, :]
    bound = (pairs * logs).sum() + (xlogy(r, w) + entr(r)).sum()
    return bound, {"w": r.mean(axis=0), "p": np.tensordot(tie, pairs, 1) / pairs.sum(axis=0)}


def gamma_poisson(y, shape, rate, profile):
    a = np.ones((len(y), len(profile)))
    for _ in range(5 * SWEEPS):
        logs = (digamma(a) - np.log(rate + 1))[:, :, None] + np.log(profile)
        split = y[:, None] * softmax(logs, axis=1)
        a = shape + split.sum(axis=2)
    bound = (y * logsumexp(logs, axis=1) - gammaln(y + 1)).sum() - a.sum() / (rate + 1)
    counts = split.sum(axis=0)
    return bound - gamma_divergence(a, rate + 1, shape, rate), {"profile": counts / counts.sum(axis=1, keepdims=True)}


def normal_factors(row, column, y, m, s, tau):
    table = (y - m).reshape(row.max() + 1, column.max() + 1)
    v, v_cov = np.linalg.svd(table)[2][:2].T, np.zeros((2, 2))

    def update(table, other, other_cov, prior):
        cov = np.linalg.inv((other.T @ other + len(other) * other_cov) / s**2 + np.eye(2) / prior**2)
        return table @ other @ cov / s**2, cov

    def divergence(mean, cov, prior):
        each = np.trace(cov) / prior**2 - 2 - np.log(np.linalg.det(cov / prior**2))
        return (len(mean) * each + (mean**2).sum() / prior**2) / 2

    for _ in range(5 * SWEEPS):
        u, u_cov = update(table, v, v_cov, 1)
        v, v_cov = update(table.T, u, u_cov, tau)
    second = np.trace((u.T @ u + len(u) * u_cov) @ (v.T @ v + len(v) * v_cov))
    squares = (table**2).sum() - 2 * (table * (u @ v.T)).sum() + second
    bound = -squares / (2 * s**2) - y.size * np.log(2 * np.pi * s**2) / 2
    bound -= divergence(u, u_cov, 1) + divergence(v, v_cov, tau)
    return bound, {"m": y.mean() - (u @ v.T).mean(), "tau": np.sqrt((v**2).mean() + np.trace(v_cov) / 2)}


def bayesian_mixture(y, spread):
    r, t = np.eye(2)[1 * (y > 0)], np.ones(2)
    for _ in range(SWEEPS):
        count = r.sum(axis=0)
        variance = 1 / (t * count + 1 / spread**2)
        mean = variance * t * (y @ r)
        squares = (y[:, None] - mean) ** 2 + variance
        a, b = 2 + count / 2, 1 + (r * squares).sum(axis=0) / 2
        t = a / b
        logs = mean_logs(1 + count) + (digamma(a) - np.log(2 * np.pi * b) - t * squares) / 2
        r = softmax(logs, axis=1)
    of_means = ((mean**2 + variance) / spread**2 - 1 - np.log(variance / spread**2)).sum() / 2
    bound = logsumexp(logs, axis=1).sum() - dirichlet_divergence(1 + count, 1) - gamma_divergence(a, b, 2, 1) - of_means
    return bound, {"spread": np.sqrt((mean**2 + variance).mean())}


def switching(y, A, step, noise):  # noqa: N803
    """The level's factor is one dense normal, and the regime's comes from the forward and backward sums."""
    size = len(y)
    differences = (np.eye(size) - np.eye(size, k=-1)) / np.r_[1, np.full(size - 1, step)][:, None]
    prior, r = differences.T @ differences, np.eye(2)[np.arange(size) // 10 % 2]
    for _ in range(60):
        cov = np.linalg.inv(prior + np.diag(r @ noise**-2))
        mean = cov @ (y * (r @ noise**-2))
        squares = (y - mean) ** 2 + np.diag(cov)
        emitted = np.exp(-squares[:, None] / (2 * noise**2)) / (noise * np.sqrt(2 * np.pi))
        ahead, behind = [emitted[0] / 2], [np.ones(2)]
        for t in range(1, size):
            ahead.append(ahead[-1] @ A * emitted[t])
            behind.append(A @ (emitted[-t] * behind[-1]))
        r = np.array(ahead) * behind[::-1] / ahead[-1].sum()
    divergence = (np.trace(prior @ cov) + mean @ prior @ mean - size - np.linalg.slogdet(prior @ cov)[1]) / 2
    return np.log(ahead[-1].sum()) - divergence, {"noise": np.sqrt(squares @ r / r.sum(axis=0))}
