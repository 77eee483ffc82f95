"""The equations as they are printed: Q, the updates and any expression of the E-step, still as sympy expressions.

They have the values of those that are run, and use only the nodes of `algebra`. They differ in three ways: a
coefficient goes by its own name, a list of covariates is a named design vector, and products of Gaussian latents are
named moments. The named arrays have the role `shown`.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

from sympy import Add, Expr, Mul, S, Tuple

from ...algebra.nodes import (
    Choose,
    Index,
    Inverse,
    Matrix,
    Ref,
    Same,
    Total,
    Var,
    free_indices,
    has_role,
    map_arguments,
    parts_of,
    replace_entries,
    total,
    variables,
)
from ...algebra.products import Product, contracted, monomials, products, summed
from ...algebra.tidy import joined, tidy, without_common_factors
from ...derive.derivation import Update
from ...derive.joint.stacking import LONGEST_WRITTEN_FORM, is_stack_index, unstacked
from ...derive.joint.terms import is_binary_dim
from ...derive.mstep.covariance import scatter_update
from ...derive.stage import Definition
from .collecting import like_terms, with_repeats_named
from .moments import Moments
from .rewriting import gathered
from .symbols import Symbols


class Equations:
    """`named` defines each array that the results so far read, after those that it reads itself."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols, self.derivation = symbols, symbols.derivation
        self.named: dict[Var, Definition] = {}
        self._members = {stack.var: stack.members for stack in self.derivation.stacks}
        self._moments = Moments(symbols)
        self._by_value: dict[Expr, Var] = {}

    @cached_property
    def q(self) -> Expr:
        return self.expression(self.derivation.q)

    @cached_property
    def steps(self) -> tuple[Update, ...]:
        """The M-step. One linear system along a vector axis has its solution as `value`."""
        return tuple(map(self.update, self.derivation.steps))

    def expression(self, expr: Expr) -> Expr:
        """Any expression of the derivation, with its short linear forms written out."""
        return self._with_names(unstacked(S(expr), self.derivation.stacks, LONGEST_WRITTEN_FORM))

    def name(self, value: Expr, stems: str, statistic: Expr | None = None, last: tuple[Index, ...] = ()) -> Ref:
        """An array that is defined as `value`, and is the posterior mean of `statistic` if that is given.

        Its axes are the value's free indices: rows and groups, states, vector axes, and then the `last` ones.
        """
        used, symbols = free_indices(value), self.symbols
        indices = [
            part for part in dict.fromkeys(parts_of(Tuple(statistic or 0, value))) if part in used and part not in last
        ]
        indices.sort(key=lambda index: (index.dim not in symbols.schema.plates, symbols.is_vector_axis(index)))
        indices += last
        slots = {index: symbols.slot(index.dim, n) for n, index in enumerate(indices)}
        key = Tuple(value, statistic or 0).xreplace(slots)
        if key not in self._by_value:
            if statistic is None:
                target = symbols.made_up(symbols.invent(stems), *slots.values())
            else:
                target = symbols.expectation(key[1], *slots.values())
            self._by_value[key], self.named[target.var] = target.var, Definition(target, key[0])
        return self._by_value[key].at(*indices)

    def shortened(self, exprs: Tuple) -> Tuple:
        """With names for what they repeat."""
        return with_repeats_named(exprs, lambda part: self.name(part, "ηζξκ" if part.is_Add else "pωqχ"))

    def _with_names(self, expr: Expr) -> Expr:
        return self._designs(self._moments.named(expr, self._product_moment))

    def _is_design(self, expr: Expr) -> bool:
        """Whether it is a list of covariates along a vector axis."""
        if not isinstance(expr, Choose) or not self.symbols.is_vector_axis(expr.args[0]) or has_role(expr, "param"):
            return False
        used = free_indices(Tuple(*expr.args[1:]))
        several = sum(option != 0 for option in expr.args[1:]) > 1
        return several and bool(used) and expr.args[0] not in used and not any(map(is_stack_index, used))

    def _designs(self, expr: Expr) -> Expr:
        """With each list of covariates by name: x, or 𝔼[x] if x holds Gaussian latents."""
        if not expr.has(Choose):
            return expr
        if not self._is_design(expr) or self._moments.is_spread(Add(*expr.args[1:])):
            return map_arguments(expr, self._designs)
        random = self._moments.in_latents(expr)
        design = self.name(random, "uxvφXwgs", last=expr.args[:1])
        return design if random == expr else self.name(expr, "", design, expr.args[:1])

    def _product_moment(self, a: Expr, b: Expr, covariance: Expr) -> Expr:
        """𝔼[ab], where a and b are given by their means."""
        if isinstance(a, Ref) and isinstance(b, Ref) and a.positions[-1] == b.positions[-1]:
            # One array serves every row or group, however it is reached.
            plate, own = a.positions[-1], Index(a.var.dims[-1])
            if not isinstance(plate, Index):
                return self._product_moment(*Tuple(a, b, covariance).xreplace({plate: own})).xreplace({own: plate})
        lists = tuple(factor.args[0] for factor in (a, b) if isinstance(factor, Choose))
        statistic = self._designs(self._moments.in_latents(a * b))
        if all(self._length(index) <= LONGEST_WRITTEN_FORM for index in lists):
            return self.name(self._listed(a * b + covariance, lists), "", statistic, lists)
        return self.name(self._designs(a * b) + self._listed(covariance, lists), "", statistic, lists)

    def _length(self, index: Index) -> int:
        sizes = {var.dims[-1]: len(members) for var, members in self._members.items()}
        return sizes.get(index.dim) or self.symbols.schema.dims[index.dim].size or 0

    def _listed(self, expr: Expr, axes: tuple[Index, ...]) -> Expr:
        """A vector or matrix as the list of its entries, or of its diagonal."""
        if not axes:
            return unstacked(expr, self.derivation.stacks, LONGEST_WRITTEN_FORM)
        rows = [self._listed(expr.xreplace({axes[0]: S(n)}), axes[1:]) for n in range(self._length(axes[0]))]
        if len(axes) == 2 and axes[0].dim == axes[1].dim:
            grid = [[row.xreplace({axes[1]: S(n)}) for n in range(len(rows))] for row in rows]
            if all(entry == 0 for m, row in enumerate(grid) for n, entry in enumerate(row) if m != n):
                return Same(*axes) * Choose(axes[0], *(row[n] for n, row in enumerate(grid)))
        return Choose(axes[0], *rows)

    def update(self, update: Update) -> Update:
        """With a stack as one vector, unless it is short and its members do not all play the same part."""
        if update.rule == "likelihood":
            return self._rewritten(self._by_member(update, set(self._members)))
        read = variables(S(update.counts or 0))
        if update.rule == "covariance" and read & self.symbols.spreads and all(var.role != "seen" for var in read):
            (entry,) = update.entries
            update = scatter_update(entry, self._symmetric(update.counts, *entry.positions[-2:]), update.normaliser)
        shown = self._rewritten(update)
        loose = Tuple(*shown.gradients, *(part for line in shown.hessian for part in line))
        uneven = {part.args[0].dim for part in loose.atoms(Choose) if is_stack_index(part.args[0])}
        short = {var for var, members in self._members.items() if len(members) <= LONGEST_WRITTEN_FORM}
        apart = {var for var in short if var.dims[-1] in uneven or update.rule == "linear" and len(update.entries) > 1}
        if not apart.isdisjoint(ref.var for ref in update.twins):
            shown = self._rewritten(self._by_member(update, apart))
        value = self._solution(shown) if shown.value is None else shown.value
        return replace(shown, value=value, profiled=tuple(map(self.update, update.profiled)))

    def _symmetric(self, expr: Expr, row: Index, column: Index) -> Expr:
        """(M + Mᵀ) / 2, with each term that holds a posterior covariance as a product of matrices."""

        def has_spread(part: Expr) -> bool:
            return not variables(part).isdisjoint(self.symbols.spreads)

        def opens(part: Expr) -> bool:
            return has_spread(part) or (part.is_Add or part.is_Mul) and {row, column} <= free_indices(part)

        def mirror(term: Expr) -> Expr:
            flips = {}
            for ref in (ref for ref in term.atoms(Ref) if self.symbols.array(ref.var).symmetric):
                ends = [at for at in ref.positions if isinstance(at, Index) and self.symbols.is_vector_axis(at)][-2:]
                flips[ref] = ref.xreplace(dict(zip(ends, ends[::-1], strict=True)))
            return term.xreplace(flips)

        terms = products(expr, opens)
        halves = [Product(S.Half) * term for term in terms if has_spread(Mul(*term.factors))]
        halves += [term.having(f.xreplace({row: column, column: row}) for f in term.factors) for term in halves]
        rest = (term for term in terms if not has_spread(Mul(*term.factors)))
        return gathered(summed([*rest, *like_terms(halves, mirror).values()]), self.symbols)

    def _rewritten(self, update: Update) -> Update:
        own = [ref.var for ref in update.twins]
        others = [stack for stack in self.derivation.stacks if stack.var not in own]

        def derivative(expr: Expr) -> Expr:
            expr = unstacked(expr, others, LONGEST_WRITTEN_FORM)
            return self._derivative(expr, linear=update.rule == "linear" or any(var in self._members for var in own))

        formulas = {name: getattr(update, name) for name in ("value", "counts", "normaliser")}
        hessian = [map(self._tidy, line) if update.rule == "newton" else line for line in update.hessian]
        return replace(
            update,
            gradients=tuple(map(derivative, update.gradients)),
            equations=tuple(map(derivative, update.equations)),
            hessian=tuple(tuple(map(derivative, line)) for line in hessian),
            **{name: self.expression(value) for name, value in formulas.items() if value is not None},
        )

    def _tidy(self, expr: Expr) -> Expr:
        return tidy(expr, self.symbols.normalised, lambda dim: is_binary_dim(dim, self.symbols.schema))

    def _derivative(self, expr: Expr, linear: bool) -> Expr:
        """Multiplied out as far as its moments need, with the terms of single members of a stack put in one list."""

        def opens(part: Expr) -> bool:
            held = not variables(part).isdisjoint(self._moments.means) or any(map(_pinned_axis, part.atoms(Same)))
            return held and not (part.is_Pow or isinstance(part, Choose))

        opened = self._deltas(expr)
        if not linear or (opened == expr and variables(expr).isdisjoint(self.symbols.spreads) and not _is_pinned(expr)):
            return self._with_names(expr)
        terms = [contracted(term) for term in products(opened, opens)]
        terms = self._moments.paired(terms, self._product_moment)
        loose = [term for term in terms if _is_pinned(Mul(*term.factors))]
        axes = tuple(sorted(filter(is_stack_index, free_indices(summed(loose))), key=str))
        rest = self._with_names(joined([term for term in terms if term not in loose]))
        return rest + self._listed(self._with_names(summed(loose)), axes)

    def _deltas(self, expr: Expr, spread: bool = False) -> Expr:
        """With each list along a stack as a sum of Kronecker deltas, unless it is a design vector."""
        if not expr.has(Choose):
            return expr
        if isinstance(expr, Choose) and is_stack_index(expr.args[0]) and (spread or not self._is_design(expr)):
            return Add(*(Same(expr.args[0], n) * option for n, option in enumerate(expr.args[1:])))
        return map_arguments(expr, lambda part: self._deltas(part, spread or self._moments.is_spread(expr)))

    def _by_member(self, update: Update, stacks: set[Var]) -> Update:
        """The same update, with an entry and an equation for each member of these stacks."""

        def members(ref: Ref) -> list[tuple[Ref, dict[Expr, Expr]]]:
            if ref.var not in stacks:
                return [(ref, {})]
            *leading, axis = ref.positions
            return [(var.at(*leading), {axis: S(n)}) for n, var in enumerate(self._members[ref.var])]

        def at(expr: Expr, positions: dict[Expr, Expr]) -> Expr:
            apart = [stack for stack in self.derivation.stacks if stack.var in stacks]
            return self._tidy(unstacked(expr.xreplace(positions), apart))

        rows, columns = (
            [(n, *member) for n, ref in enumerate(refs) for member in members(ref)]
            for refs in (update.entries + update.companions, update.twins)
        )
        own = [row for row in rows if row[0] < len(update.entries)]
        return replace(
            update,
            entries=tuple(ref for _, ref, _ in own),
            companions=tuple(ref for _, ref, _ in rows[len(own) :]),
            twins=tuple(ref for _, ref, _ in columns),
            gradients=tuple(at(update.gradients[n], row) for n, _, row in rows),
            equations=tuple(at(update.equations[n], row) for n, _, row in own if update.equations),
            hessian=tuple(
                tuple(at(update.hessian[n][m], row | column) for m, _, column in columns)
                for n, _, row in rows
                if columns
            ),
        )

    def normal_equations(self, update: Update) -> list[tuple[Expr, Expr]]:
        """The two sides of each equation of one of the linear `steps`: −Σ Hessian × unknown, and the constant."""
        unknowns = [var for ref in update.entries for var in (ref.var, *self._members.get(ref.var, ()))]
        sides = []
        for equation, slopes in zip(update.equations, update.hessian, strict=True):
            left = []
            for slope, twin in zip(slopes, update.twins, strict=True):
                unknown = Product.of(-twin, tuple(index for index in twin.positions if index not in update.batch))
                left += [contracted(unknown * term) for term in products(slope, _has_delta)]
            right = monomials(self._tidy(replace_entries(equation, dict.fromkeys(unknowns, lambda *_: S.Zero))))
            if len(update.entries) > 1:
                left, right = without_common_factors([left, right], lambda f: f.is_Pow and f.exp.is_negative)
            sides.append((summed(left), self._tidy(summed(right))))
        return sides

    def _solution(self, update: Update) -> Expr | None:
        """The solution of one array's normal equations along a vector axis, with the inverse of their matrix."""
        if update.rule != "linear" or len(update.entries) > 1 or self.is_partly_fixed(update):
            return None
        pairs = zip(update.entries[0].positions, update.twins[0].positions, strict=True)
        axes = [pair for pair in pairs if pair[0] not in update.batch]
        if len(axes) != 1 or not self.symbols.is_vector_axis(axes[0][0]):
            return None
        ((axis, twin),), ((_, constant),) = axes, self.normal_equations(update)
        inverse = Inverse(Matrix.over(-update.hessian[0][0], axis, twin), axis, twin)
        return total(inverse * constant.xreplace({axis: twin}), twin)

    def params(self, update: Update) -> list[Var]:
        """The declared parameters that an update sets."""
        return [var for ref in update.entries for var in self._members.get(ref.var, (ref.var,))]

    def is_partly_fixed(self, update: Update) -> bool:
        return any(fix.param == var.name for fix in self.derivation.fixes for var in self.params(update))


def _has_delta(expr: Expr) -> bool:
    """Whether it is a sum or a product with a delta between two axes in it."""
    deltas = (delta for delta in expr.atoms(Same) if all(isinstance(side, Index) for side in delta.args))
    return (expr.is_Add or expr.is_Mul or isinstance(expr, Total)) and next(deltas, None) is not None


def _pinned_axis(delta: Expr) -> bool:
    return is_stack_index(delta.args[0]) and bool(delta.args[1].is_Integer)


def _is_pinned(expr: Expr) -> bool:
    """Whether it holds a delta that picks out one member of a stack."""
    return any(map(_pinned_axis, expr.atoms(Same)))
