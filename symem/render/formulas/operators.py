"""Readable expressions as boxes: sums, products and matrix products. What they are made of is written by `atoms`."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from sympy import Expr, Mul, S

from ...algebra.nodes import (
    Choose,
    Early,
    First,
    Index,
    Indicator,
    Inverse,
    Largest,
    Not,
    Ref,
    Same,
    Total,
    free_indices,
)
from .atoms import Atoms, Axes
from .boxes import (
    ONE,
    THIN,
    TRANSPOSE,
    Binding,
    Box,
    Fenced,
    Fraction,
    Glyph,
    Root,
    Row,
    Script,
    Series,
    Word,
    added,
    binding_of,
    call,
    children,
    enclosed,
    joined,
    listed,
    number,
    raised,
    row,
    times,
    transposed,
    walk,
)
from .collecting import without_content
from .contraction import Link, NoMatrixForm, contract
from .glossary import Glossary
from .ordering import Order, oriented
from .rewriting import Each, is_over_data
from .symbols import Letters, Symbols

_MOST_TRIES = 64  # choices of which axes of a sum to absorb into matrix products


@dataclass(frozen=True)
class _Term:
    """coefficient × Σ_absorbed Π factors, as a number or along `axes`."""

    coefficient: Expr
    factors: list[Expr]
    letters: Letters
    axes: Axes
    absorbed: Axes = ()


class Formulas:
    """The one walk over an expression, for every notation."""

    def __init__(self, symbols: Symbols, glossary: Glossary) -> None:
        self._symbols, self._schema = symbols, symbols.schema
        self._order = Order(symbols, glossary)
        self.atoms = Atoms(symbols, glossary, self.form)

    def form(self, expr: Expr, letters: Letters, axes: Axes = ()) -> Box:
        """An expression as a number, or as the vector or matrix along `axes`, which may raise `NoMatrixForm`."""
        if expr == 0:
            return Glyph("0")
        if _is_decimal(expr) and not axes:
            return added([(bool(expr < 0), number(float(abs(expr))))])
        if expr.is_Add:
            content, rest = without_content(expr)
            if content != 1 and not any(is_over_data(term, self._symbols) for term in expr.args):
                return self._product(_Term(content, [rest], letters, axes))
            return added(self._signed(term, letters, axes) for term in self._order.terms(expr))
        if expr.is_Mul or expr.is_Number or isinstance(expr, Total | Each | Largest) or _is_reciprocal(expr):
            return added([self._signed(expr, letters, axes)])
        if expr.is_Pow and expr.base.is_Add:
            (expr,), sign = oriented([expr], S.One)
            return added([(bool(sign < 0), self.atoms.form(expr, letters, axes))])
        return self.atoms.form(expr, letters, axes)

    def _signed(self, term: Expr, letters: Letters, axes: Axes) -> tuple[bool, Box]:
        """Whether a term is subtracted, and what is."""
        coefficient, body = term.as_coeff_Mul()
        if isinstance(body, Total) or (isinstance(body, Each | Largest) and coefficient == 1):
            return self._series(body, _Term(coefficient, [], letters, axes))
        factors, coefficient = oriented([factor for factor in Mul.make_args(body) if factor != 1], coefficient)
        surds = [factor for factor in factors if factor.is_Pow and abs(factor.exp) == S.Half]
        if len(surds) == len(factors) > 1 and not axes and any(surd.is_number for surd in surds):
            square = Mul(coefficient**2, *(surd.base ** (2 * surd.exp) for surd in surds))
            return bool(coefficient < 0), Root(self.form(square, letters))
        return bool(coefficient < 0), self._product(_Term(abs(coefficient), factors, letters, axes))

    def _series(self, series: Expr, term: _Term) -> tuple[bool, Box]:
        """A sum, with as many of its vector axes as possible absorbed into matrix products."""
        body, indices = series.opened()
        factors, coefficient = [factor for factor in Mul.make_args(body) if factor != 1], term.coefficient
        if isinstance(series, Total):
            parts = [without_content(factor) for factor in factors]
            coefficient *= Mul(*(content for content, _ in parts))
            factors, coefficient = oriented([rest for _, rest in parts], coefficient)
        term = replace(term, coefficient=abs(coefficient), factors=factors)
        vector = [index for index in indices if self._symbols.is_vector_axis(index) and isinstance(series, Total)]
        choices = (choice for size in range(len(vector), 0, -1) for choice in itertools.combinations(vector, size))
        for absorbed in itertools.islice(choices, _MOST_TRIES):
            try:
                shown = [index for index in indices if index not in absorbed]
                return bool(coefficient < 0), self._ranged(series, shown, replace(term, absorbed=absorbed))
            except NoMatrixForm:
                continue
        return bool(coefficient < 0), self._ranged(series, list(indices), term)

    def _ranged(self, series: Expr, indices: list[Index], term: _Term) -> Box:
        """A sign for each index, from the largest groups inwards, with the conditions on it; then the term."""
        plates = self._schema.plates
        indices = sorted(indices, key=lambda index: -plates.index(index.dim) - 1 if index.dim in plates else 0)
        letters, factors, signs = self._symbols.letters(indices, term.letters), term.factors, []
        for n, index in enumerate(indices):
            hidden = {*indices[n + 1 :], *term.absorbed, *term.axes}
            limits = [f for f in factors if self._restricts(f, index) and free_indices(f).isdisjoint(hidden)]
            if First(index) in limits and self._schema.by is None:
                letters, limits = letters | {index: ONE}, [First(index)]
            else:
                signs.append(self._sign(series, index, limits, letters))
            factors = [factor for factor in factors if factor not in limits]
        term = replace(term, factors=factors, letters=letters)
        if not signs:
            return self._product(term)
        if not factors and isinstance(signs[0], Series) and len(signs) == 1 and isinstance(series, Total):
            whole = _count(signs[0])
        else:
            body = enclosed(self._product(replace(term, coefficient=S.One)), Binding.SERIES)
            if isinstance(body, Fraction) and binding_of(body.bottom) == Binding.SERIES:
                body = replace(body, leading=True)  # on one line, Σ a / Σ b is a ratio of two sums
            whole = Row((*joined([*signs, body], THIN),), Binding.SERIES)
        return whole if term.coefficient == 1 else times(self.form(term.coefficient, letters), whole)

    def _restricts(self, factor: Expr, index: Index) -> bool:
        on_data = isinstance(factor, Indicator) and index.dim in self._schema.plates and index in free_indices(factor)
        return on_data and self.atoms.as_number(factor) is None

    def _sign(self, series: Expr, index: Index, limits: list[Expr], letters: Letters) -> Box:
        if isinstance(series, Largest):
            return Script(Word("max"), (letters[index], *(self.atoms.condition(limit, letters) for limit in limits)))
        later = [limit for limit in limits if isinstance(Not(limit), Early) and Not(limit).args[1] == index]
        start = sorted(later, key=lambda limit: -Not(limit).args[2])  # the strictest says what the others do
        start += [limit for limit in limits if limit in (First(index), Not(First(index)))]
        others = sorted((limit for limit in limits if limit not in start), key=self._order.factor)
        over = self.atoms.condition(start[0], letters) if start else letters[index]
        conditions = tuple(self.atoms.condition(limit, letters) for limit in others)
        return Series("Σ" if isinstance(series, Total) else "Π", over, conditions)

    def _product(self, term: _Term) -> Box:
        """A product, as a fraction or with one in front."""
        active = {*term.axes, *term.absorbed}
        shaped = [factor for factor in term.factors if not free_indices(factor).isdisjoint(active)]
        scalars = sorted((factor for factor in term.factors if factor not in shaped), key=self._order.factor)
        below = [factor.base**-factor.exp for factor in scalars if _is_reciprocal(factor)]
        above = [self.form(factor, term.letters) for factor in scalars if not _is_reciprocal(factor)]
        short = [box for box in above if binding_of(box) != Binding.SERIES]
        sums, matrices = above[len(short) :], self._matrices(replace(term, factors=shaped)) if active else []
        top = [*above, *matrices] if term.axes or short != above[: len(short)] else [*short, *matrices, *sums]
        coefficient = term.coefficient
        is_ratio = coefficient.is_Rational and not (_is_decimal(coefficient) and coefficient.p > 1)
        numerator, denominator = (coefficient.p, coefficient.q) if is_ratio else (float(coefficient), 1)
        if denominator == 1 and not below:
            return _scaled(numerator, top)
        bottom = _scaled(denominator, [self.form(factor, term.letters) for factor in below])
        if top and not any(is_over_data(factor, self._symbols, anywhere=True) for factor in below):
            if below and binding_of(top[-1]) == Binding.SERIES and not any(isinstance(f, Total) for f in below):
                names = list(itertools.takewhile(_is_name, top[:-1]))
                return times(Fraction(_scaled(numerator, names), bottom), *top[len(names) :])
            plain = len(top) == 1 and _is_name(top[0])
            if not below and not plain and (denominator == 2 or any(map(_is_long, top))):
                return times(Fraction(number(numerator), bottom), *top)
        return Fraction(_scaled(numerator, top), bottom)

    def _matrices(self, term: _Term) -> list[Box]:
        factors, letters, axes, absorbed = term.factors, term.letters, term.axes, term.absorbed
        if len(factors) == 1 and len(absorbed) == 1 and not axes and _is_diagonal(factors[0], absorbed[0]):
            return [call(Word("tr"), self.atoms.whole_diagonal(factors[0], letters))]
        contraction = contract(factors, axes, absorbed, self._order.vector)
        numbers = [self._inner(links, letters) for links in contraction.inner]
        numbers += [call(Word("tr"), self._cycle(links, letters)) for links in contraction.traces]
        if len(numbers) + bool(axes) > 1:
            numbers = [enclosed(one) for one in numbers]
        return numbers + ([self._chain(contraction.main, letters)] if axes else [])

    def _inner(self, links: list[Link], letters: Letters) -> Box:
        if len(links) == 2 and links[0].factor == links[1].factor:
            return raised(Fenced(self._link(links[1], letters), "‖‖"), Glyph("2"))
        return self._chain(links, letters)

    def _cycle(self, links: list[Link], letters: Letters) -> Box:
        """The product under a trace, read in whichever direction has fewer transposes."""
        backwards = [link.flipped for link in (links[0], *links[:0:-1])]
        options = (self._chain(one, letters) for one in (links, backwards))
        return min(options, key=lambda box: sum(getattr(part, "above", None) == TRANSPOSE for part in walk(box)))

    def _chain(self, links: list[Link], letters: Letters) -> Box:
        shown = [link for link in links if not _is_identity(link)]
        return times(*(self._link(link, letters) for link in shown or links[:1]), tight=True)

    def _link(self, link: Link, letters: Letters) -> Box:
        axes = tuple(dict.fromkeys(index for index in (link.rows, link.columns) if index is not None))
        if link.rows == link.columns:
            base, power = (link.factor.base, link.factor.exp) if link.factor.is_Pow else (link.factor, S.One)
            entries = self.form(base, letters, axes)
            is_list = isinstance(base, Choose) and isinstance(entries, Script)
            diagonal = call(Word("diag"), children(entries)[0] if is_list else entries)
            return diagonal if power == 1 else raised(diagonal, self.atoms.exponent(power, letters))
        if link.factor.is_Pow:
            raise NoMatrixForm
        box = self.form(link.factor, letters, axes)
        return transposed(box) if link.rows is None else box


def _is_decimal(expr: Expr) -> bool:
    """Whether a fraction is better written with a point, as 0.15 is and 3/2 is not."""
    return bool(expr.is_Rational and expr.q not in (1, 2, 4, 8) and 10**12 % expr.q == 0 and expr.p < 10**12)


def _is_identity(link: Link) -> bool:
    return isinstance(link.factor, Same) and {*link.factor.args} == {link.rows, link.columns}


def _is_reciprocal(factor: Expr) -> bool:
    return bool(factor.is_Pow and factor.exp.is_Number and factor.exp < 0)


def _is_diagonal(factor: Expr, index: Index) -> bool:
    return isinstance(factor, Ref | Inverse) and factor.args.count(index) == 2


def _is_name(box: Box) -> bool:
    core = box.base if isinstance(box, Script) else box
    return not isinstance(core, Row | Fraction | Fenced) or (isinstance(core, Fenced) and core.pair == "||")


def _is_long(box: Box) -> bool:
    return isinstance(box, Row) and box.binding != Binding.SUM


def _count(sign: Series) -> Box:
    """#{i: condition}."""
    conditions: list[Box] = [Glyph(":"), THIN, listed(sign.conditions)] if sign.conditions else []
    return row(Glyph("#"), Fenced(row(sign.range, *conditions), "{}"))


def _scaled(scale: float, factors: list[Box]) -> Box:
    return times(*factors) if scale == 1 else times(number(scale), *factors, tight=len(factors) == 1)
