"""The equations that a stage prints, taken entry by entry, give what its fast routines give."""

import itertools
import math
from functools import cache

import numpy as np
import pytest
import sympy
from scipy.special import logsumexp

from symem.algebra import functions, nodes, products
from symem.derive import derive
from symem.derive.stage import Solve
from symem.model import check_model
from symem.runtime.solvers import primitives

ROWS, STARTS = 5, (0, 3)  # two sequences; every other axis has size 2
CHAIN = "dim T by s; dim K = 2; param w[K], A[K, K] : simplex; param m[K] : real;"
STATE = "latent z[t in T] ~ Categorical(w if first(t) else A[z[t-1]]);"
MODELS = {
    "hidden Markov": CHAIN + STATE + "observed y[t in T] ~ Normal(m[z[t]], 1)",
    "two chains, with moves that vary": CHAIN
    + STATE
    + "input x[T] : real; latent on[t in T] ~ Bernoulli(0.3 if first(t) else logistic(x[t] + on[t-1]));"
    "observed y[t in T] ~ Normal(m[z[t]] + on[t], 1)",
    "an emission that reads the state before": CHAIN
    + STATE
    + "observed y[t in T] ~ Normal(m[z[t]] + (0 if first(t) else m[z[t-1]] / 2), 1)",
    "one number with a drift": "dim T by s; param a, b : real;"
    "latent x[t in T] ~ Normal(1 if first(t) else a * x[t-1] + b, 2); observed y[t in T] ~ Normal(x[t], 1)",
    "a vector and a number": "dim T by s; dim Q = 2; param A[Q, Q], c[Q], b : real;"
    "latent v[t in T, Q] ~ MultivariateNormal(0 if first(t) else A @ v[t-1], identity(Q));"
    "latent x[t in T] ~ Normal(0 if first(t) else x[t-1] + c @ v[t-1] + b, 1);"
    "observed y[t in T] ~ Normal(x[t] + c @ v[t], 1)",
    "factors in classes": "dim T, D; dim K = 2; dim Q = 2; param w[K] : simplex; param L[K, D, Q] : real;"
    "latent z[t in T] ~ Categorical(w); latent f[t in T, Q] ~ MultivariateNormal(0, identity(Q));"
    "observed y[t in T, d in D] ~ Normal(L[z[t], d] @ f[t], 1)",
    "two numbers": "dim T; input x[T] : real; param m : real; latent u[t in T] ~ Normal(m, 1);"
    "latent v[t in T] ~ Normal(u[t], 2); observed y[t in T] ~ Normal(u[t] + x[t] * v[t], 1)",
}
RULES = {
    sympy.Add: lambda *terms: math.fsum(terms),
    sympy.Mul: lambda *factors: math.prod(factors),
    sympy.Pow: pow,
    sympy.exp: math.exp,
    functions.log: math.log,
    functions.Softplus: lambda x: math.log1p(math.exp(x)),
    nodes.Previous: lambda t: t - 1,
    nodes.Next: lambda t: t + 1,
    nodes.First: lambda t: t in STARTS,
    nodes.Last: lambda t: t + 1 in (*STARTS, ROWS),
    nodes.Not: lambda holds: not holds,
    nodes.Same: lambda a, b: a == b,
    products.Kronecker: lambda a, b: a == b,
    nodes.Within: bool,
    nodes.Choose: lambda at, *options: options[at],
    nodes.LogDet: lambda matrix: np.linalg.slogdet(matrix)[1],
    nodes.Inverse: lambda matrix, a, b: np.linalg.inv(matrix)[a, b],
    nodes.Total: np.sum,
    nodes.LogSumExp: logsumexp,
    nodes.Matrix: np.asarray,
}


class Interpreter:
    """Works out an entry from its equation when it is first read. Parameters and data are random."""

    def __init__(self, equations, sizes):
        self.equations, self.sizes = {one.target.var: one for one in equations}, sizes
        self.random, self.entry = np.random.default_rng(0), cache(self._entry)

    def size(self, dim):
        return int(self.value(self.sizes[dim], {})) if dim in self.sizes else ROWS if dim == "T" else 2

    def array(self, var):
        shape = [*map(self.size, var.dims)]
        return np.reshape([self.entry(var, *at) for at in np.ndindex(*shape)], shape)

    def _entry(self, var, *at):
        if var.role == "first":
            return at[0] in STARTS
        if var not in self.equations:
            assert var.role != "posterior"
            return self.random.uniform(0.1, 0.9)
        equation = self.equations[var]
        return self.value(sympy.S(equation.value), dict(zip(equation.target.positions, at, strict=True)))

    def value(self, expr, at):
        if isinstance(expr, nodes.Index | nodes.Size):
            return at[expr] if expr in at else self.size(expr.dim)
        if not expr.args:
            return int(expr) if expr.is_Integer else float(expr)
        if isinstance(expr, nodes.Select):
            return self.value(expr.args[1 if self.value(expr.args[0], at) else 2], at)
        if isinstance(expr, nodes.Ref):
            return self.entry(expr.var, *(self.value(position, at) for position in expr.positions))
        if isinstance(expr, nodes.Binder):
            body, *bound = expr.args
            shape = [self.size(index.dim) for index in bound]
            places = (dict(zip(bound, place, strict=True)) for place in itertools.product(*map(range, shape)))
            return RULES[type(expr)](np.reshape([self.value(body, at | place) for place in places], shape))
        return RULES[type(expr)](*(self.value(arg, at) for arg in expr.args))


@pytest.mark.parametrize("name", MODELS)
def test_equations_agree_with_the_routines(name):
    stage = derive(check_model(MODELS[name].replace(";", "\n"))).stages[0]
    solves = [step for step in stage.steps if isinstance(step, Solve)]
    prepared = [one for solve in solves for one in solve.prepared]
    printed, fast = Interpreter([*prepared, *stage.equations], stage.sizes), {}
    for solve in solves:
        arguments = [fast.get(ref.var) or printed.array(ref.var)[None] for ref in solve.arguments]
        arguments = [a[0] if ref.var.role == "first" else a for a, ref in zip(arguments, solve.arguments, strict=True)]
        results = getattr(primitives, solve.routine)(arguments, *solve.options)
        fast |= {ref.var: result for ref, result in zip(solve.results, results, strict=True)}
    arrays = {var: result[0] for var, result in fast.items() if var.domain != "object"}
    assert len(arrays) >= 3
    for var, result in arrays.items():
        expected = printed.array(var)
        if stage.sequential and var.name.startswith("log_volume"):  # only a sequence's sum has a meaning
            result, expected = result.sum(), expected.sum()
        np.testing.assert_allclose(np.broadcast_to(result, expected.shape), expected, atol=1e-10, err_msg=var.name)
