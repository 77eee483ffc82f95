"""What is shown or exported has the value of what is run."""

import itertools
import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
import sympy
from scipy.special import poch, polygamma

from symem.algebra import functions, nodes
from symem.render import equation
from symem.render.formulas.rewriting import Named, gathered, with_normal_densities
from symem.render.formulas.writer import Writer, finite

SIZE = 2
NAMED = {
    "gamma": math.gamma,
    "factorial": lambda n: math.gamma(n + 1),
    "normal_cdf": NormalDist().cdf,
    "normal_pdf": NormalDist().pdf,
    "determinant": np.linalg.det,
}
FUNCTIONS = {
    sympy.Add: lambda *terms: math.fsum(terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Pow: pow,
    sympy.exp: math.exp,
    functions.log: math.log,
    functions.LogGamma: math.lgamma,
    functions.LogNormalCdf: lambda x: math.log(NormalDist().cdf(x)),
    functions.Polygamma: lambda order, x: polygamma(order, x),
    functions.LogGrowth: lambda a, d: math.log1p(d / a),
    functions.LogRising: lambda n, a, d: polygamma(n - 1, a + d) - polygamma(n - 1, a) if n else math.log(poch(a, d)),
    functions.Logistic: lambda x: 1 / (1 + math.exp(-x)),
    functions.Softplus: lambda x: math.log1p(math.exp(x)),
    nodes.Previous: lambda t: (t - 1) % SIZE,
    nodes.First: lambda t: t == 0,
    nodes.Not: lambda holds: not holds,
    nodes.Within: lambda _: 1,
    nodes.Both: lambda *conditions: all(conditions),
    nodes.Less: lambda a, b: a < b,
    nodes.Choose: lambda at, *options: options[at],
    nodes.Inverse: lambda matrix, *at: np.linalg.inv(matrix)[at],
    nodes.LogDet: lambda matrix: math.log(np.linalg.det(matrix)),
}


class World:
    """Random values for every array. A stack holds its members, and a named array has the value that defines it."""

    def __init__(self, writer):
        self.random, self.arrays, self.writer = np.random.default_rng(0), {}, writer
        self.members = {stack.var: stack.members for stack in writer.derivation.stacks}
        self.sizes = {var.dims[-1]: len(members) for var, members in self.members.items()}

    def grid(self, indices):
        choices = itertools.product(*(range(self.sizes.get(index.dim, SIZE)) for index in indices))
        return [dict(zip(indices, choice, strict=True)) for choice in choices]

    def array(self, var):
        if var not in self.arrays:
            shape = (SIZE,) * len(var.dims)
            values = self.random.uniform(0.1, 0.9, shape)
            if var.role == "weight":
                values = np.ones(shape)
            elif var.domain in ("level", "count", "binary"):
                values = np.arange(values.size).reshape(shape) % SIZE
            elif var in self.writer.symbols.normalised:
                values /= values.sum(axis=self.writer.symbols.normalised[var], keepdims=True)
            elif self.writer.symbols.array(var).symmetric:
                for a, b in itertools.combinations(range(len(shape)), 2):
                    values = values + values.swapaxes(a, b) if var.dims[a] == var.dims[b] else values
            self.arrays[var] = values
        return self.arrays[var]

    def entry(self, var, positions):
        """An entry, with a stack's by the name of its member."""
        return (self.members[var][positions[-1]], positions[:-1]) if var in self.members else (var, positions)

    def value(self, expr, at):
        if isinstance(expr, nodes.Index):
            return at[expr]
        if isinstance(expr, nodes.Size):
            return self.sizes.get(expr.dim, SIZE)
        if not expr.args:
            return int(expr) if expr.is_Integer else float(expr)
        if isinstance(expr, nodes.Binder):
            values = np.array([self.value(expr.args[0], at | choice) for choice in self.grid(expr.args[1:])])
            if isinstance(expr, nodes.Matrix):
                return values.reshape(math.isqrt(len(values)), -1)
            return float(values.sum() if isinstance(expr, nodes.Total) else np.logaddexp.reduce(values))
        values = tuple(self.value(arg, at) for arg in expr.args[isinstance(expr, nodes.Ref | Named) :])
        if isinstance(expr, nodes.Ref):
            if named := self.writer.equations.named.get(expr.var):
                return self.value(named.value, dict(zip(named.target.positions, values, strict=True)))
            var, positions = self.entry(expr.var, values)
            return self.array(var)[positions].item()
        if isinstance(expr, Named):
            return NAMED[expr.args[0].name](*values)
        return values[0] == values[1] if isinstance(expr, nodes.Same) else FUNCTIONS[type(expr)](*values)

    def table(self, rows):
        """The value of each expression at every entry of the arrays that stand before it."""
        table = {}
        for *refs, expr in rows:
            for at in self.grid(list(dict.fromkeys(index for ref in refs for index in ref.positions))):
                key = tuple(self.entry(ref.var, tuple(at[index] for index in ref.positions)) for ref in refs)
                table[key] = self.value(expr, at)
        return table


def second_derivatives(update):
    rows = zip(update.entries + update.companions, update.hessian, strict=False)
    return [(ref, twin, finite(value)) for ref, row in rows for twin, value in zip(update.twins, row, strict=True)]


@pytest.mark.parametrize(
    "name",
    [
        *("coins", "normal", "gamma", "inflated", "raters", "hmm", "student_mixture", "walk", "items", "survival"),
        *("latent_covariate", "growth", "experts", "driven", "analysers", "shared_effect", "treatment", "trend"),
        *("probit", "overdispersed", "vector_state", "noisy_state"),
    ],
)
def test_rewriting_keeps_the_value(derived, name):
    derivation = derived(name)
    writer = Writer(derivation)
    world, equations = World(writer), writer.equations

    def assert_equal(run, shown):
        printed = [(*refs, writer.readable(finite(expr))) for *refs, expr in shown]
        assert world.table(printed) == pytest.approx(world.table(run), rel=1e-9)

    assert_equal([(finite(derivation.q),)], [(gathered(finite(equations.q), writer.symbols),)])
    for run, shown in zip(derivation.steps, equations.steps, strict=True):
        if run.rule == "covariance":  # the runtime takes the symmetric part
            swap = dict(itertools.permutations(run.entries[0].positions[-2:]))
            value, slope = ((one + one.xreplace(swap)) / 2 for one in (run.value, *run.gradients))
            run = replace(run, value=value, gradients=(slope,))
        assert_equal(*(list(zip(one.entries, one.gradients, strict=False)) for one in (run, shown)))
        if run.value is not None:
            assert_equal(*([(one.entries[0], one.value)] for one in (run, shown)))
        if run.rule == "newton":
            refs, twins, values = zip(*second_derivatives(shown), strict=True)
            shortened = equations.shortened(sympy.Tuple(*values))
            assert_equal(second_derivatives(run), zip(refs, twins, shortened, strict=True))


def test_the_slopes_of_a_normal_interval_keep_their_value():
    a, b = sympy.symbols("a b")
    curvature = functions.LogNormalBetween(a, b).diff(a, b) + functions.LogNormalBetween(a, b).diff(a, 2)
    shown, normal = with_normal_densities(curvature), NormalDist()
    assert not shown.has(sympy.exp)
    values = {f: NAMED[f.args[0].name]({a: -0.3, b: 0.8}[f.args[1]]) for f in shown.atoms(Named)}
    low, high, mass = normal.pdf(-0.3), normal.pdf(0.8), normal.cdf(0.8) - normal.cdf(-0.3)
    expected = low * (high - low) / mass**2 - 0.3 * low / mass
    assert float(shown.xreplace(values).subs({a: -0.3, b: 0.8})) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["errors_in_variables", "analysers", "shared_effect", "shrunk_lines"])
def test_the_printed_normal_equations_hold_where_the_gradient_is_zero(derived, name):
    writer = Writer(derived(name))
    world = World(writer)
    run, shown = next(p for p in zip(derived(name).steps, writer.equations.steps, strict=True) if p[0].rule == "linear")
    unknowns = [key for (key,) in world.table([(ref, ref) for ref in run.entries])]

    def gradient(values):
        for (var, at), value in zip(unknowns, values, strict=True):
            world.array(var)[at] = value
        return np.array(list(world.table(zip(run.entries, run.gradients, strict=True)).values()))

    at_zero = gradient(np.zeros(len(unknowns)))
    jacobian = np.transpose([gradient(unit) - at_zero for unit in np.eye(len(unknowns))])
    assert gradient(np.linalg.solve(jacobian, -at_zero)) == pytest.approx(0, abs=1e-8)
    pairs = writer.equations.normal_equations(shown) if shown.value is None else [(shown.entries[0], shown.value)]
    for ref, sides in zip(shown.entries, pairs, strict=True):
        left, right = (world.table([(ref, writer.readable(side))]) for side in sides)
        assert left == pytest.approx(right, rel=1e-7)


def evaluated(expr, arrays, **scalars):
    expr = expr.subs({symbol: scalars[symbol.name] for symbol in expr.free_symbols if symbol.name in scalars}).doit()
    return float(expr.xreplace({entry: arrays[entry.base.name][entry.indices] for entry in expr.atoms(sympy.Indexed)}))


def test_an_equation_is_the_weighted_mean_and_deviation(derived):
    random = np.random.default_rng(1)
    arrays = {"x": random.normal(size=4), "r": random.dirichlet([1, 1], size=4), "mu": np.array([0.3, -0.2])}
    weights = arrays["r"][:, 1]
    mean, deviation = (equation(derived("normal"), name) for name in ("mu", "sigma"))
    assert str(mean.lhs) == "mu[k]"
    assert evaluated(mean.rhs, arrays, N=4, k=1) == pytest.approx(np.average(arrays["x"], weights=weights))
    variance = np.average((arrays["x"] + 0.2) ** 2, weights=weights)
    assert evaluated(deviation.rhs, arrays, N=4, k=1) == pytest.approx(np.sqrt(variance))


def test_a_stacked_coefficient_has_its_own_normal_equation(derived):
    random = np.random.default_rng(2)
    x, y, r = random.normal(size=5), random.normal(size=5), random.dirichlet([1, 1], size=5)
    slope, intercept = np.polyfit(x, y, 1, w=np.sqrt(r[:, 0]))
    for name in "ab":
        normal = equation(derived("regressions"), name)
        for shift in (0, 1):
            arrays = {"x": x, "y": y, "r": r, "a": np.array([intercept]), "b": np.array([slope + shift])}
            assert (abs(evaluated(normal.lhs - normal.rhs, arrays, N=5, k=0)) < 1e-9) == (shift == 0)


def test_a_users_pi_is_a_symbol(derived):
    assert equation(derived("coins"), "pi").lhs == sympy.Symbol("pi")


def test_equations_are_plain_sympy(derivation):
    for name in list(derivation.updates)[:4]:
        result = equation(derivation, name)
        assert isinstance(result, sympy.Eq)
        assert not any("symem" in str(type(part).__module__) for part in sympy.preorder_traversal(result))
        assert "#" not in str(result) + sympy.latex(result)
