"""Cutting the integral over a continuous latent at the data with which it is compared.

Where events confine the latent to one interval in each row, as in a probit, it gets those `intervals`, as a censored
value has. Otherwise a new discrete latent says in which piece between the cuts it lies, and the comparisons read that.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product

from sympy import Abs, Add, Expr, Mul, S, exp, oo, sqrt

from ..algebra.functions import Ranked, log
from ..algebra.logs import is_positive
from ..algebra.nodes import (
    Both,
    Indicator,
    Less,
    Not,
    Ref,
    Same,
    Select,
    Var,
    conjuncts,
    either,
    free_indices,
    parts_of,
    variables,
)
from ..syntax.source import Source
from .checked import Argument, Branch, CheckedModel, Draw, Interval
from .clauses import with_open_ends
from .constraints import is_constraint, refuse_moving_deltas
from .domains import DISCRETE
from .draws import inputs_of, refs_in
from .intervals import intersection, larger, less, smaller
from .structure import is_sequential

SizeOf = Callable[[str], int | None]  # a dim's size, if the model's text gives it
_MOST_CASES = 64


def with_cuts(draws: Sequence[Draw], size_of: SizeOf, source: Source, by_pieces: bool = False) -> list[Draw]:
    """Draws and events, with the comparisons of each continuous latent turned into its `intervals`.

    With `by_pieces`, no event is taken into the intervals, so that each can still be asked for its probability.
    """
    refuse_moving_deltas(draws, any(map(is_sequential, draws)), source)
    result = list(draws)
    for var in (draw.var for draw in draws if _is_continuous(draw.var) and not draw.intervals and draw.exact is None):
        result = _Cutting(var, result, size_of).draws(by_pieces)
    for draw in result:
        _refuse_uncut(draw, source)
    return result


def cut_draws(model: CheckedModel, missing: Collection[str], by_pieces: bool = False) -> list[Draw]:
    """A model's draws and events `with_cuts`, for data in which only the `missing` variables have blank cells."""

    def size_of(dim: str) -> int | None:
        declared = model.schema.dims[dim]
        return declared.size if declared.levels is None else len(declared.levels)

    draws = (*model.draws, *(with_open_ends(event, missing) for event in model.events))
    return [when_filled(draw, missing) for draw in with_cuts(draws, size_of, model.source, by_pieces)]


def when_filled(draw: Draw, missing: Collection[str]) -> Draw:
    """Without the cases for blank cells, other than those of the `missing` variables."""
    conditions = refs_in([case.condition for case in (*draw.intervals, *draw.truncation)])
    filled = {ref: S.One for ref in conditions if ref.var.role == "seen" and ref.var.name not in missing}
    if not filled:
        return draw
    draw = draw.substituted(filled)
    intervals, truncation = (tuple(c for c in cases if c.condition != 0) for cases in (draw.intervals, draw.truncation))
    branches = tuple(replace(b, needs=tuple(need for need in b.needs if need[0] != 1)) for b in draw.branches)
    return replace(draw, branches=branches, intervals=intervals, truncation=truncation)


def is_piece(var: Var) -> bool:
    """Whether a latent is one that says in which piece another lies."""
    return var.role == "latent" and str(var.of).startswith("#pieces:")


def count_pieces(draw: Draw) -> int:
    """The number of states of such a latent."""
    return int(draw.branches[0].arguments[0].value)


def _is_continuous(var: Var) -> bool:
    return var.role == "latent" and var.domain not in DISCRETE


class _Cutting:
    """One latent. Each comparison is first solved for it, as u < c or c < u."""

    def __init__(self, var: Var, draws: list[Draw], size_of: SizeOf) -> None:
        self.var, self.size_of = var, size_of
        self.own = next(draw for draw in draws if draw.var == var)
        parts = (part for draw in draws for expr in inputs_of(draw) for part in parts_of(S(expr)))
        tests = dict.fromkeys(part for part in parts if isinstance(part, Less) and var in variables(part))
        solved = {test: form for test in tests if (form := self._solved(test)) is not None}
        self.tests = list(dict.fromkeys(p for form in solved.values() for p in parts_of(form) if self._is_test(p)))
        self.all = [draw.substituted(solved) if solved else draw for draw in draws]

    def draws(self, by_pieces: bool) -> list[Draw]:
        if not self.tests:
            return self._confined(self.all, [Interval(S.One)]) if self.own.truncation else self.all
        return (None if by_pieces else self._by_events()) or self._by_pieces()

    def _is_test(self, part: Expr) -> bool:
        return isinstance(part, Less) and any(isinstance(side, Ref) and side.var == self.var for side in part.args)

    def _sides(self, test: Expr) -> tuple[Ref, Expr, bool]:
        """The latent's entry, the cut, and whether the test is that the entry is above it."""
        above = self.var not in variables(test.args[0])
        return test.args[above], test.args[not above], above

    def _solved(self, test: Expr) -> Expr | None:
        entries = [ref for ref in refs_in([test]) if ref.var == self.var]
        others = variables(test) - {self.var}
        if len(entries) > 1 or any(var.role == "param" or _is_continuous(var) for var in others):
            return None
        form = _below(test.args[0] - test.args[1], S.Zero, entries[0])
        cuts = [] if form is None else [self._sides(part)[:2] for part in parts_of(form) if self._is_test(part)]
        return form if all(self._points(*cut) for cut in cuts) else None

    def _points(self, entry: Ref, cut: Expr) -> list[Expr]:
        """The values of a cut for one entry of the latent, at its own indices. There are none if they are unknown."""
        own = self.own.target.positions
        at_own = cut.xreplace(dict(zip(entry.positions, own, strict=True)))
        further = sorted(free_indices(at_own) - {*own}, key=str)
        sizes = [self.size_of(index.dim) for index in further]
        if None in sizes or (self.own.axes and further):
            return []
        places = product(*(map(S, range(size or 0)) for size in sizes))
        return [at_own.xreplace(dict(zip(further, place, strict=True))) for place in places]

    def _confined(self, draws: list[Draw], cases: list[Interval]) -> list[Draw]:
        cut = (intersection(*pair) for pair in product(cases, self.own.truncation or [Interval(S.One)]))
        intervals = tuple(one for one in cut if one.condition != 0) or (Interval(S.One, S.Zero, S.Zero),)
        return [replace(draw, intervals=intervals) if draw.var == self.var else draw for draw in draws]

    def _by_events(self) -> list[Draw] | None:
        """If only events compare it, entry by entry, and they leave it one interval whatever the data are."""
        cases, draws = [Interval(S.One)], []
        for draw in self.all:
            if not any(S(expr).has(*self.tests) for expr in inputs_of(draw)):
                draws.append(draw)
                continue
            (branch, *others), own = draw.branches, self.own.target
            if others or branch.name != "Delta" or draw.var.role == "latent" or draw.var.dims != self.var.dims:
                return None
            names = dict(zip(draw.target.positions, own.positions, strict=True))
            held = [part for part in conjuncts(S(branch.support)) if part.has(*self.tests)]
            found = self._cases(_if_recorded(draw, Both(*held)).xreplace(names))
            if found is None or not all(_exclude(a.condition, b.condition) for a, b in combinations(found, 2)):
                return None
            cases = _intersections(cases, found)
            rest = Both(*(part for part in conjuncts(S(branch.support)) if part not in held))
            draws.append(replace(draw, branches=(replace(branch, arguments=(Argument(rest),), support=rest),)))
        return self._confined(draws, cases)

    def _cases(self, condition: Expr) -> list[Interval] | None:
        """Disjoint sets of data and values, each an interval under a condition, that together make up a condition."""
        if self.var not in variables(condition):
            return [] if condition == 0 else [Interval(condition)]
        holds = not isinstance(condition, Not)
        inner = condition if holds else condition.args[0]
        if self._is_test(inner):
            entry, cut, above = self._sides(inner)
            ends = (cut, oo) if above == holds else (-oo, cut)
            return [Interval(S.One, *ends)] if entry == self.own.target else None
        if isinstance(inner, Both) and holds:
            parts = [self._cases(part) for part in inner.args]
            return None if None in parts else _intersections(*(part or [] for part in parts))
        options = [self._cases(option) for option in self._options(inner, holds)]
        found = [case for option in options for case in option or ()]
        return None if not options or None in options or len(found) > _MOST_CASES else found

    def _options(self, condition: Expr, holds: bool) -> Iterator[Expr]:
        """Simpler conditions that exclude one another, and of which one holds if this does, or if it does not."""
        if isinstance(condition, Both):  # the first that fails, with those on the data alone tried first
            parts = sorted(condition.args, key=lambda part: self.var in variables(part))
            yield from (Both(*parts[:n], Not(part)) for n, part in enumerate(parts))
        elif isinstance(condition, Same) and holds:
            data, value = sorted(condition.args, key=lambda side: self.var in variables(side))
            if isinstance(value, Select | Indicator) and self.var not in variables(data):
                test, a, b = value.args if isinstance(value, Select) else (value, 1, 0)
                yield from (Both(test, Same(data, a)), Both(Not(test), Same(data, b)))

    def _by_pieces(self) -> list[Draw]:
        own, name = self.own, self.var.name
        points = list(dict.fromkeys(p for test in self.tests for p in self._points(*self._sides(test)[:2])))
        label, last = f"piece_{name}", len(points)
        while any(draw.var.name == label for draw in self.all):
            label += "_"
        piece = Var(label, "latent", self.var.dims, "level", f"#pieces:{name}").at(*own.target.positions)
        ends = (_ranked(S.Zero, points), _ranked(S(last - 1), points))
        cases = [Interval(Same(piece, 0), -oo, ends[0]), Interval(Same(piece, last), ends[1], oo)]
        if last == 2:
            cases.append(Interval(Same(piece, 1), *ends))
        elif last > 2:
            inner = Not(either(Same(piece, 0), Same(piece, last)))
            cases.append(Interval(inner, _ranked(piece - 1, points), _ranked(piece, points)))
        answers = {}
        for test in self.tests:  # the piece is the number of points below the latent
            entry, cut, above = self._sides(test)
            there = dict(zip(own.target.positions, entry.positions, strict=True))
            below = Add(*(less(point.xreplace(there), cut) for point in points))
            beyond = Same(piece.xreplace(there), last) if below == last - 1 else Less(below, piece.xreplace(there))
            answers[test] = beyond if above else Not(beyond)
        branch = Branch(S.One, "Delta", (Argument(S(last + 1)),), S.Zero, S.One)
        pieces = Draw(piece, (*own.plates, *own.axes), (), (branch,), own.span)
        draws = self._confined([draw.substituted(answers) for draw in self.all], cases)
        return [new for draw in draws for new in [pieces] * (draw.var == self.var) + [draw]]


def _ranked(position: Expr, points: list[Expr]) -> Expr:
    """The point at a position, once they are sorted."""
    if position.is_Integer and all(point.is_number for point in points):
        return sorted(points)[position]
    if position in (0, len(points) - 1) and len(points) <= 2:
        return (smaller if position == 0 else larger)(points[0], points[-1])
    return Ranked(position, *points)


def _below(expr: Expr, limit: Expr, entry: Ref) -> Expr | None:
    """expr < limit, in comparisons of the entry itself. Equality has probability 0, so it may fall on either side."""
    if expr == entry:
        return Less(entry, limit)
    holding = [arg for arg in expr.args if arg.has(entry)]
    if len(holding) != 1:
        return None
    inner, rest = holding[0], [arg for arg in expr.args if not arg.has(entry)]
    if expr.is_Add:
        return _below(inner, limit - Add(*rest), entry)
    if expr.is_Mul and (is_positive(Mul(*rest)) or is_positive(-Mul(*rest))):
        form = _below(inner, limit / Mul(*rest), entry)
        return form if form is None or is_positive(Mul(*rest)) else Not(form)
    if isinstance(expr, log):
        return _below(inner, exp(limit), entry)
    size = larger(limit, S.Zero)
    if isinstance(expr, exp):
        return S.Zero if size == 0 else _below(inner, log(size), entry)
    if isinstance(expr, Abs) or (expr.is_Pow and expr.exp == 2):
        upper, lower = (_below(inner, side * (sqrt(size) if expr.is_Pow else size), entry) for side in (1, -1))
        return None if upper is None or lower is None else Both(upper, Not(lower))
    return None


def _if_recorded(draw: Draw, condition: Expr) -> Expr:
    """An observed condition says nothing where its cell is missing."""
    seen = Same(Var(draw.var.name, "seen", draw.var.dims, "binary").at(*draw.target.positions), 1)
    return Not(Both(seen, Not(condition))) if draw.var.role == "observed" else condition


def _intersections(*unions: list[Interval]) -> list[Interval]:
    cases = [Interval(S.One)]
    for union in unions:
        cases = [both for pair in product(cases, union) if (both := intersection(*pair)).condition != 0]
    return cases


def _exclude(a: Expr, b: Expr) -> bool:
    """Whether two conditions plainly cannot both hold."""
    equalities = [part for part in conjuncts(Both(a, b)) if isinstance(part, Same)]
    apart = (set(x.args) ^ set(y.args) for x, y in combinations(equalities, 2))
    return Both(a, b) == 0 or any(len(sides) == 2 and Same(*sides) == 0 for sides in apart)


def _refuse_uncut(draw: Draw, source: Source) -> None:
    """Quadrature can follow a step in a density, but not the edge of an event."""
    for branch in (branch for branch in draw.branches if branch.name == "Delta" and not is_constraint(draw, branch)):
        for var in filter(_is_continuous, sorted(variables(S(branch.arguments[0].value)), key=str)):
            raise source.error(
                f"the continuous latent '{var.name}' can be compared only with data and consts, by < or >, at a "
                "fixed number of points for each of its values: its integral is cut there",
                draw.span,
                hint="for a difference of two latents, make that the latent; for a recorded limit, use 'censored'",
            )
