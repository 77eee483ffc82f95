"""What sums and products are made of, as boxes: entries of arrays, conditions, powers and functions."""

from __future__ import annotations

from collections.abc import Callable

from sympy import Abs, Expr, Function, S, Tuple, exp, oo, pi

from ...algebra.functions import IMPOSSIBLE, Polygamma, Special, log
from ...algebra.markov import OfMatrix
from ...algebra.nodes import (
    Both,
    Choose,
    Early,
    First,
    Index,
    Indicator,
    Inverse,
    Last,
    Less,
    Level,
    Matrix,
    Next,
    Not,
    Previous,
    Ref,
    Same,
    Select,
    Size,
    free_indices,
    fresh,
    has_role,
    lag_of,
    variables,
)
from ...algebra.tails import LogMass
from ...model.lists import as_absence
from ...runtime.schema import TABLE
from .boxes import (
    MINUS,
    ONE,
    PLUS,
    THIN,
    ZERO,
    Binding,
    Box,
    Fenced,
    Glyph,
    Grid,
    Operator,
    Root,
    Row,
    Word,
    applied,
    call,
    enclosed,
    indexed,
    inverted,
    joined,
    listed,
    raised,
    row,
    transposed,
)
from .contraction import NoMatrixForm
from .glossary import Glossary
from .rewriting import Density, Mass, Named, Vector
from .symbols import Letters, Symbols

Axes = tuple[Index, ...]


class Atoms:
    """`inner` writes the expressions inside an atom."""

    def __init__(self, symbols: Symbols, glossary: Glossary, inner: Callable[..., Box]) -> None:
        self.symbols, self.glossary, self.inner = symbols, glossary, inner

    def form(self, expr: Expr, letters: Letters, axes: Axes) -> Box:
        if isinstance(expr, Ref):
            return self._entry(expr, letters, axes)
        if isinstance(expr, Inverse):
            matrix = inverted(self.whole(expr.args[0], letters))
            if axes and set(axes) == set(expr.args[1:]) and free_indices(expr.args[0]).isdisjoint(axes):
                return matrix
            return self._scalar(axes, lambda: indexed(Fenced(matrix), *(self.inner(p, letters) for p in expr.args[1:])))
        if isinstance(expr, OfMatrix):
            return self._of_matrix(expr, letters, axes)
        if isinstance(expr, Select) and free_indices(expr.args[0]).isdisjoint(axes):
            cases = self.cases(expr, letters)
            return Grid(tuple((self.inner(option, letters, axes), when) for option, when in cases), cases=True)
        if isinstance(expr, Choose):
            return self._list(expr, letters, axes)
        if isinstance(expr, Same) and len(axes) == 2 and set(axes) == set(expr.args):
            return self.symbols.general["identity"]
        if isinstance(expr, exp | Mass) and isinstance(expr.args[0], LogMass) and not expr.args[0].args[1] and not axes:
            return self._tail(expr.args[0], letters, logged=False)
        if isinstance(expr, exp) and len(axes) < 2:
            return call(Word("exp"), self.inner(expr.args[0], letters, axes))
        return self._scalar(axes, lambda: self._number(expr, letters))

    def cases(self, value: Expr, letters: Letters) -> list[tuple[Expr, Box]]:
        """Each option of nested `Select`s, with "if" and its condition, or "otherwise"."""
        cases = []
        while isinstance(value, Select):
            condition, option, value = value.args
            cases.append((option, row(Word("if"), Operator(""), self.condition(condition, letters))))
        return [*cases, (value, Word("otherwise"))]

    def _of_matrix(self, entry: OfMatrix, letters: Letters, axes: Axes) -> Box:
        """Such as exp(Q Δ), with the positions that are not `axes` below it."""
        matrix, *positions = entry.args
        shown = positions[: len(positions) - len(axes)]
        if tuple(positions[len(shown) :]) != axes or not free_indices(Tuple(matrix, *shown)).isdisjoint(axes):
            raise NoMatrixForm
        whole = call(self.glossary.function(entry.runtime), self.whole(matrix, letters))
        return indexed(whole, *(self.inner(position, letters) for position in shown))

    def _scalar(self, axes: Axes, write: Callable[[], Box]) -> Box:
        if axes:
            raise NoMatrixForm
        return write()

    def _number(self, expr: Expr, letters: Letters) -> Box:
        if isinstance(expr, Index):
            return letters[expr]
        if isinstance(expr, Previous | Next):
            step = (PLUS, ONE) if isinstance(expr, Next) else (MINUS, Glyph(str(lag_of(expr))))
            return Row((self.inner(expr.args[0], letters), *step), Binding.SUM)
        if isinstance(expr, Level):
            return Word(expr.label, quoted=True)
        if isinstance(expr, Size):
            return self.size(expr.dim)
        if isinstance(expr, Indicator):
            number = self.as_number(expr)
            if number is not None:
                return self.inner(number, letters)
            return row(Glyph("𝟙"), Fenced(self.condition(expr, letters), "[]"))
        if expr.is_Pow:
            base = self.inner(expr.base, letters)
            return Root(base) if expr.exp == S.Half else raised(base, self.exponent(expr.exp, letters))
        if isinstance(expr, Vector | Matrix):
            return self.whole(expr, letters)
        if isinstance(expr, Density):
            value, *arguments = (self.inner(argument, letters) for argument in expr.args[1:])
            return call(Word(expr.args[0].name), value, given=arguments)
        if isinstance(expr, Function | Named):
            return self._function(expr, letters)
        if expr == pi:
            return self.glossary.symbol("pi")
        return {IMPOSSIBLE: applied("log", ZERO), S.Exp1: call(Word("exp"), ONE), oo: Glyph("∞")}[expr]

    def exponent(self, power: Expr, letters: Letters) -> Box:
        if power.is_Rational:
            return row(
                *map(Glyph, str(power).replace("-", "−")), binding=Binding.PRODUCT if power.q > 1 else Binding.ATOM
            )
        return self.inner(power, letters)

    def size(self, dim: str) -> Box:
        """The number of a dim's levels."""
        if dim.startswith("#"):
            known = self.symbols.schema.dims.get(dim)
            return Glyph(str(known.size)) if known and known.size else row(Glyph("#"), self.symbols.index(dim))
        name = self.symbols.user(dim)
        return name if len(name.stem) == 1 else Fenced(name, "||")

    def positions(self, ref: Ref) -> tuple[Expr, ...]:
        """An entry's positions, in the order that they are shown."""
        order = self.symbols.array(ref.var).order
        return ref.positions if order is None else tuple(ref.positions[axis] for axis in order)

    def _entry(self, ref: Ref, letters: Letters, axes: Axes) -> Box:
        if ref.var.role == "digits":
            self.glossary.mention(ref.var)
            return self._scalar(axes, lambda: indexed(*(self.inner(p, letters) for p in ref.positions)))
        if ref.var in self.symbols.expectations:
            return self._expectation(ref, letters, axes)
        array, positions = self.symbols.array(ref.var), self.positions(ref)
        shown, hidden = positions[: len(positions) - len(axes)], positions[len(positions) - len(axes) :]
        is_posterior = ref.var.role == "posterior" and ref.var.domain == "probability"
        if set(hidden) != set(axes) or any(free_indices(p) & set(axes) for p in shown) or (axes and is_posterior):
            raise NoMatrixForm
        self.glossary.mention(ref.var)
        symbol = array.symbol
        if ref.var.role in ("uncensored", "lost"):
            mark = Word("lost") if ref.var.role == "lost" else Glyph("*")
            return raised(indexed(symbol, *(self.inner(p, letters) for p in shown)), mark)
        if array.binary:
            on = indexed(symbol, *(self.inner(p, letters) for p in shown[:-1]))
            if not shown[-1].is_Integer:
                return call(Word("Bernoulli"), self.inner(shown[-1], letters), given=[on])
            return on if shown[-1] == 1 else Row((ONE, MINUS, on), Binding.SUM)
        box = indexed(symbol, *(self.inner(p, letters) for p in shown))
        if array.old:
            box = raised(box, Fenced(self.symbols.general["iteration"]))
        return box if hidden == axes or array.symmetric else transposed(box)

    def _expectation(self, ref: Ref, letters: Letters, axes: Axes) -> Box:
        """𝔼ₖ[statistic], where k is any state that the mean is conditional on."""
        own, statistic = self.symbols.expectations[ref.var]
        at = dict(zip(own.positions, ref.positions, strict=True))
        states = [at[index] for index in at if index not in free_indices(statistic) and index.dim != TABLE]
        entrywise = bool(axes) and any(var.domain in ("positive", "probability") for var in variables(statistic))
        if entrywise or any(not free_indices(state).isdisjoint(axes) for state in states):
            raise NoMatrixForm
        body = Fenced(self.inner(statistic.xreplace(at), letters, axes), "[]")
        self.glossary.mention(ref.var)
        self.glossary.mention("conditional mean" if states else "mean")
        return row(indexed(Glyph("𝔼"), *(self.inner(state, letters) for state in states)), body)

    def whole(self, array: Expr, letters: Letters) -> Box:
        """A binder's body as a vector or matrix: by name if it can be, or else by its typical entry."""
        body, axes = array.opened()
        if free_indices(body).isdisjoint(axes):
            return self.inner(body, letters)
        try:
            return self.inner(body, letters, axes)
        except NoMatrixForm:
            letters = self.symbols.letters(axes, letters)
            return indexed(Fenced(self.inner(body, letters), "[]"), *(letters[axis] for axis in axes))

    def whole_diagonal(self, ref: Expr, letters: Letters) -> Box:
        """The matrix of which an entry is on the diagonal."""
        if isinstance(ref, Inverse):
            if ref.args[1] in free_indices(ref.args[0]):
                raise NoMatrixForm
            return inverted(self.whole(ref.args[0], letters))
        index = self.positions(ref)[-1]
        if not isinstance(index, Index) or ref.positions.count(index) != 2:
            raise NoMatrixForm
        other, at = fresh(index.dim), ref.positions.index(index)
        return self._entry(ref.var.at(*ref.positions[:at], other, *ref.positions[at + 1 :]), letters, (other, index))

    def _list(self, choice: Expr, letters: Letters, axes: Axes) -> Box:
        position, *options = choice.args
        if axes and position == axes[0] and not any(position in free_indices(option) for option in options):
            lists = [one for one in options if isinstance(one, Choose) and one.args[0] in axes]
            if lists:
                columns = range(len(lists[0].args) - 1)
                cells = ([one.xreplace({axes[1]: S(n)}) for n in columns] for one in options)
                return Grid(tuple(tuple(self.inner(cell, letters) for cell in line) for line in cells))
            entries = Fenced(listed(self.inner(option, letters, axes[1:]) for option in options))
            return transposed(entries) if position.dim in self.symbols.vector_dims else entries
        if len(axes) == 2 and position == axes[1]:
            return transposed(self._list(choice, letters, axes[::-1]))
        if not free_indices(position).isdisjoint(axes):
            raise NoMatrixForm
        return indexed(
            Fenced(listed(self.inner(option, letters, axes) for option in options)), self.inner(position, letters)
        )

    def as_number(self, condition: Expr) -> Expr | None:
        """A condition on a variable that is 0 or 1, as z or 1 - z."""
        holds = not isinstance(condition, Not)
        test = condition if holds else condition.args[0]
        if isinstance(test, Same) and isinstance(test.args[0], Ref) and test.args[0].var.domain == "binary":
            variable, value = test.args
            if value in (0, 1):
                return variable if (value == 1) == holds else 1 - variable
        return None

    def condition(self, condition: Expr, letters: Letters) -> Box:
        """A condition as a statement."""
        holds = not isinstance(condition, Not)
        test = condition if holds else condition.args[0]
        if isinstance(test, Both):
            parts = [self.condition(part if holds else Not(part), letters) for part in test.args]
            nested = [isinstance(part, Not) and isinstance(part.args[0], Both) for part in test.args]
            parts = [Fenced(part) if deep else part for part, deep in zip(parts, nested, strict=True)]
            return row(*joined(parts, Operator("and" if holds else "or")))
        if isinstance(test, First):
            index = self.inner(test.args[0], letters)
            if self.symbols.schema.by is None:
                return row(index, Operator("=" if holds else ">"), ONE)
            return row(index, Operator("∈" if holds else "∉"), self.glossary.symbol("firsts"))
        if isinstance(test, Early):
            index, count = (self.inner(arg, letters) for arg in test.args[1:])
            if self.symbols.schema.by is None:
                return row(index, Operator("≤" if holds else ">"), count)
            return row(index, Operator("∈" if holds else "∉"), indexed(self.glossary.symbol("firsts"), count))
        if isinstance(test, Last):
            index = self.inner(test.args[0], letters)
            if self.symbols.schema.by is None:
                return row(index, Operator("=" if holds else "<"), self.size(test.args[0].dim))
            return row(index, Operator(""), Word("is last" if holds else "is not last"))
        if (found := as_absence(test)) is not None:
            value, column, member = found
            whole = indexed(self.symbols.user(column.name), self.inner(member, letters))
            return row(self.inner(value, letters), Operator("∉" if holds else "∈"), whole)
        if isinstance(test, Same | Less):
            return self._comparison(test, holds, letters)
        return row(self.inner(test.args[0], letters), Operator("∈" if holds else "∉"), Glyph("ℤ"))

    def _comparison(self, test: Expr, holds: bool, letters: Letters) -> Box:
        def standing(side: Expr) -> tuple[bool, ...]:
            return has_role(side, "observed"), isinstance(side, Ref), not isinstance(side, Level), not side.is_Number

        a, b = test.args
        if not holds and self.as_number(test) is not None:
            b, holds = 1 - b, True
        signs = ("==" if holds else "≠≠") if isinstance(test, Same) else "<>" if holds else "≥≤"
        swapped = standing(b) > standing(a)
        a, b = (b, a) if swapped else (a, b)
        if isinstance(a, Ref) and a.var.of and b.is_Integer and isinstance(test, Same):
            levels = getattr(self.symbols.schema.dims.get(a.var.of), "levels", None)
            b = Level(a.var.of, levels[b]) if levels and a.var.domain == "level" and b < len(levels) else b
        return row(self.inner(a, letters), Operator(signs[swapped]), self.inner(b, letters))

    def _function(self, expr: Expr, letters: Letters) -> Box:
        if isinstance(expr, LogMass):
            return self._tail(expr, letters)
        name = expr.args[0].name if isinstance(expr, Named) else type(expr).__name__
        name = expr.runtime if isinstance(expr, Special) else name
        arguments = [self.inner(argument, letters) for argument in expr.args[isinstance(expr, Named) :]]
        if isinstance(expr, Abs) or name == "determinant":
            return Fenced(arguments[0], "||")
        if name == "factorial":
            return row(enclosed(arguments[0]), Glyph("!"))
        if isinstance(expr, Polygamma):
            digamma = self.glossary.function("digamma")
            self.glossary.mention("digamma" if expr.args[0] == 0 else "polygamma")
            return call(digamma if expr.args[0] == 0 else raised(digamma, Fenced(arguments[0])), arguments[1])
        if name == "besseli":
            return call(indexed(self.glossary.function(name), arguments[0]), arguments[1])
        if isinstance(expr, log) or name in ("sin", "cos"):
            return applied(name, arguments[0])
        return call(self.glossary.function(name), *arguments)

    def _tail(self, tail: LogMass, letters: Letters, logged: bool = True) -> Box:
        """log Pr[Gamma(a, b) > x], after any derivatives by the distribution's arguments."""
        family, orders, low, high, *values = tail.args
        formals = self.symbols.derivation.families[family.name].formals if orders else ()
        event: Box = call(Word(family.name), *(self.inner(value, letters) for value in values))
        known = self.symbols.derivation.families.get(family.name)
        below, above = map(Operator, "≤≥" if known and known.is_discrete else "<>")
        if high.is_infinite:
            event = row(event, above, self.inner(low, letters))
        else:
            lower = [] if low.is_infinite else [self.inner(low, letters), below]
            event = row(*lower, event, below, self.inner(high, letters))
        slopes = [indexed(Glyph("∂"), Word(formals[order].var.name)) for order in orders]
        if orders:
            self.glossary.mention("tail slope")
        words = [*slopes, *[Word("log")] * logged, row(Word("Pr"), Fenced(event, "[]"))]
        return Row((*joined(words, THIN),), Binding.CALL if words[1:] else Binding.ATOM)
