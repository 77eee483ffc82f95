"""The cases in which sympy's own sums and logarithms go wrong."""

import math

from sympy import Abs, exp

from symem.algebra.calculus import degree, gradient
from symem.algebra.functions import log
from symem.algebra.logs import log_of
from symem.algebra.matrices import log_det
from symem.algebra.nodes import Inverse, Matrix, Size, Var, fresh, replace_entries, total
from symem.algebra.products import Kronecker, monomials
from symem.algebra.separation import separate

mu, sigma = Var("mu", "param", ("K",)), Var("sigma", "param", ("K",), "positive")
x, group = Var("x", "observed", ("N",)), Var("group", "input", ("N",), "level", "K")
i, k, other = fresh("N"), fresh("K"), fresh("K")


def test_a_derivative_of_a_sum_is_one_term():
    assert gradient(total(mu.at(k) ** 2, k), mu.at(k)) == 2 * mu.at(k)


def test_a_factor_becomes_an_indicator():
    slope = gradient(total((x.at(i) - mu.at(group.at(i))) ** 2, i), mu.at(k))
    assert slope == -2 * total(Kronecker(k, group.at(i)) * (x.at(i) - mu.at(k)), i)


def test_substitution_does_not_capture():
    summed = total(mu.at(k) * sigma.at(other), k)
    assert summed.xreplace({other: k}) == total(mu.at(other) * sigma.at(k), other)
    nested = replace_entries(total(mu.at(k), k), {mu: lambda at: total(sigma.at(other) ** sigma.at(at), other)})
    body, (outer, inner) = nested.opened()
    assert body == sigma.at(inner) ** sigma.at(outer)


def test_a_sum_of_a_constant_is_a_multiple():
    assert total(x.at(i), k) == Size("K") * x.at(i)


def test_the_derivative_of_a_log_determinant_is_the_inverse():
    covariance = Var("S", "param", ("K", "K"), "covariance")
    matrix = Matrix.over(covariance.at(k, other), k, other)
    assert gradient(log_det(covariance.at, "K"), covariance.at(k, other)) == Inverse(matrix, k, other)


def test_a_logarithm_respects_signs():
    assert log_of(mu.at(k) ** 2) == 2 * log(Abs(mu.at(k), evaluate=False))
    assert log_of(sigma.at(k) * mu.at(k) * x.at(i)) == log(sigma.at(k)) + log(mu.at(k) * x.at(i))


def test_separation_keeps_a_residual_whole():
    term = total((x.at(i) - mu.at(k)) ** 2 / sigma.at(k) ** 2, i)
    ((function, coefficient),) = separate(monomials(term), [sigma])
    assert (function, coefficient.expr) == (sigma.at(k) ** -2, total((x.at(i) - mu.at(k)) ** 2, i))


def test_degree():
    assert degree(total((x.at(i) - mu.at(k)) ** 2 / sigma.at(k), i), [mu]) == 2
    assert degree(exp(mu.at(k)), [mu]) == math.inf
