"""The clauses `censored` and `truncated`, as intervals."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from sympy import Expr, S, oo

from ..algebra.nodes import Both, Less, Not, Ref, Same, Select, Total, Var, conjuncts, either, has_role
from ..syntax import tree
from ..syntax.mistakes import did_you_mean, joined
from .checked import Argument, Draw, Interval
from .distributions import Site
from .domains import DISCRETE
from .intervals import at_most, less
from .reading import refs_in, refuse_reading

CLAUSE_FORMS = {
    "censored": {"left": "left if CONDITION", "right": "right if CONDITION", "between": "between LOW and HIGH"},
    "truncated": {"below": "below LOW", "above": "above HIGH", "between": "between LOW and HIGH"},
}
_SIDES = {"left": "l", "below": "l", "right": "r", "above": "r", "between": "lr"}
_NOUNS = {"censored": "censoring", "truncated": "truncation"}


def is_interval_censored(statement: tree.Statement) -> bool:
    """Whether only the bounds of a variable are recorded."""
    return any((clause.keyword, clause.kind.text) == ("censored", "between") for clause in statement.clauses)


def with_clauses(site: Site, statement: tree.Statement, draw: Draw) -> Draw:
    """A draw with its `truncation`, and the `intervals` to which censoring confines it."""
    for n, clause in enumerate(statement.clauses):
        _check_form(site, clause, statement.clauses[:n])
        _check_draw(site, statement, clause, draw)
    censoring = [clause for clause in statement.clauses if clause.keyword == "censored"]
    if truncating := [clause for clause in statement.clauses if clause.keyword == "truncated"]:
        draw = _truncated(site, truncating, draw)
    if is_interval_censored(statement):
        return _between(site, censoring[0], draw)
    return _one_sided(site, censoring, draw) if censoring else draw


def _check_form(site: Site, clause: tree.Clause, earlier: tuple[tree.Clause, ...]) -> None:
    forms, kind, noun = CLAUSE_FORMS[clause.keyword], clause.kind.text, _NOUNS[clause.keyword]
    if kind not in forms:
        hint = did_you_mean(kind, forms, "write " + joined(f"'{clause.keyword} {each}'" for each in forms))
        raise site.scope.error(f"unknown kind of {noun} '{kind}'", clause.kind, hint=hint)
    if len(clause.bounds) != forms[kind].count("LOW") + forms[kind].count("HIGH"):
        raise site.scope.error(f"this {noun} is written '{clause.keyword} {forms[kind]}'", clause)
    for other in (other for other in earlier if other.keyword == clause.keyword):
        if not set(_SIDES[kind]).isdisjoint(_SIDES[other.kind.text]):
            message = f"'{clause.keyword} {kind}' cannot be combined with '{other.keyword} {other.kind.text}'"
            raise site.scope.error(f"{message}, as both bound the same side", clause)


def _check_draw(site: Site, statement: tree.Statement, clause: tree.Clause, draw: Draw) -> None:
    if clause.keyword == "censored" and statement.keyword != "observed":
        hint = "a 'known' statement bounds a latent" if statement.keyword == "latent" else ""
        message = f"only an observed variable can be censored, not a {statement.keyword}"
        raise site.scope.error(message, clause, hint=hint)
    for branch in [branch for branch in draw.branches if branch.name != "Delta"] or draw.branches:
        if branch.family is None:
            message = f"{_NOUNS[clause.keyword]} needs a scalar density or a distribution of counts"
            raise site.scope.error(f"{message}, which {branch.name} is not", clause)


def _one_sided(site: Site, clauses: list[tree.Clause], draw: Draw) -> Draw:
    intervals, y = [], draw.target
    for clause in clauses:
        assert clause.condition is not None
        condition = S(site.reader.single(site.reader.condition(clause.condition), clause.condition, "the condition"))
        refuse_reading(site.scope, [condition], ("latent", "param"), clause, "whether a value is censored")
        # A limit in the condition, as in y <= 0, is among the censored values. So is a recorded count.
        closed = condition.has(y) or y.var.domain in DISCRETE
        low, high = (y, oo) if clause.kind.text == "right" else (-oo, y)
        intervals.append(Interval(condition, low, high, closed))
    if len(intervals) == 2:
        both = Both(*(interval.condition for interval in intervals))
        draw = _needing(site, clauses[1], draw, Not(both), "a value cannot be censored both left and right")
    return replace(draw, intervals=tuple(intervals))


def _between(site: Site, clause: tree.Clause, draw: Draw) -> Draw:
    low, high = (_bound(site, node) for node in clause.bounds)
    both, *others = _by_open_ends(low, high)
    intervals = (replace(both, condition=Both(both.condition, less(low, high))), *others)
    draw = _in_order(site, clause, draw, both)
    return replace(draw, intervals=tuple(one for one in intervals if one.condition != 0), exact=low)


def _truncated(site: Site, clauses: list[tree.Clause], draw: Draw) -> Draw:
    ends = {
        side: node for clause in clauses for side, node in zip(_SIDES[clause.kind.text], clause.bounds, strict=True)
    }
    low, high = (_bound(site, ends[side]) if side in ends else end for side, end in (("l", -oo), ("r", oo)))
    cases = _by_open_ends(low, high)
    draw = _in_order(
        site, clauses[-1], replace(draw, truncation=tuple(one for one in cases if one.condition != 0)), cases[0]
    )
    if draw.var.role == "latent" and draw.var.domain not in DISCRETE:
        return draw  # its integral is cut there
    inside = Both(
        either(Not(_is_given(low)), at_most(low, draw.target)), either(Not(_is_given(high)), at_most(draw.target, high))
    )
    branches = (b if b.name == "Delta" else replace(b, support=Both(b.support, inside)) for b in draw.branches)
    return replace(draw, branches=tuple(branches))


def _bound(site: Site, node: tree.Node) -> Expr:
    bound = S(site.reader.single(site.reader.number(node), node, "a bound"))
    refuse_reading(site.scope, [bound], ("latent", "param"), node, "a bound")
    if bound.has(site.target):
        raise site.scope.error(f"a bound of '{site.target.var.name}' cannot read the value that it bounds", node)
    return bound


def _by_open_ends(low: Expr, high: Expr) -> list[Interval]:
    """The cases in which both bounds are given, only the lower, only the upper, and neither."""
    lows, highs = ([(_is_given(end), end), (Not(_is_given(end)), far)] for end, far in ((low, -oo), (high, oo)))
    return [Interval(Both(a, b), lower, upper) for a, lower in lows for b, upper in highs]


def _is_given(bound: Expr) -> Expr:
    """The indicator that no input cell that a bound reads is blank or infinite."""
    if bound in (-oo, oo) or not has_role(bound, "input"):
        return S(int(bound not in (-oo, oo)))
    if isinstance(bound, Select):
        condition, a, b = bound.args
        return Both(_is_given(condition), either(Not(condition), _is_given(a)), either(condition, _is_given(b)))
    cells = (ref for ref in refs_in([bound]) if ref.var.role == "input" and not _is_summed(ref))
    return Both(*(Same(Var(ref.var.name, "seen", ref.var.dims, "binary").at(*ref.positions), 1) for ref in cells))


def _is_summed(ref: Ref) -> bool:
    return any(getattr(atom, "height", 0) for atom in ref.atoms())


def _in_order(site: Site, clause: tree.Clause, draw: Draw, both: Interval) -> Draw:
    ordered = either(Not(both.condition), at_most(both.low, both.high))
    words = f"the lower bound of the {_NOUNS[clause.keyword]} must not be above the upper"
    return _needing(site, clause, draw, S.Zero if less(both.high, both.low) == 1 else ordered, words)


def _needing(site: Site, clause: tree.Clause, draw: Draw, need: Expr, words: str) -> Draw:
    if need == 0:
        raise site.scope.error(words, clause)
    branches = (replace(branch, needs=(*branch.needs, (need, words))) for branch in draw.branches)
    return draw if need == 1 else replace(draw, branches=tuple(branches))


def open_ended(draws: list[Draw]) -> set[Var]:
    """The inputs that only bounds read, one cell at a time. A blank or infinite cell of one is an open end."""
    ends = [end for draw in draws for one in (*draw.truncation, *draw.intervals) for end in (one.low, one.high)]
    branches = (branch for draw in draws if draw.var.role != "event" for branch in draw.branches)
    others = [e for b in branches for e in (b.guard, *(held.value for held in b.arguments))]
    for part in (part for draw in draws if draw.var.role == "event" for part in conjuncts(S(draw.branches[0].support))):
        bound, rest = _bound_in(part)
        ends, others = [*ends, bound], [*others, rest]
    others += [one.condition for draw in draws if draw.exact is None for one in draw.intervals]
    read = {ref.var for ref in refs_in(others)} | {ref.var for ref in refs_in(ends) if _is_summed(ref)}
    return {ref.var for ref in refs_in(ends) if ref.var.role == "input"} - read


def _bound_in(condition: Expr) -> tuple[Expr, Expr]:
    """Of a comparison of latents with plain numbers, those numbers and the other side. Of anything else, 0 and it."""
    test = condition.args[0] if isinstance(condition, Not) else condition
    for bound, rest in (test.args, test.args[::-1]) if isinstance(test, Less) else ():
        is_plain = not has_role(bound, "latent", "observed") and not any(ref.var.of for ref in refs_in([bound]))
        if is_plain and has_role(rest, "latent") and not bound.has(Select, Total):
            return bound, rest
    return S.Zero, condition


def with_open_ends(event: Draw, missing: Collection[str]) -> Draw:
    """An event in which a comparison with a blank bound holds. Only the `missing` inputs have blank cells."""

    def opened(part: Expr) -> Expr:
        cells = (ref for ref in refs_in([_bound_in(part)[0]]) if ref.var.name in missing)
        return either(Not(Both(*map(_is_given, cells))), part)

    (branch,) = event.branches
    if (condition := Both(*map(opened, conjuncts(S(branch.support))))) == branch.support:
        return event
    return replace(event, branches=(replace(branch, arguments=(Argument(condition),), support=condition),))
