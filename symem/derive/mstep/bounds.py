"""A lower bound on Q that touches it at the current parameters, and has no sum of them inside a logarithm.

With c ≥ 0, and each u a product of nonnegative factors:

- split: c log Σ uⱼ ≥ c Σ rⱼ log uⱼ + const, where rⱼ is uⱼ's share of the sum at the current parameters;
- tangent: −c log s ≥ −c s / s⁽ᵗ⁾ + const;
- mean: −c Π xⱼ^aⱼ ≥ −c Π xⱼ⁽ᵗ⁾^aⱼ Σ (aⱼ / a) (xⱼ / xⱼ⁽ᵗ⁾)^a, with a = Σ aⱼ. It parts entries of one parameter.
  Where a < 1, a constant makes up the rest, so that a root gives way to its tangent.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

from sympy import Add, Expr, Mul, S, Tuple

from ...algebra.functions import LogGrowth, log
from ...algebra.logs import log_of
from ...algebra.nodes import (
    Index,
    Ref,
    Total,
    Var,
    free_indices,
    fresh,
    map_arguments,
    parts_of,
    replace_entries,
    total,
    variables,
)
from ...algebra.products import Kronecker, Product, contracted, monomials, products, summed
from ...runtime.schema import Schema
from ..derivation import Bound, Relation, Update
from ..stage import Definition
from .signs import Signs

Solver = Callable[[Expr, Var], Update | None]  # the closed form of one parameter in an objective, if it has one


def bounded_updates(q: Expr, params: Sequence[Var], signs: Signs, solve: Solver) -> list[Update]:
    """The closed forms that bounds give. Parameters share a bound as long as none of them needs another's new value."""
    blocks: list[list[Update]] = []
    for var in params:
        if (alone := _solved(q, [var], signs, solve)) is None:
            continue
        earlier = [update.entries[0].var for update in blocks[-1]] if blocks else []
        together = _solved(q, [*earlier, var], signs, solve) if earlier else None
        blocks[len(blocks) - bool(together) :] = [together or alone]
    return [update for block in blocks for update in block]


def _solved(q: Expr, block: list[Var], signs: Signs, solve: Solver) -> list[Update] | None:
    maker = _Minorant(block, signs)
    terms = [part for term in monomials(q) if maker.holds(term.expr) for part in maker.opened(term)]
    terms = [part for term in _without_cases(terms, signs.schema) for part in maker.below(term)]
    if not maker.relations:
        return None
    surrogate = summed(part for term in terms for part in maker.parted(term))
    written, updates = maker.without_shares(surrogate), []
    for var in block:
        update = solve(written, var)
        if update is None or update.value is None or maker.holds(update.value):
            return None
        updates.append(update)
    bound = Bound(
        {old: var for var, old in maker.old.items()},
        tuple(dict.fromkeys(maker.relations.values())),
        maker.without_sums(surrogate),
    )
    # Alone, a parameter needs no mark on its old value: x ← x × a ratio.
    finished = (lambda expr: bound.at_current(maker.without_sums(expr))) if len(block) == 1 else maker.without_sums
    return [
        replace(
            update,
            gradients=tuple(map(maker.without_sums, update.gradients)),
            equations=tuple(map(maker.without_sums, update.equations)),
            value=finished(update.value),
            counts=update.counts and finished(update.counts),
            normaliser=update.normaliser and maker.without_sums(update.normaliser),
            bound=bound,
        )
        for update in updates
    ]


def _without_cases(terms: list[Product], schema: Schema) -> list[Product]:
    """A term that is there for each entry of a list, whichever is observed, once and without that condition."""
    groups: dict[Expr, list[tuple[Expr, Product]]] = {}
    others = []
    for term in terms:
        tests, rest = term.split(lambda f: isinstance(f, Kronecker) and f.args[1].is_Integer and _cases(f, schema) > 0)
        if len(tests) == 1:
            groups.setdefault(term.having([tests[0].args[0], *rest]).expr, []).append((tests[0], term))
        else:
            others.append(term)
    for group in groups.values():
        test, term = group[0]
        if sorted(test.args[1] for test, _ in group) == list(range(_cases(test, schema))):
            others.append(term.having(factor for factor in term.factors if factor != test))
        else:
            others += [term for _, term in group]
    return others


def _cases(test: Expr, schema: Schema) -> int:
    """How many values the tested entry can take, if no setting changes that; else 0."""
    dim = schema.dims.get(test.args[0].var.of or "") if isinstance(test.args[0], Ref) else None
    return 0 if dim is None else len(dim.levels or ()) or (dim.size or 0) * dim.name.startswith("#")


def _is_sum(expr: Expr) -> bool:
    return bool(expr.is_Add) or isinstance(expr, Total)


class _Minorant:
    """Bounds the terms of Q in one block of parameters, and notes each relation that it uses.

    While the bound is solved, each sum at the current parameters is one named array. So it stays a function of the
    row, and never becomes a table over every combination of the levels that the row reads.
    """

    def __init__(self, block: Collection[Var], signs: Signs) -> None:
        self._signs = signs
        self.old = {var: Var(f"{var.name} old", "param", var.dims, var.domain) for var in block}
        self.relations: dict[Expr, Relation] = {}
        self._named: dict[Expr, Definition] = {}
        self._slots: dict[tuple[str, int], Index] = {}

    def holds(self, expr: Expr) -> bool:
        return not variables(expr).isdisjoint(self.old)

    def _has_logged_sum(self, expr: Expr) -> bool:
        return any(_is_sum(node.args[0]) and self.holds(node) for node in expr.atoms(log))

    def opened(self, term: Product) -> list[Product]:
        """Multiplied out until each logarithm of a sum is a factor."""
        body = Mul(*term.factors).replace(lambda f: isinstance(f, LogGrowth) and self.holds(f), LogGrowth.written)
        outer = Product(term.coefficient, (), term.over)
        return [contracted(outer * product) for product in products(body, self._has_logged_sum)]

    def below(self, term: Product) -> Iterator[Product]:
        """Terms whose sum, with a constant, lies below this one and touches it."""
        for part in self.opened(term):
            inner, weights = part.split(self.holds)
            lower = None
            if len(inner) == 1 and isinstance(inner[0], log) and _is_sum(inner[0].args[0]):
                lower = self._below_log(inner[0].args[0], self._signs.of(part.coefficient, weights))
            if lower is None:
                yield from [part] * bool(inner)
                continue
            for piece in monomials(lower):
                yield from self.below(part.having(weights) * piece)

    def _below_log(self, sum_: Expr, sign: int) -> Expr | None:
        """What takes the place of log(sum), in a term whose coefficient has this sign."""
        if (rewritten := self._signs.without_differences(sum_, self.old)) != sum_:
            self._note("identity", sum_, rewritten)
            return log_of(rewritten)
        if not sign or not self._signs.is_nonnegative(sum_):
            return None
        if sign < 0:
            self._note("tangent", -log(sum_), -sum_ / self._at_old(sum_))
            return Add(*filter(self.holds, Add.make_args(sum_))) / self._sum(sum_)
        terms = list(self._terms(sum_))
        if len(terms) == 1 and not terms[0][1]:
            return None
        shared = [(self._share(u, sum_, over), u, over) for u, over in terms if self.holds(u)]
        right = Add(*(total(share * log(u), *over) for share, u, over in shared))
        shares = tuple(Definition(share, self._at_old(u) / self._at_old(sum_)) for share, u, _ in shared)
        self._note("split", log(sum_), right, shares)
        return Add(*(total(share * self._log_of_factors(u), *over) for share, u, over in shared))

    def _log_of_factors(self, product: Expr) -> Expr:
        """The logarithm of a product of nonnegative factors, less a constant."""
        return Add(*map(log_of, filter(self.holds, Mul.make_args(product))))

    def _terms(self, sum_: Expr) -> Iterator[tuple[Expr, tuple[Index, ...]]]:
        """Each term of a sum, and the indices that it runs over."""
        for term in self._signs.terms(sum_):
            sums = [factor for factor in Mul.make_args(term) if isinstance(factor, Total) and self.holds(factor)]
            body, over = sums[0].opened() if sums else (term, ())
            yield (term / sums[0] * body if sums else term), over

    def parted(self, term: Product) -> list[Product]:
        """With the mean inequality applied to each product that holds several entries of one parameter, or a root."""
        opened = products(Mul(*term.factors), self.holds)
        parts = [Product(term.coefficient, (), term.over) * product for product in opened]
        lower = [self._below_product(part) for part in parts]
        if not any(lower):
            return [term]
        return [piece for part, pieces in zip(parts, lower, strict=True) for piece in pieces or [part]]

    def _below_product(self, term: Product) -> list[Product]:
        inner, weights = term.split(self.holds)
        powers = [pair for factor in inner for pair in _powers(factor)]
        moving = [(base, power) for base, power in powers if self.holds(base)]
        is_monomial = all(isinstance(base, Ref) and power.is_Rational and power > 0 for base, power in moving)
        if not is_monomial or len({base.var for base, _ in moving}) != 1 or (len(moving) == 1 and moving[0][1] >= 1):
            return []
        if self._signs.of(term.coefficient, [*weights, *(base for base, _ in powers)]) >= 0:
            return []
        product, whole = Mul(*(base**power for base, power in moving)), sum(power for _, power in moving)
        old, degree = self._at_old(product), max(whole, S.One)
        above = [power / degree * old * base**degree / self._at_old(base) ** degree for base, power in moving]
        self._note("mean", product, Add(*above, (1 - whole / degree) * old))
        rest = [*weights, *(base**power for base, power in powers if not self.holds(base))]
        return [term.having([*rest, piece]) for piece in above]

    def _at_old(self, expr: Expr) -> Expr:
        return expr.xreplace(self.old)

    def _standard(self, expr: Expr) -> dict[Index, Index]:
        """A renaming under which expressions that differ only in their free indices are equal."""
        used = free_indices(expr)
        indices = sorted(dict.fromkeys(part for part in parts_of(expr) if part in used), key=lambda index: index.dim)
        return {index: self._slots.setdefault((index.dim, n), fresh(index.dim)) for n, index in enumerate(indices)}

    def _note(self, rule: str, left: Expr, right: Expr, shares: tuple[Definition, ...] = ()) -> None:
        key = Tuple(left, rule == "identity").xreplace(self._standard(left))
        self.relations.setdefault(key, Relation(rule, left, right, shares))

    def _array(self, value: Expr, role: str, last: tuple[Index, ...] = ()) -> Ref:
        renaming = self._standard(value)
        axes = sorted(renaming, key=lambda index: (index in last, index.dim not in self._signs.schema.plates))
        key = Tuple(value.xreplace(renaming), role == "share")
        if key not in self._named:
            var = Var(f"#{role}{len(self._named)}", role, tuple(axis.dim for axis in axes), "positive")
            self._named[key] = Definition(var.at(*axes).xreplace(renaming), key[0])
        back = {slot: index for index, slot in renaming.items()}
        return self._named[key].target.xreplace(back)

    def _sum(self, sum_: Expr) -> Ref:
        return self._array(self._at_old(sum_), "posterior")

    def _share(self, term: Expr, sum_: Expr, over: tuple[Index, ...]) -> Ref:
        return self._array(self._at_old(term) / self._sum(sum_), "share", over)

    def _written(self, expr: Expr, role: str) -> Expr:
        named = (one for one in self._named.values() if one.target.var.role == role)
        return replace_entries(expr, {one.target.var: partial(_value_at, one) for one in named})

    def without_shares(self, expr: Expr) -> Expr:
        return self._written(expr, "share")

    def without_sums(self, expr: Expr) -> Expr:
        return self._written(expr, "posterior")


def _value_at(definition: Definition, *positions: Expr) -> Expr:
    return definition.value.xreplace(dict(zip(definition.target.positions, positions, strict=True)))


def _powers(factor: Expr) -> list[tuple[Expr, Expr]]:
    base, power = factor.as_base_exp() if factor.is_Pow else (factor, Mul())
    if base.is_Mul:
        return [(inner, own * power) for part in base.args for inner, own in _powers(part)]
    return [(base, power)]


def within_sums(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Apply `change` to each outermost sum."""
    return change(expr) if isinstance(expr, Total) else map_arguments(expr, partial(within_sums, change=change))
