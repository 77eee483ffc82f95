"""What is shown or exported has the value of what is run."""

import itertools
import math

import numpy as np
import pytest
import sympy

from symem.algebra import functions, nodes
from symem.render import equation
from symem.render.formulas.rewriting import Named, gathered
from symem.render.formulas.writer import Writer, finite

SIZE = 2
FUNCTIONS = {
    sympy.Add: lambda *terms: math.fsum(terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Pow: pow,
    sympy.exp: math.exp,
    functions.log: math.log,
    functions.LogGamma: math.lgamma,
    functions.Polygamma: lambda order, x: x + order,  # never rewritten, so any function will do
    functions.Logistic: lambda x: 1 / (1 + math.exp(-x)),
    functions.Softplus: lambda x: math.log1p(math.exp(x)),
    nodes.Previous: lambda t: (t - 1) % SIZE,
    nodes.First: lambda t: t == 0,
    nodes.Not: lambda holds: not holds,
    nodes.Within: lambda _: 1,
    nodes.Both: lambda *conditions: all(conditions),
    nodes.Less: lambda a, b: a < b,
    nodes.Choose: lambda at, *options: options[at],
}


class World:
    """Random values for every array, with every axis of size 2."""

    def __init__(self):
        self.random, self.arrays = np.random.default_rng(0), {}

    def array(self, var):
        if var not in self.arrays:
            shape = (SIZE,) * len(var.dims)
            values = self.random.uniform(0.1, 0.9, shape)
            if var.role == "weight":
                values = np.ones(shape)
            elif var.domain in ("level", "count", "binary"):
                values = np.arange(values.size).reshape(shape) % SIZE
            elif var.role == "posterior" and var.domain == "probability":
                values /= values.sum(axis=0)
            self.arrays[var] = values
        return self.arrays[var]

    def value(self, expr, at):
        if isinstance(expr, nodes.Index):
            return at.get(expr, 1)
        if isinstance(expr, nodes.Size):
            return SIZE
        if not expr.args:
            return int(expr) if expr.is_Integer else float(expr)
        if isinstance(expr, nodes.Total):
            choices = itertools.product(range(SIZE), repeat=len(expr.args) - 1)
            return sum(self.value(expr.args[0], at | dict(zip(expr.args[1:], c, strict=True))) for c in choices)
        values = [self.value(arg, at) for arg in expr.args[isinstance(expr, nodes.Ref | Named) :]]
        if isinstance(expr, nodes.Ref):
            return self.array(expr.var)[tuple(values)].item()
        if isinstance(expr, Named):
            return math.gamma(values[0] + (expr.args[0].name == "factorial"))
        return values[0] == values[1] if isinstance(expr, nodes.Same) else FUNCTIONS[type(expr)](*values)


@pytest.mark.parametrize(
    "name", ["coins", "normal", "gamma", "inflated", "raters", "hmm", "student_mixture", "walk", "items", "survival"]
)
def test_rewriting_keeps_the_value(derived, name):
    derivation, world = derived(name), World()
    writer = Writer(derivation)
    pairs = [(finite(derivation.q), gathered(finite(derivation.q), writer.symbols))]
    pairs += [(slope, slope) for update in derivation.updates.values() for slope in update.gradients]
    for run, shown in pairs:
        assert world.value(writer.readable(shown), {}) == pytest.approx(world.value(run, {}), rel=1e-10)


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
