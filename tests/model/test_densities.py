"""Each log-density, support and expression against scipy and numpy."""

import itertools
import math

import numpy as np
import pytest
import sympy
from scipy import special, stats

from symem.algebra import nodes
from symem.algebra.functions import IMPOSSIBLE
from symem.model import check_model
from symem.model.families import builtin_names

FUNCTIONS = {
    "Add": lambda *terms: sum(terms),
    "Mul": lambda *factors: math.prod(factors),
    "Pow": lambda base, exponent: float(base) ** exponent,
    "exp": math.exp,
    "log": math.log,
    "sin": math.sin,
    "cos": math.cos,
    "Abs": abs,
    "LogGamma": special.gammaln,
    "LogRising": lambda order, a, d: math.lgamma(a + d) - math.lgamma(a),
    "LogGrowth": lambda a, d: math.log1p(d / a),
    "Logistic": special.expit,
    "Softplus": lambda x: np.logaddexp(0, x),
    "LogNormalCdf": special.log_ndtr,
    "LogBesselI": lambda order, x: math.log(special.iv(order, x)),
    "Same": lambda a, b: int(a == b),
    "Less": lambda a, b: int(a < b),
    "Whole": lambda x: int(x == round(x)),
    "Not": lambda a: 1 - a,
    "Both": lambda *parts: int(all(parts)),
    "Select": lambda condition, a, b: a if condition else b,
    "Choose": lambda position, *options: options[int(position)],
    "Total": np.sum,
    "LogSumExp": special.logsumexp,
    "Matrix": np.array,
    "LogDet": lambda matrix: np.linalg.slogdet(matrix)[1],
    "Inverse": lambda matrix, d, e: np.linalg.inv(matrix)[d, e],
}
SIZES = {"D": 3, "K": 2}


def evaluate(expr, arrays, at=None):
    """The number that an expression comes to. A free index is 0, and a made-up dim is named for its size."""
    at = at or {}
    if expr == IMPOSSIBLE:
        return -math.inf
    if expr.is_number:
        return int(expr) if expr.is_Integer else float(expr)
    if isinstance(expr, nodes.Index):
        return at.get(expr, 0)
    if isinstance(expr, nodes.Size):
        return SIZES[expr.dim]
    if isinstance(expr, nodes.Ref):
        return np.asarray(arrays[expr.var.name])[tuple(int(evaluate(p, arrays, at)) for p in expr.positions)]
    function = FUNCTIONS[type(expr).__name__]
    if not isinstance(expr, nodes.Binder):
        return function(*(evaluate(arg, arrays, at) for arg in expr.args))
    body, *indices = expr.args
    shape = [SIZES.get(index.dim) or int(index.dim[1:]) for index in indices]
    places = (dict(zip(indices, place, strict=True)) for place in itertools.product(*map(range, shape)))
    return function(np.reshape([evaluate(body, arrays, at | place) for place in places], shape))


def only_branch(text):
    model = check_model("dim N, D, K\n" + text)
    (branch,) = (model.priors or model.draws)[-1].branches
    return branch


SCALARS = {
    "Normal": ((0.3, 1.7), stats.norm(0.3, 1.7)),
    "LogNormal": ((0.3, 0.8), stats.lognorm(0.8, scale=math.exp(0.3))),
    "Exponential": ((1.7,), stats.expon(scale=1 / 1.7)),
    "Weibull": ((1.23456789, 12), stats.weibull_min(1.23456789, scale=12)),
    "Uniform": ((-1.5, 2.5), stats.uniform(-1.5, 4)),
    "Gamma": ((2.5, 1.7), stats.gamma(2.5, scale=1 / 1.7)),
    "InverseGamma": ((2.5, 1.7), stats.invgamma(2.5, scale=1.7)),
    "Beta": ((2.5, 1.7), stats.beta(2.5, 1.7)),
    "StudentT": ((4.5, 0.3, 1.7), stats.t(4.5, 0.3, 1.7)),
    "VonMises": ((0.3, 1.7), stats.vonmises(1.7, 0.3)),
    "Bernoulli": ((0.3,), stats.bernoulli(0.3)),
    "Binomial": ((7, 0.3), stats.binom(7, 0.3)),
    "Poisson": ((1.7,), stats.poisson(1.7)),
    "Geometric": ((0.3,), stats.geom(0.3, loc=-1)),
    "NegativeBinomial": ((1.7, 2.5), stats.nbinom(2.5, 2.5 / (2.5 + 1.7))),
}


def formal_values(family, arguments):
    return {formal.var.name: value for formal, value in zip(family.formals, arguments, strict=True)}


def test_every_builtin_is_compared():
    assert sorted(builtin_names()) == sorted(SCALARS)


@pytest.mark.parametrize("name", SCALARS)
def test_scalar_density_and_support(name):
    arguments, truth = SCALARS[name]
    branch = only_branch(f"observed y[i in N] ~ {name}({', '.join(map(str, arguments))})")
    assert branch.continuous == hasattr(truth, "logpdf")
    assert branch.needs == ()
    for x in (-2, -0.5, 0, 0.25, 0.9, 1, 2, 3, 8):
        expected = truth.logpdf(x) if branch.continuous else truth.logpmf(x)
        formals = formal_values(branch.family, arguments) | {"x": x}
        assert evaluate(branch.family.support, formals) == np.isfinite(expected)
        if np.isfinite(expected):
            assert evaluate(branch.family.log_density, formals) == pytest.approx(expected, rel=1e-12)
            assert evaluate(branch.log_density, {"y": [x]}) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", ["Normal", "LogNormal", "Exponential", "Weibull", "Uniform"])
def test_tails(name):
    arguments, truth = SCALARS[name]
    family = only_branch(f"observed y[i in N] ~ {name}({', '.join(map(str, arguments))})").family
    for x in (0.25, 2):
        formals = formal_values(family, arguments) | {"x": x}
        assert evaluate(family.log_survival, formals) == pytest.approx(truth.logsf(x), rel=1e-12)
        assert evaluate(family.log_cdf, formals) == pytest.approx(truth.logcdf(x), rel=1e-12)


@pytest.mark.parametrize(
    ("call", "y", "expected"),
    [
        ("Poisson(2e6)", 2_001_000, stats.poisson.logpmf(2_001_000, 2e6)),
        ("Gamma(5000, 3)", 1700, stats.gamma.logpdf(1700, 5000, scale=1 / 3)),
        ("Normal(1.7e9, 0.5)", 1.7e9 + 300, stats.norm.logpdf(300, 0, 0.5)),
    ],
)
def test_logs_are_taken_before_anything_overflows(call, y, expected):
    branch = only_branch(f"observed y[i in N] ~ {call}")
    assert evaluate(branch.log_density, {"y": [y]}) == pytest.approx(expected, rel=1e-8)


def test_a_certain_outcome_has_log_zero_and_not_nan():
    log_density = only_branch("observed y[i in N] ~ Bernoulli(1)").log_density
    assert log_density.has(IMPOSSIBLE)
    assert not log_density.has(sympy.zoo, sympy.nan)


RANDOM = np.random.default_rng(0)
M, V, X = RANDOM.normal(size=3), RANDOM.uniform(1, 2, size=3), RANDOM.normal(size=3)
W, P = RANDOM.normal(size=(3, 2)), RANDOM.dirichlet([3, 3, 3])
COV, SCALE = stats.wishart.rvs(5, np.eye(3), size=2, random_state=RANDOM)
ARRAYS = {"m": M, "v": V, "W": W, "p": P, "S": COV, "T": SCALE, "s": 1.3}
DECLARED = {"m": "m[D] : real", "v": "v[D] : positive", "W": "W[D, K] : real", "p": "p[D] : simplex"}
DECLARED |= {"S": "S[D, D] : covariance", "T": "T[D, D] : covariance", "s": "s : positive"}


def params(names):
    return "".join(f"param {DECLARED[name]}\n" for name in names)


def normal(mean, covariance):
    return stats.multivariate_normal(mean, covariance).logpdf(X)


@pytest.mark.parametrize(
    ("used", "call", "y", "expected"),
    [
        ("mS", "MultivariateNormal(m, S)", X, normal(M, COV)),
        ("Ss", "MultivariateNormal(0, S / s)", X, normal(0 * M, COV / 1.3)),
        ("mv", "MultivariateNormal(m, diag(v))", X, normal(M, np.diag(V))),
        ("s", "MultivariateNormal(1, s^2 * identity(D))", X, normal(np.ones(3), 1.69 * np.eye(3))),
        ("Wv", "MultivariateNormal(0, W @ transpose(W) + diag(v))", X, normal(0 * M, W @ W.T + np.diag(V))),
        (
            "s",
            "MultivariateNormal([1, 2, s], [[2, s, 0], [s, 3, 0], [0, 0, 1]])",
            X,
            normal([1, 2, 1.3], [[2, 1.3, 0], [1.3, 3, 0], [0, 0, 1]]),
        ),
        ("p", "Multinomial(p)", [4, 0, 2], stats.multinomial.logpmf([4, 0, 2], 6, P)),
        ("v", "Dirichlet(v)", P, stats.dirichlet.logpdf(P, V)),
        ("s", "Dirichlet(s)", P, stats.dirichlet.logpdf(P, [1.3] * 3)),
    ],
)
def test_vector_density(used, call, y, expected):
    branch = only_branch(params(used) + f"observed y[i in N, D] ~ {call}")
    assert evaluate(branch.log_density, ARRAYS | {"y": [y]}) == pytest.approx(expected, rel=1e-12)
    assert all(evaluate(need, ARRAYS) == 1 for need, _ in branch.needs)


def test_inverse_wishart():
    text = params("ST") + "observed y[i in N, D] ~ MultivariateNormal(0, S)\nprior S ~ InverseWishart(5.5, T)"
    expected = stats.invwishart.logpdf(COV, 5.5, SCALE)
    assert evaluate(only_branch(text).log_density, ARRAYS) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("used", "p", "expected"),
    [("p", "p", P), ("m", "softmax(m)", special.softmax(M)), ("s", "[1, s, 1] / (2 + s)", np.array([1, 1.3, 1]) / 3.3)],
)
def test_categorical(used, p, expected):
    branch = only_branch(params(used) + f"observed y[i in N] ~ Categorical({p})")
    assert [evaluate(branch.log_density, ARRAYS | {"y": [y]}) for y in range(3)] == pytest.approx(np.log(expected))
    assert branch.needs == ()


@pytest.mark.parametrize(
    ("used", "text", "expected"),
    [
        ("s", "-s^2 + 2^3^2 / 4 / 8 - 1 - 1", -1.69 + 14),
        ("mWv", "(m * v) @ W @ [1, 2] - (W @ transpose(W))[0, 2]", (M * V) @ W @ [1, 2] - (W @ W.T)[0, 2]),
        ("mW", "sum(k * m[d] * W[d, k] for d in D, k in K) + sum(m) / D", M @ W[:, 1] + M.mean()),
        ("m", "sum(m[d] * sum(m[e] for e in D) for d in D)", M.sum() ** 2),
        ("m", "sum(abs(m) if m < 0 else 0) + sum(1 for d in D)", -M[M < 0].sum() + 3),
        ("W", "softmax(W)[2, 1]", special.softmax(W, axis=1)[2, 1]),
        ("s", "gamma(s) + loggamma(s) + factorial(3)", special.gamma(1.3) + special.gammaln(1.3) + 6),
        ("s", "besseli(1, s) + logistic(s)", special.iv(1, 1.3) + special.expit(1.3)),
        ("s", "normal_cdf(s) + sin(s) * cos(pi) + log(sqrt(s))", special.ndtr(1.3) - math.sin(1.3) + math.log(1.3) / 2),
        ("s", "(s > 1) + 2 * (s <= 1 or s != 2) + 4 * (not s >= 1) + 8 * (sqrt(2) < 1.5)", 11),
        ("s", "s * 1.0000001^1e7 * 12^0.123456789", 1.3 * math.exp(1e7 * math.log1p(1e-7)) * 12**0.123456789),
    ],
)
def test_expression(used, text, expected):
    mean = only_branch(params(used) + f"observed y[i in N] ~ Normal({text}, 1)").arguments[0].value
    assert evaluate(mean, ARRAYS) == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize(
    ("call", "words", "good", "bad"),
    [
        ("Poisson(1 + a)", "the rate must not be negative", -1, -1.5),
        ("Normal(0, 1 + a)", "the sd must be above 0", 0, -1),
        ("Bernoulli(2 * a)", "p must lie in [0, 1]", 0.5, 0.6),
        ("Categorical([a^2, 0.75])", "the probabilities must sum to 1", 0.5, 0.6),
        ("Categorical([a, 1 - a])", "the probabilities must not be negative", 0.5, 1.1),
    ],
)
def test_needs(call, words, good, bad):
    ((need, said),) = only_branch(f"param a : real\nobserved y[i in N] ~ {call}").needs
    assert (said, evaluate(need, {"a": good}), evaluate(need, {"a": bad})) == (words, 1, 0)


def test_a_known_matrix_must_be_symmetric():
    text = "const C[D, D] = [[2, 1, 0], [1, 2, 0], [0, 0, 1]]\nobserved y[i in N, D] ~ MultivariateNormal(0, C)"
    needs = {words: need for need, words in only_branch(text).needs}
    symmetric = needs["the covariance must be symmetric"]
    assert (evaluate(symmetric, {"C": COV}), evaluate(symmetric, {"C": np.triu(COV)})) == (1, 0)


@pytest.mark.parametrize(
    "body", ["a / x^(a + 1) if x > 1 else 0", "0 if x <= 1 else a * x^(-a - 1)", "(x > 1) * a * x^(-a - 1)"]
)
def test_a_users_density_is_narrowed(body):
    text = f"density F(x : positive | a : positive) = {body}\nparam s : positive\nobserved y[i in N] ~ F(s)"
    branch = only_branch(text)
    assert [evaluate(branch.support, {"y": [y]}) for y in (0.5, 1, 2)] == [0, 0, 1]
    assert evaluate(branch.log_density, {"y": [2], "s": 1.3}) == pytest.approx(stats.pareto.logpdf(2, 1.3))
