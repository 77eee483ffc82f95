import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special

from symem.runtime.arrays.special import safe_log, softplus
from symem.runtime.solvers.quadrature import Method, Rule, adaptive_nodes

pytestmark = pytest.mark.filterwarnings("error")

# A log integrand, and the log of its integral.
SHAPES = {
    "log of a gamma": (lambda z: 9 * z - np.exp(z), special.gammaln(9)),
    "logit of a beta": (lambda z: 8 * z - 28 * softplus(z), special.betaln(8, 20)),
    "not concave": (lambda z: -15.5 * np.log1p(z * z / 30), special.betaln(0.5, 15) + np.log(30) / 2),
}


def hermite_nodes(potential, dimension, count):
    return adaptive_nodes(potential, dimension, Rule(Method.HERMITE, count))


def log_integral(potential, dimension, count):
    nodes, log_weights = hermite_nodes(potential, dimension, count)
    assert nodes.shape[-3:-1] == (dimension, count**dimension)
    with np.errstate(all="ignore"):
        return special.logsumexp(potential(nodes) + log_weights, axis=-2)


def scattered(seed, dimension, distance):
    rng = np.random.default_rng(seed)
    scale = 10 ** rng.uniform(-6, 6, (2, dimension, 1, 60))
    return scale * distance * rng.normal(size=scale.shape), scale


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("dimension", [1, 2])
def test_exact_for_a_gaussian_far_away_at_any_scale(count, dimension):
    centre, scale = scattered(0, dimension, 1e3)
    mixing = np.array([[1, 0], [5, 1]])[:dimension, :dimension]

    def potential(x):
        return -(np.einsum("ab,sbmn->samn", mixing, (x - centre) / scale) ** 2).sum(axis=-3) / 2

    expected = np.log(scale * np.sqrt(2 * np.pi)).sum(axis=(1, 2))
    assert_allclose(log_integral(potential, dimension, count), expected, atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_one_dimension(shape):
    (function, expected), (centre, scale) = SHAPES[shape], scattered(1, 1, 100)
    result = log_integral(lambda x: function((x - centre) / scale)[:, 0], 1, 41)
    assert_allclose(result, expected + np.log(scale[:, 0, 0]), atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES)
def test_two_dimensions(shape):
    (function, expected), (centre, scale) = SHAPES[shape], scattered(2, 2, 5)

    def potential(x):
        u, v = np.moveaxis((x - centre) / scale, 1, 0)
        return function(u) + function(v - 2 * u)

    assert_allclose(log_integral(potential, 2, 25), 2 * expected + np.log(scale).sum(axis=(1, 2)), atol=1e-7)


def random_intercepts(successes, spread=1.0):
    return lambda x: (successes * (x - 1) - 10 * softplus(x - 1) - (x / spread) ** 2 / 2)[..., 0, :, :]


def test_an_ordinary_posterior_takes_few_calls():
    potential, calls = random_intercepts(np.arange(11)), []
    hermite_nodes(lambda x: calls.append(x) or potential(x), 1, 5)
    assert len(calls) <= 8
    expected = integrate.quad_vec(lambda x: np.exp(potential(np.full((1, 1, 1), x))[0]), -12, 12, epsrel=1e-13)[0]
    assert_allclose(log_integral(potential, 1, 31), np.log(expected), atol=1e-10)


def test_a_coarse_rule_is_still_smooth_in_the_parameters():
    result = log_integral(random_intercepts(0, np.linspace(0.5, 3, 4000)), 1, 3)
    assert np.abs(np.diff(result, 4)).max() < 1e-7


def test_no_unit_depends_on_another():
    successes, spread = np.array([3, 0, np.nan, 10, 400]), np.array([1, 50, 1, 1e-5, 1])
    nodes, log_weights = hermite_nodes(random_intercepts(successes, spread), 1, 5)
    for unit in range(5):
        alone = hermite_nodes(random_intercepts(successes[unit], spread[unit]), 1, 5)
        assert_array_equal(nodes[..., unit], alone[0][..., 0])
        assert_array_equal(log_weights[..., unit], alone[1][..., 0])


@pytest.mark.parametrize(
    ("function", "expected", "tolerance"),
    [
        (lambda x: 50 * safe_log(np.maximum(-x - 2, 0)) + x + 2, special.gammaln(51), 1e-9),
        (lambda x: -np.abs(x - 0.3), np.log(2), 0.02),
        (lambda x: -((x - 0.3) ** 4), np.log(2) + special.gammaln(1.25), 1e-4),
    ],
    ids=["unsound at the start", "kink", "flat top"],
)
def test_awkward_integrands(function, expected, tolerance):
    assert_allclose(log_integral(lambda x: function(x[0]), 1, 31), expected, atol=tolerance)


def test_leaves_a_minimum():
    nodes, _ = hermite_nodes(lambda x: -((x[0] ** 2 - 4) ** 2), 1, 1)
    assert_allclose(np.abs(nodes), 2, atol=1e-3)


@pytest.mark.parametrize("slope", [0, 1, np.nan])
def test_no_mode_gives_no_number(slope):
    assert np.isnan(hermite_nodes(lambda x: slope * x[0], 1, 3)[1]).all()


AWKWARD = {
    "wide": lambda x: -x * x / 5000 - 4 * softplus(x - 2),
    "heavy tail": lambda x: -np.log1p(x * x) - 3 * softplus(x),
    "narrow mirror modes": lambda x: -x * x / 8 - (4 - x * x) ** 2 / 2e-4,
    "kink": lambda x: -np.abs(x) - (x - 0.7) ** 2 / 2,
    "step": lambda x: -x * x / 2 - 2 * (x > 0.7),
}


@pytest.mark.parametrize(("dimension", "count", "tolerance"), [(1, 240, 3e-6), (2, 170, 1e-4)])
@pytest.mark.parametrize("shape", AWKWARD)
def test_panels_follow_any_shape(shape, dimension, count, tolerance):
    function, (v, step) = AWKWARD[shape], np.linspace(-20, 20, 1_000_001, retstep=True)
    expected = special.logsumexp(function(np.sinh(v)), b=np.cosh(v) * step)
    if shape == "step":
        expected = np.log(np.sqrt(2 * np.pi) * (special.ndtr(0.7) + special.ndtr(-0.7) / np.e**2))

    def potential(x):
        return function(x[0]) + sum(function(second - x[0] / 2) for second in x[1:])

    nodes, log_weights = adaptive_nodes(potential, dimension, Rule(Method.PANELS, count))
    assert_allclose(special.logsumexp(potential(nodes) + log_weights), dimension * expected, atol=tolerance, rtol=0)
