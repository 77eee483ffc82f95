"""Finding second moments of Gaussian latents in a sum: mᵢmᵢᵀ + Vᵢ is 𝔼[uᵢuᵢᵀ].

For a and b linear in the latents, 𝔼[ab] = 𝔼[a] 𝔼[b] + Cov(a, b). A product of means is renamed only where every term
of that covariance stands beside it, so the sum keeps its value.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations

from sympy import Expr, Mul, S

from ...algebra.calculus import tangent
from ...algebra.nodes import Choose, Index, Previous, Ref, Total, Var, map_arguments, replace_entries, variables
from ...algebra.products import Product, monomials, products, summed
from .collecting import like_terms
from .symbols import Symbols

Namer = Callable[[Expr, Expr, Expr], Expr]  # 𝔼[a], 𝔼[b] and Cov(a, b) -> an entry of the array 𝔼[ab]


class Moments:
    """`means` has the arrays of the Gaussian latents' posterior means."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        self.means = {mean.var for _, mean, _ in symbols.covariances}

    def in_latents(self, expr: Expr) -> Expr:
        """With each latent in the place of its mean."""

        def latent(var: Var, *positions: Expr) -> Expr:
            own, statistic = self._symbols.means[var]
            return statistic.xreplace(dict(zip(own.positions, positions, strict=True)))

        return replace_entries(expr, {var: lambda *at, var=var: latent(var, *at) for var in self.means})

    def is_spread(self, expr: Expr) -> bool:
        """Whether each of its terms has a posterior covariance as a factor."""
        if expr.is_Add or expr.is_Mul:
            return (all if expr.is_Add else any)(map(self.is_spread, expr.args))
        return self.is_spread(expr.args[0]) if isinstance(expr, Total) else _is_entry(expr, self._symbols.spreads)

    def named(self, expr: Expr, name: Namer) -> Expr:
        """With the second moments in each of its sums by name."""
        if variables(expr).isdisjoint(self._symbols.spreads):
            return expr
        expr = map_arguments(expr, lambda part: self.named(part, name))
        if not expr.is_Add:
            return expr
        terms = monomials(expr)
        paired = self.paired(terms, name)
        return summed(paired) if len(paired) < len(terms) else expr

    def paired(self, terms: list[Product], name: Namer) -> list[Product]:
        """The terms of a sum, with each product of means and its covariance as one."""
        left = like_terms(terms)
        for key, term in list(left.items()):
            for a, b, rest in self._pairs(term):
                covariance = self._covariance(a, b)
                needed = like_terms([rest * part for part in products(covariance, lambda part: not part.is_Pow)])
                if needed and all(k in left and left[k].coefficient == one.coefficient for k, one in needed.items()):
                    left = {k: one for k, one in left.items() if k not in needed}
                    left[key] = rest * Product.of(name(a, b, covariance))
                    break
        return list(left.values())

    def _pairs(self, term: Product) -> Iterator[tuple[Expr, Expr, Product]]:
        """Each two factors that are means, or lists that hold means, and the rest of the term."""
        factors = [one for f in term.factors for one in ([f.base] * 2 if f.is_Pow and f.exp == 2 else [f])]
        random = [
            factor
            for factor in factors
            if _is_entry(factor, self.means)
            or isinstance(factor, Choose)
            and self._symbols.is_vector_axis(factor.args[0])
            and not variables(factor).isdisjoint(self.means)
        ]
        for a, b in combinations(sorted(random, key=lambda factor: (factor.has(Previous), str(factor))), 2):
            yield a, b, term.having([Mul(*term.factors) / a / b])

    def _covariance(self, a: Expr, b: Expr) -> Expr:
        return tangent(a, self.means, lambda one: tangent(b, self.means, lambda other: self._between(one, other)))

    def _between(self, a: Ref, b: Ref) -> Expr:
        """The entry of a covariance array that belongs to two entries of means."""
        for covariance, *means in self._symbols.covariances:
            for pair in ((a, b), (b, a)):
                if [mean.var for mean in means] == [ref.var for ref in pair]:
                    own, given = (first.positions + second.positions for first, second in (means, pair))
                    at = {index: there for index, there in zip(own, given, strict=True) if isinstance(index, Index)}
                    if tuple(position.xreplace(at) for position in own) == given:
                        return covariance.xreplace(at)
        return S.Zero  # they belong to different stages, which are independent given the states


def _is_entry(expr: Expr, arrays: set[Var]) -> bool:
    return isinstance(expr, Ref) and expr.var in arrays
