"""Draws a recipe's data, and finds its likelihood by brute force. It uses nothing of symem.

A law's text is run as Python, on arrays with the axes [*latent states, row or group, entry].
"""

import ast
from dataclasses import replace
from functools import cache

import numpy as np
from scipy import linalg, special, stats

from tests.generator import lists
from tests.generator.laws import LAWS, Either, MultivariateNormal


def _choose(condition, yes, no):
    return Either(condition, yes, no) if hasattr(yes, "logpdf") else np.where(condition, yes, no)


def _pick(array, *positions):
    """array[positions]. An axis that is left over becomes the axis of entries."""
    if isinstance(array, Column):
        return array.at(*positions)
    positions = [np.nan_to_num(position).astype(int) for position in positions]
    if len(positions) < array.ndim:
        positions = [position[..., 0] if position.ndim else position for position in positions]
    return array[tuple(positions)]


def _listed(*items):
    return np.concatenate(np.broadcast_arrays(*map(np.atleast_1d, items)), axis=-1)


def _stationary(matrix):
    """Of transitions or of a generator."""
    rates = matrix - np.diag(matrix.sum(axis=1))
    return np.linalg.solve((rates / np.abs(rates).max() + 1).T, np.ones(len(matrix)))


def _after(generator, times, states):
    """expm(generator * times)[states]."""
    return linalg.expm(generator * times[..., None])[np.arange(len(times)), np.asarray(states)[..., 0].astype(int)]


FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "log", "sqrt", "abs", "sin", "cos")},
    "logistic": special.expit,
    "normal_cdf": special.ndtr,
    "softmax": lambda values: special.softmax(np.where(np.isnan(values), -np.inf, values), axis=-1),
    "_within": lambda values, places, lengths: np.where(places < lengths, values, 0),
    "sum": lambda values: np.sum(values, axis=-1, keepdims=True),
    "stationary": _stationary,
    "_after": _after,
    "_choose": _choose,
    "_pick": _pick,
    "_listed": _listed,
    "_lag": lambda column, rows, lag: column.before(rows, lag),
}


class _ToNumpy(ast.NodeTransformer):
    def call(self, name, *arguments):
        return ast.Call(ast.Name(name, ast.Load()), [self.visit(argument) for argument in arguments], [])

    def visit_IfExp(self, node):
        return self.call("_choose", node.test, node.body, node.orelse)

    def visit_GeneratorExp(self, node):
        return self.call("_within", node.elt, *(ast.Name(name, ast.Load()) for name in ("l", "Hit")))

    def visit_List(self, node):
        return self.call("_listed", *node.elts)

    def visit_Subscript(self, node):
        if ast.unparse(node.value).startswith("expm("):
            return self.call("_after", node.value.args[0].left, node.value.args[0].right, node.slice)
        if isinstance(node.slice, ast.BinOp) and ast.unparse(node.slice.left) == "i":
            return self.call("_lag", node.value, node.slice.left, node.slice.right)
        return self.call("_pick", node.value, *getattr(node.slice, "elts", [node.slice]))


@cache
def _compiled(text):
    tree = _ToNumpy().visit(ast.parse(text.replace("^", "**"), mode="eval"))
    return compile(ast.fix_missing_locations(tree), text, "eval")


class Column:
    """A variable's values, [*states, row or group, entry]. `previous` has a chain's states at the row before."""

    def __init__(self, values, previous=None):
        self.values, self.previous = values, previous

    def at(self, members, entry=None):
        values = self.values if self.values.shape[-2] == 1 else self.values[..., np.reshape(members, -1).astype(int), :]
        return values if entry is None else values[..., np.ravel(entry)]

    def before(self, rows, lag):
        return self.at(np.maximum(rows - lag, 0)) if self.previous is None else self.previous


class Scope(dict):
    """What the names in a recipe's laws stand for."""

    def __init__(self, recipe, theta, data):
        super().__init__(FUNCTIONS | LAWS | theta)
        self.recipe = recipe
        self.position = np.arange(len(recipe.unit)) - np.searchsorted(recipe.unit, recipe.unit)  # in its sequence
        self["first"] = lambda rows, count=1: self.position[rows] < count
        self["j"] = np.arange(recipe.sizes.get("J", 0))
        for name, values in (recipe.columns | data).items():
            self[name] = Column(np.reshape(values, (len(values), -1)))

    def law(self, variable, members=None):
        members = np.arange(self.recipe.sizes[variable.plate]) if members is None else members
        self["i"] = self["s"] = members[:, None]
        if "items" in self.recipe.lists and variable.plate == "N":
            is_listed = ~np.isnan(self.recipe.inputs["items"][members])
            self["l"], self["Hit"] = np.arange(lists.LONGEST), is_listed.sum(axis=1, keepdims=True)
        return eval(_compiled(variable.law), self)

    def width(self, variable):
        return self.recipe.sizes[variable.axis.split()[-1]] if variable.axis else 1

    def draw(self, scores):
        """Give some variables the values that have these normal scores, [*batch, member, entry]."""
        for variable in (variable for variable in self.recipe.variables if variable.name in scores):
            own = scores[variable.name]
            values = np.zeros(own.shape)
            self[variable.name] = Column(values)
            steps = self.position if variable.lagged else np.zeros(own.shape[-2])
            for step in np.unique(steps):
                members = np.flatnonzero(steps == step)
                values[..., members, :] = self.law(variable, members).at_scores(own[..., members, :])


def simulate(recipe, rng):
    """The observed columns, drawn at the true parameters, with their censoring and gaps."""
    scope, data = Scope(recipe, recipe.truth, {}), {}
    with np.errstate(all="ignore"):
        scope.draw({v.name: rng.normal(size=(recipe.sizes[v.plate], scope.width(v))) for v in recipe.variables})
    if "z_among" in recipe.lists:
        data["z_among"] = lists.among(scope["z"].values[:, 0], recipe.sizes["K"], rng)
    for variable in (variable for variable in recipe.variables if variable.known):
        states = scope[variable.name].values[:, 0]
        data[f"{variable.name}_not"] = (states + rng.integers(1, variable.states + 1, len(states))) % (
            variable.states + 1
        )
    for variable in (variable for variable in recipe.variables if not variable.latent):
        values = scope[variable.name].values
        if variable.truncated:
            law, floor = scope.law(variable), np.quantile(values, rng.uniform(0, 0.3, len(values)), method="lower")
            furthest = law.at_scores(np.full(values.shape, 7.0))[:, 0]  # scipy has no quantiles much further out
            floor = data[f"{variable.name}_floor"] = np.fmin(floor, furthest)
            values = law.at_scores(-special.ndtri(rng.random(values.shape) * np.exp(law.log_above(floor[:, None]))))
        if variable.censored:
            values, columns = _censored(variable.censored, values, rng)
            data |= {f"{variable.name}_{kind}": column[:, 0] for kind, column in columns.items()}
        values = np.where(rng.random(values.shape) < variable.gaps, np.nan, values)
        data[variable.name] = values if variable.axis else values[:, 0]
    return data


def _censored(kind, values, rng):
    """What is recorded of some values, and the inputs that say how."""
    method = "lower" if np.array_equal(values, np.round(values)) else "linear"

    def limits(low, high):
        return np.quantile(values, rng.uniform(low, high, values.shape), method=method)

    if kind in ("left", "right"):
        limit = limits(0.5, 1) if kind == "right" else limits(0, 0.5)
        cut = values > limit if kind == "right" else values < limit
        return np.where(cut, limit, values), {"cut": 1 * cut}
    low, high = limits(0.05, 0.5), limits(0.5, 0.95)
    if kind == "event":
        return 1.0 * (values > low), {"low": low}
    if kind == "both":
        return np.clip(values, low, high), {"cut": (values > high) + 2 * (values < low)}
    exact, sides = rng.random(values.shape) < 0.3, [values < low, values > high]
    ends = np.select(sides, [np.nan, high], low), np.select(sides, [low, np.inf], high)
    return values, dict(zip(("low", "high"), np.where(exact, values, ends), strict=True))


def unit_logliks(recipe, theta, data, points=81):
    """log p(each unit's data). A continuous latent is summed over this many of its normal scores."""
    scope = Scope(recipe, theta, data)
    with np.errstate(all="ignore"):
        if recipe.effect:
            return _normal_bound(scope)
        return _jointly_normal(scope, data) if recipe.gaussian else _summed_out(scope, points)


def loglik(recipe, theta, data, points=81):
    values = unit_logliks(recipe, theta, data, points)
    return float(values.sum() if recipe.weights is None else values @ recipe.weights)


def derived(recipe, theta):
    return {name: eval(_compiled(text), FUNCTIONS | theta) for name, text in recipe.derived.items()}


def log_prior(recipe, theta):
    total = 0.0
    for name, param in recipe.params.items():
        if param.prior.startswith("Dirichlet"):
            alpha = np.full(param.value.shape[-1], float(param.prior[len("Dirichlet(") : -1]))
            total += sum(stats.dirichlet.logpdf(row, alpha) for row in theta[name].reshape(-1, len(alpha)))
        elif param.prior:
            total += eval(_compiled(param.prior), FUNCTIONS | LAWS | theta).logpdf(theta[name]).sum()
    return float(total)


def _log_observed(scope, variable):
    law, y = scope.law(variable), scope[variable.name].values
    values = law.logpdf(y)
    if isinstance(law, MultivariateNormal):
        return values
    column = {
        kind: scope[name].values
        for kind in ("cut", "low", "high", "floor")
        if (name := f"{variable.name}_{kind}") in scope
    }
    floor = column.get("floor", -np.inf)

    def between(low, high):
        low = np.fmax(low, floor)
        above, below = law.log_above(low), law.log_below(high)
        from_above = above + np.log(-np.expm1(law.log_above(high + law.discrete) - above))
        from_below = below + np.log(-np.expm1(law.log_below(low - law.discrete) - below))
        return np.where(above < below, from_above, from_below)

    if variable.censored == "event":
        values = np.where(y == 1, between(column["low"], np.inf), between(-np.inf, column["low"]))
    elif variable.censored == "between":
        values = np.where(column["low"] == column["high"], values, between(column["low"], column["high"]))
    elif variable.censored:
        is_left = column["cut"] == (1 if variable.censored == "left" else 2)
        values = np.select([is_left, column["cut"] == 1], [between(-np.inf, y), law.log_above(y)], values)
    if variable.truncated:
        values = values - law.log_above(floor)
    return np.where(np.isnan(y), 0, values).sum(axis=-1, keepdims=True)


def _summed_out(scope, points):
    """Each latent has an axis of states, and a chain one more, which is the last, for its state at the row before."""
    recipe = scope.recipe
    latents = [variable for variable in recipe.variables if variable.latent or variable.states]

    def along(axis, values):
        return np.reshape(values, [-1 if other == axis else 1 for other in range(len(latents) + 3)])

    logs, step = {"N": along(0, 0.0), "G": along(0, 0.0)}, None
    for axis, latent in enumerate(latents):
        if latent.states:
            states, cells = np.arange(latent.states), np.nan if latent.latent else scope[latent.name].values
            scope[latent.name] = Column(along(axis, states), along(len(latents), states) if latent.lagged else None)
            log_mass = scope.law(latent).logpdf(along(axis, states))
            log_mass = log_mass + np.log(1.0 * (np.isnan(cells) | (cells == along(axis, states))))
            if f"{latent.name}_among" in recipe.lists:
                is_there = along(axis, states) == scope[f"{latent.name}_among"].values
                log_mass = log_mass + np.log(1.0 * is_there.any(axis=-1, keepdims=True))
            if latent.known:
                log_mass = log_mass + np.log(1.0 * (along(axis, states) != scope[f"{latent.name}_not"].values))
        else:
            scores = np.linspace(-8, 8, points)
            scope[latent.name] = Column(scope.law(latent).at_scores(along(axis, scores)))
            log_mass = along(axis, special.log_softmax(-(scores**2) / 2))
        if latent.lagged:
            step, chain = log_mass, axis
        else:
            logs[latent.plate] = logs[latent.plate] + log_mass
    rows = logs["N"] + sum(_log_observed(scope, variable) for variable in recipe.variables if variable not in latents)
    own = tuple(axis for axis, latent in enumerate(latents) if latent.plate == "N" and not latent.lagged)
    rows = np.logaddexp.reduce(np.where(np.isnan(rows), -np.inf, rows), axis=own, keepdims=True)
    starts = np.flatnonzero(scope.position == 0)
    units = np.add.reduceat(rows, starts, axis=-2) if step is None else _forward(rows + step, starts, chain)
    return np.logaddexp.reduce((units + logs["G"]).reshape(-1, len(starts)), axis=0)


def _forward(steps, starts, axis):
    """The log of each sequence's sum over paths, from steps [*states, previous state, row, 1]."""
    lengths = np.diff([*starts, steps.shape[-2]])
    alpha = steps[..., :1, starts, :]
    for position in range(1, lengths.max()):
        rows = np.minimum(starts + position, steps.shape[-2] - 1)
        ahead = np.logaddexp.reduce(np.swapaxes(alpha, axis, -3) + steps[..., rows, :], axis=-3, keepdims=True)
        alpha = np.where((position < lengths)[:, None], ahead, alpha)
    return np.logaddexp.reduce(alpha, axis=axis, keepdims=True)


def _draw_unit_vectors(scope, variables):
    """Draw at the normal scores ε = 0, and then at each unit vector. Gives where each variable's scores end."""
    shapes = {v.name: (scope.recipe.sizes[v.plate], scope.width(v)) for v in variables}
    ends = np.cumsum([np.prod(shape) for shape in shapes.values()])
    parts = np.split(np.eye(ends[-1] + 1, ends[-1], k=-1), ends[:-1], axis=1)
    scope.draw({name: part.reshape(-1, *shape) for (name, shape), part in zip(shapes.items(), parts, strict=True)})
    return ends


def _normal_bound(scope):
    """Each unit's highest bound over the normal q of the rows' effects r, whose prior is Normal(0, K).

    The best q has the precision K⁻¹ + diag(w), for w = −E f″ (Opper and Archambeau, 2009), and Stein's identity gives
    the means of the derivatives from values of the log-density f.
    """
    recipe, (nodes, shares) = scope.recipe, special.roots_hermitenorm(40)
    *latents, response = recipe.variables
    _draw_unit_vectors(scope, latents)
    loadings = scope.law(replace(response, law=recipe.effect))[1:, :, 0]
    prior, shares, eye = loadings.T @ loadings, shares / shares.sum(), np.eye(len(recipe.unit))
    response = replace(response, law=response.law.replace(recipe.effect, "r"))

    def at(shift, weight):
        growth = eye + prior * weight
        covariance = np.linalg.solve(growth, prior)
        mean, variance = covariance @ shift, np.maximum(covariance.diagonal(), 0)
        sd = np.sqrt(np.maximum(variance, 1e-8))
        scope["r"] = (mean + sd * nodes[:, None])[..., None]
        values = _log_observed(scope, response)[..., 0]
        known = np.isfinite(values)  # scipy's tails underflow at the furthest nodes
        values = np.where(known, values, values.min(axis=0, where=known, initial=0))
        divergence = (mean * (shift - weight * mean) - weight * variance) / 2
        bend = -(shares * (nodes**2 - 1)) @ values / sd**2  # below 0 where truncation makes f convex
        if covariance.diagonal().min() < -1e-9:
            return np.full(len(eye), -np.inf), np.array([shift, weight])
        for unit in np.unique(recipe.unit):
            own = np.flatnonzero(recipe.unit == unit)
            divergence[own[0]] += np.linalg.slogdet(growth[np.ix_(own, own)])[1] / 2
        return shares @ values - divergence, np.array([shares * nodes @ values / sd + bend * mean, bend])

    sites, length = np.outer([0, 4], np.ones(len(eye))), 1.0
    rows, wanted = at(*sites)
    while length > 1e-6 and np.isfinite(wanted).all():
        found = at(*(trial := sites + length * (wanted - sites)))
        if abs(gain := found[0].sum() - rows.sum()) < 1e-11:
            break
        if gain > 0:
            sites, (rows, wanted) = trial, found
        length = min(1.5 * length, 1) if gain > 0 else length / 3
    return np.bincount(recipe.unit, rows)


def _jointly_normal(scope, data):
    """The data are m + Lε. A draw with ε = 0 gives m, and one with each unit vector gives a column of L.

    The ε of a flat latent have density 1. Integrating over them leaves the restricted likelihood.
    """
    recipe = scope.recipe
    ends = _draw_unit_vectors(scope, recipe.variables)
    names = [variable.name for variable in recipe.variables if not variable.latent]
    drawn = np.concatenate([scope[name].values for name in names], axis=-1)
    y = np.column_stack([data[name] for name in names])
    flat = np.repeat([v.law == "Flat()" for v in recipe.variables], np.diff(ends, prepend=0))
    values = []
    for unit in np.unique(recipe.unit):
        cells = (recipe.unit == unit)[:, None] & ~np.isnan(y)
        mean, loadings = drawn[0, cells], drawn[1:, cells] - drawn[0, cells]
        factor = np.linalg.qr(loadings[loadings.any(axis=1) & ~flat], mode="r") if cells.any() else np.eye(0)
        whitened = np.linalg.solve(factor.T, y[cells] - mean)
        basis, root = np.linalg.qr(np.linalg.solve(factor.T, loadings[flat].T))
        whitened, count = whitened - basis @ (basis.T @ whitened), len(mean) - flat.sum()
        log_roots = np.log(abs(np.append(factor.diagonal(), root.diagonal()))).sum()
        values.append(-(whitened @ whitened + count * np.log(2 * np.pi)) / 2 - log_roots)
    return np.array(values)
