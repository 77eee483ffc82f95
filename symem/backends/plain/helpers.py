# mypy: allow-untyped-defs, allow-untyped-calls
"""The few functions that a plain script may need beside its equations. It takes the text of those that it calls."""

import numpy as np
from scipy.integrate import tanhsinh
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.special import betainc, erfcx, gammainc, gammaincc, gammaln, ive, log_ndtr, polygamma, roots_hermitenorm

LOG_ZERO = -1e100  # log 0, kept finite so that 0 * log 0 = 0
NODES = 41  # of Gauss-Hermite quadrature, along each axis of a latent


def read(source, name, shape, low=-np.inf, high=np.inf, kind=float):
    a = np.asarray(source[name], dtype=float)
    if a.shape != shape or not np.all(np.isfinite(a) & (low <= a) & (a <= high) & (a.astype(kind) == a)):
        raise ValueError(f"{name} needs shape {shape}, and a finite {kind.__name__} in [{low}, {high}] in each cell")
    return a.astype(kind)


def is_seen(data, name, whole=False):
    """1 where a cell is filled, and 0 where it is NaN."""
    seen = ~np.isnan(np.asarray(data[name], dtype=float))
    if whole and np.any(seen.any(axis=-1) != seen.all(axis=-1)):
        raise ValueError(f"each vector of {name} must be wholly given or wholly missing")
    return 1.0 * seen


def filled(data, name, spare):
    """The data with a valid value in each missing cell: the least of its column, or else the spare one."""
    a = np.asarray(data[name], dtype=float)
    return {name: np.where(np.isnan(a), np.nan_to_num(np.fmin.reduce(a), nan=spare), a)}


def guess(shape, centre, spread=0.1):
    """A start for an array of q. Its entries differ, since components that start alike would stay so."""
    return centre + spread * np.random.default_rng(shape).uniform(-1, 1, shape)


def open_ends(data, name):
    """The data with NaN for each infinite bound."""
    a = np.asarray(data[name], dtype=float)
    return {name: np.where(np.isinf(a), np.nan, a)}


def or_unknown(data, name, shape):
    return data if name in data else {**data, name: np.full(shape, np.nan)}


def per_group(data, name, factor, count):
    """The data with one value for each group, from one for each row."""
    a = np.asarray(data[name], dtype=float)
    groups = read(data, factor, (len(a),), 0, count - 1, int)
    result = np.full((count, *a.shape[1:]), np.nan)
    np.fmax.at(result, groups, a)
    if len(set(groups)) < count or not np.all((result[groups] == a) | np.isnan(a)):
        raise ValueError(f"{name} must have just one value for each of the {count} levels of {factor}")
    return {name: result}


def padded(data, name, lengths):
    """The data with each row's list made as long as the longest, by repeating its last item."""
    if min(lengths) < 1 or [len(row) for row in data[name]] != list(lengths):
        raise ValueError(f"each row of {name} needs a list that is not empty, and as long as the others on its dim")
    width = int(max(lengths))
    return {name: [[*row, *[row[-1]] * (width - len(row))] for row in data[name]]}


def is_first(lists):
    """1 where an item has not come earlier in its row."""
    return np.array([[item not in row[:j] for j, item in enumerate(row)] for row in lists.tolist()], dtype=int)


def side_by_side(*columns):
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def log_det(matrix):  # of each of a stack; not finite unless it is positive definite
    sd = np.sqrt(np.diagonal(matrix, axis1=-2, axis2=-1))
    return np.log(np.linalg.eigvalsh(np.nan_to_num(matrix / sd[..., None] / sd[..., None, :])) * sd**2).sum(axis=-1)


def exponential(matrix):
    """expm. Where no entry off the diagonal is negative, only rounding could make one of the result so."""
    is_positive = np.all((matrix >= 0) | np.eye(matrix.shape[-1], dtype=bool), axis=(-2, -1), keepdims=True)
    return np.maximum(expm(np.nan_to_num(matrix)), np.where(is_positive, 0, -np.inf))


def stationary(matrix):
    """δ with δA = δ, or δQ = 0 for a generator."""
    rates = with_diagonal(matrix)
    system = rates / np.abs(rates).max(axis=(-2, -1), keepdims=True) + 1
    return np.maximum(np.linalg.inv(system).sum(axis=-2), 0)


def log_normal_between(a, b):
    """log(Φ(b) − Φ(a)), from the lower tail, which keeps its digits."""
    low, high = log_ndtr(np.where(a + b > 0, -b, a)), log_ndtr(np.where(a + b > 0, -a, b))
    return np.maximum(high + np.log(-np.expm1(low - high)), LOG_ZERO)


def log_rising(order, a, d):
    """Derivative number `order` of log Γ(a + d) − log Γ(a), by a."""
    return polygamma(order - 1, a + d) - polygamma(order - 1, a) if order else gammaln(a + d) - gammaln(a)


def log_growth(a, d):
    return np.log(a + d).clip(LOG_ZERO) - np.log(a).clip(LOG_ZERO)


def log_gamma_mass(order, a, low, high):
    """log P(low < X < high) for X ~ Gamma(a, 1), or a derivative of it by a."""
    if order:
        above, below = (log_gamma_mass(order - 1, a * (1 + h), low, high) for h in (1e-4, -1e-4))
        return (above - below) / (2e-4 * a)
    upper, lower = gammaincc(a, low) - gammaincc(a, high), gammainc(a, high) - gammainc(a, low)
    return np.log(np.where(low > a, upper, lower)).clip(LOG_ZERO)


def log_beta_mass(by_a, by_b, a, b, low, high):
    """log P(low < X / (1 − X) < high) for X ~ Beta(a, b), or a derivative of it by a and b."""
    if by_a:
        above, below = (log_beta_mass(by_a - 1, by_b, a * (1 + h), b, low, high) for h in (1e-4, -1e-4))
        return (above - below) / (2e-4 * a)
    if by_b:
        return log_beta_mass(by_b, 0, b, a, np.divide(1, high), np.divide(1, low))
    upper = betainc(b, a, 1 / (1 + low)) - betainc(b, a, 1 / (1 + high))
    lower = betainc(a, b, 1 / (1 + np.divide(1, high))) - betainc(a, b, 1 / (1 + np.divide(1, low)))
    return np.log(np.where(low > a / b, upper, lower)).clip(LOG_ZERO)


def softplus(x):
    return np.logaddexp(0, x)


def log_bessel_i(order, x):
    return np.log(ive(order, x)) + np.abs(x)


def falling_root(a, b, c):
    """The root at which aθ² + bθ + c goes from + to −."""
    root = np.sqrt(b**2 - 4 * a * c)
    return np.where(b < 0, 2 * c / (root - b), -(b + root) / (2 * a))


def normal_excess(a):
    """E[z − a | z > a] for a standard normal z."""
    return np.sqrt(2 / np.pi) / erfcx(a / np.sqrt(2)) - a


def normal_tail_variance(a):
    """Var[z | z > a] for a standard normal z."""
    return 1 - normal_excess(a) * (normal_excess(a) + a)


def exponential_head_mean(rate):
    """E[x | x < 1] for an exponential x with this rate."""
    return np.where(np.abs(rate) < 1e-4, 1 / 2 - rate / 12, 1 / rate - 1 / np.expm1(rate))


def normal_mean_between(a, b):
    """E[z | a < z < b] for a standard normal z."""
    at_a, at_b = (np.exp(-(x**2) / 2 - log_normal_between(a, b)) / np.sqrt(2 * np.pi) for x in (a, b))
    return at_a - at_b


def normal_variance_between(a, b):
    """Var[z | a < z < b] for a standard normal z."""
    at_a, at_b = (np.exp(-(x**2) / 2 - log_normal_between(a, b)) / np.sqrt(2 * np.pi) for x in (a, b))
    return 1 + a * at_a - b * at_b - (at_a - at_b) ** 2


def ranked(n, *values):
    """The value at position n, once they are sorted."""
    n, *values = np.broadcast_arrays(np.clip(n, 0, len(values) - 1), *values)
    return np.take_along_axis(np.sort(values, axis=0), n[None].astype(int), axis=0)[0]


def log_integral(log_density, start, end, arguments):
    """The log of a density's integral from start to end."""
    return np.maximum(tanhsinh(log_density, start, end, args=arguments, log=True).integral.real, LOG_ZERO)


def log_sum(log_mass, start, end, arguments):
    """The log of the sum of the masses of the counts from start to end."""
    start, end, *arguments = np.broadcast_arrays(start, end, *arguments)
    total, steps = np.full(start.shape, LOG_ZERO), np.arange(256).reshape(-1, *[1] * start.ndim)
    for done in range(0, 10**6, len(steps)):
        terms = np.where(start + done + steps <= end, log_mass(start + done + steps, *arguments), LOG_ZERO)
        total = np.logaddexp(total, np.logaddexp.reduce(terms))
        if not np.any((terms[-1] > total - 40) & (terms[-1] > LOG_ZERO)):
            break
    return total


def log_survival(rule, first, log_density, start, end, arguments):
    """A tail by `rule`, with any mass that the whole density lacks of 1."""
    lacking = -np.expm1(rule(log_density, first, end, arguments))
    return np.logaddexp(rule(log_density, start, end, arguments), np.log(np.where(lacking > 1e-7, lacking, 0)))


def slope_of(rule, n, log_density, start, end, arguments):
    """The derivative of a `rule` by the density's argument at position n, by central differences."""
    step = 1e-5 * np.where(arguments[n] == 0, 1, np.abs(arguments[n]))
    ahead, behind = ((*arguments[:n], arguments[n] + move, *arguments[n + 1 :]) for move in (step, -step))
    return (rule(log_density, start, end, ahead) - rule(log_density, start, end, behind)) / (2 * step)


def sum_by(groups, values, shape):
    """The sum of the rows of `values` that lie in each group."""
    sums = np.zeros(shape)
    np.add.at(sums, groups, values)
    return sums


def neighbours(sequence, time):
    """The rows in order; and for each, whether it begins or ends its sequence, and the rows before and after it."""
    time = np.asarray(time)
    try:
        time = time if time.dtype.kind in "iuM" else time.astype(float)
    except (TypeError, ValueError):
        time = time.astype("datetime64[us]")
    if np.isnan(time).any():
        raise ValueError("each row needs a time")
    sequence, order = np.asarray(sequence), np.lexsort([time, sequence])
    linked = sequence[order[1:]] == sequence[order[:-1]]
    rows, before, after = (np.arange(len(order)) for _ in range(3))
    before[order[1:][linked]], after[order[:-1][linked]] = order[:-1][linked], order[1:][linked]
    return order, before == rows, after == rows, before, after


def rows_back(before, lag):
    """For each row, the one that is `lag` before it, or else the first of its sequence."""
    return before if lag == 1 else before[rows_back(before, lag - 1)]


def is_early(first, before, count):
    """Whether each row is among the first `count` of its sequence."""
    return first[rows_back(before, count - 1)]


def enough_terms(e_step_with, data, params):
    """The E-step, with the terms of each sum over a count doubled until that changes nothing."""
    fewer = e_step_with(data, params, 32)
    while fewer["terms"] < 65536:
        more = e_step_with(data, params, 2 * fewer["terms"])
        is_same = np.isclose(more["loglik"], fewer["loglik"], rtol=1e-13, atol=1e-11) and more["loglik"] > -1e60
        if is_same and more["prior_mass"] < fewer["prior_mass"] + 1e-3:
            return more
        fewer = more
    raise ValueError("the data are impossible, or the sum over a count needs more than 65,536 terms")


def settle_sites(function, *shapes):
    """Each site's shift and weight. A step towards the values that they ask for is shortened until the bound rises."""
    sites = [np.full(shape, start) for shape in shapes for start in (0.0, 1.0)]
    (bound, *wanted), length = function(*sites), 1.0
    while length > 1e-12:
        # The weight of a predictor with no variance is 0 / 0, and has no effect.
        trial = [np.where(np.isfinite(b), a + length * (b - a), a) for a, b in zip(sites, wanted, strict=True)]
        height, *asked = function(*trial)
        if abs(height - bound) <= 1e-15 * abs(bound):
            return trial
        if height > bound:
            sites, bound, wanted, length = trial, height, asked, min(1.5 * length, 1)
        else:
            length /= 2
    return sites


def hold(value, fixed):
    """The value, with the entries of `fixed` that are not NaN."""
    return np.where(np.isnan(fixed), value, fixed)


def hold_shares(value, fixed):
    """The same for shares, of which the free ones divide what the fixed ones leave."""
    free = np.where(np.isnan(fixed), value, 0)
    left = 1 - np.nansum(fixed, axis=-1, keepdims=True)
    return np.where(np.isnan(fixed), np.nan_to_num(left * free / free.sum(axis=-1, keepdims=True)), fixed)


def hold_rates(value, fixed):
    """The same for a generator."""
    return with_diagonal(hold(value, fixed))


def least_squares(x, w, wy, start):
    """The β nearest to `start` that minimises Σ w (y − xᵀβ)². Forming Σ w xxᵀ would lose twice as many digits."""
    a = np.sqrt(w)[..., None] * x
    scale = np.nan_to_num(1 / np.linalg.norm(a, axis=-2), posinf=0)
    residual = np.where(w > 0, wy / np.sqrt(w), 0)[..., None] - a @ start[..., None]
    return start + scale * (np.linalg.pinv(a * scale[..., None, :], 1e-13) @ residual)[..., 0]


def check_centred(name, x, most):
    """Normal equations and numeric slopes lose the digits that tell x from a constant."""
    if np.any((np.abs(x.mean(axis=0)) > most * x.std(axis=0)) & (np.ptp(x, axis=0) > 0)):
        raise ValueError(f"the mean of {name} is over {most} times its spread: centre it, or compile without --plain")


def solve(matrix, right, start, free=True):  # the x nearest to `start` with matrix @ x = right; `free` entries move
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    scale = (free / np.sqrt(np.where(diagonal == 0, np.inf, np.abs(diagonal))))[..., None]
    inverse = scale * np.linalg.pinv(scale * matrix * scale.mT, 1e-13) * scale.mT
    return start + (inverse @ (right[..., None] - matrix @ start[..., None]))[..., 0]


def solve_blocks(matrices, rights, starts, batches, free):
    """`solve` for several arrays together. `batches` are the axes of each along which the systems are separate."""
    front = range(len(batches[0]))
    moved = [np.moveaxis(start, axes, front) for start, axes in zip(starts, batches, strict=True)]
    lead = moved[0].shape[: len(front)]
    sizes = [int(np.prod(a.shape[len(front) :])) for a in moved]
    masks = [
        np.moveaxis(np.broadcast_to(f, np.shape(a)), b, front) for f, a, b in zip(free, starts, batches, strict=True)
    ]
    blocks = [[np.reshape(a, (*lead, m, -1)) for a in row] for row, m in zip(matrices, sizes, strict=True)]
    vectors = (np.concatenate([np.reshape(a, (*lead, -1)) for a in arrays], -1) for arrays in (rights, moved, masks))
    parts = np.split(solve(np.block(blocks), *vectors), np.cumsum(sizes)[:-1], axis=-1)
    return [np.moveaxis(x.reshape(a.shape), front, axes) for x, a, axes in zip(parts, moved, batches, strict=True)]


def log_cholesky(covariance):
    """The Cholesky factor, with its diagonal in logs."""
    factor = np.linalg.cholesky(covariance)
    return np.where(np.eye(factor.shape[-1]), np.log(factor), factor)


def from_log_cholesky(free):
    factor = np.where(np.eye(free.shape[-1]), np.exp(free), np.tril(free))
    return factor @ factor.mT


def with_diagonal(rates):
    """The generator that has these entries off its diagonal."""
    rates = np.where(np.eye(rates.shape[-1]), 0, rates)
    return rates - np.eye(rates.shape[-1]) * rates.sum(axis=-1, keepdims=True)


def log_gaps(ordered):
    """The first entry, and the logs of the gaps."""
    return np.concatenate([ordered[..., :1], np.log(np.diff(ordered))], axis=-1)


def from_log_gaps(free):
    return np.concatenate([free[..., :1], np.exp(free[..., 1:])], axis=-1).cumsum(axis=-1)


def maximise(function, *start):
    """`function(*arrays)` gives Q and then some parameters. These are the parameters where Q is greatest."""
    ends = np.cumsum([np.size(array) for array in start])[:-1]

    def at(flat):
        return function(*(part.reshape(np.shape(a)) for part, a in zip(np.split(flat, ends), start, strict=True)))

    def loss(flat):
        try:
            return np.nan_to_num(-at(flat)[0], nan=np.inf, posinf=np.inf, neginf=np.inf)
        except np.linalg.LinAlgError:
            return np.inf

    flat = np.nan_to_num(np.concatenate([np.ravel(array) for array in start]), posinf=700, neginf=-700)
    if loss(flat) == np.inf:
        raise ValueError("Q is not finite at the current parameters")
    # Each coordinate's unit is a step over which Q bends by less than 1, so that the data's units do not matter.
    lengths, level = 10.0 ** -np.arange(16), loss(flat)
    bends = lambda step: abs(loss(flat + step) + loss(flat - step) - 2 * level)  # noqa: E731
    units = np.array([next((h for h in lengths if bends(h * axis) < 1), 1) for axis in np.eye(len(flat))])
    scaled, origin = lambda step: loss(flat + units * step), np.zeros(len(flat))
    best = minimize(scaled, origin, method="BFGS", jac="3-point", options={"gtol": 1e-8})
    if not np.abs(best.jac).max() < 1e-6 * (1 + abs(best.fun)):  # it met a kink, or the edge of what is valid
        best = minimize(scaled, best.x if best.fun <= level else origin, method="Nelder-Mead", tol=1e-9)
    return at(flat + units * best.x)[1:]


def find_mode(f, shape, axes):
    """The mode [*shape, d, 1] of each integrand, and H^(-1/2) there, by Newton's method with central differences.

    `f` takes points [*shape, *axes, m] to their log integrands [*shape, m]. H is minus the Hessian of that.
    """
    unit = np.eye(int(np.prod(axes)))
    corners = np.stack([a * unit[:, :, None] + b * unit[:, None, :] for a in (1, -1) for b in (1, -1)], axis=1)
    lengths = np.append(0, 2.0 ** -np.array([-2, 0, 1, 2, 4, 7, 10, 14, 20]))
    mode, h = np.zeros((*shape, len(unit), 1)), np.full((*shape, len(unit), 1), 1e-3)
    for _ in range(100):
        values = f((mode + h * corners.reshape(len(unit), -1)).reshape(*shape, *axes, -1))
        up, across, back, down = np.moveaxis(values.reshape(*shape, *corners.shape[1:]), -3, 0)
        roots, vectors = np.linalg.eigh(np.nan_to_num((across + back - up - down) / (4 * h * h.mT)))
        width = vectors / np.sqrt(np.maximum(np.abs(roots), 1e-30))[..., None, :] @ vectors.mT
        scaled = width @ (np.diagonal(up - down, axis1=-2, axis2=-1)[..., None] / (4 * h))
        step = width @ (scaled / np.maximum(1, np.linalg.norm(scaled, axis=-2, keepdims=True) / 100))
        heights = np.nan_to_num(f((mode + step * lengths).reshape(*shape, *axes, -1)), nan=-np.inf)
        length = lengths[heights.argmax(axis=-1)][..., None, None]
        mode, h = mode + length * step, np.clip(np.linalg.norm(width, axis=-1, keepdims=True) / 300, h / 10, h * 10)
        if np.abs(length * scaled).max() < 1e-5:
            break
    return mode, width


def place_nodes(f, shape, axes):
    """Adaptive Gauss-Hermite nodes [*shape, *axes, m] for the log integrands f, and their log weights [*shape, m]."""
    mode, width = find_mode(f, shape, axes)
    points, weights = roots_hermitenorm(NODES)
    grid = np.indices([NODES] * mode.shape[-2]).reshape(mode.shape[-2], -1)
    log_weights = (np.log(weights) + points**2 / 2)[grid].sum(axis=0) + np.linalg.slogdet(width)[1][..., None]
    return (mode + width @ points[grid]).reshape(*shape, *axes, -1), log_weights
