"""The section that states the model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from sympy import S, Symbol, oo

from ...algebra.functions import Logistic, log
from ...algebra.nodes import Both, Within, conjuncts, fresh
from ...model.checked import Argument, Draw, Family, Interval
from ...model.cuts import when_filled
from ...model.domains import membership
from ...model.ordinal import ORDINAL, Ordinal
from ...runtime.domains.registry import DOMAINS
from ...runtime.schema import Dim, Fix, Variable
from ..document import Block, Line, Paragraph, display, heading, line, names, say
from ..formulas.boxes import MINUS, Box, Fenced, Glyph, Letter, Operator, Word, call, indexed, listed, number, row
from ..formulas.rewriting import Density
from ..formulas.symbols import Letters
from ..formulas.writer import Writer
from .densities import cases_of, uncensored
from .notes import notes

_MOST_ENTRIES = 40  # of a table or a list of levels that is shown


def model_section(writer: Writer) -> Iterator[Block]:
    model = writer.derivation.model
    yield heading(1, "The model")
    yield say("The data are drawn as follows.")
    yield display(*(one for draw in model.draws for one in _statement(writer, draw)))
    if model.events:
        yield say("It is known that")
        yield display(*(_event(writer, event) for event in model.events))
    yield say("{} {}", _roles(writer), _ranges(writer))
    yield _parameters(writer)
    if model.priors:
        yield say("The prior is")
        yield display(*(one for prior in model.priors for one in _statement(writer, prior)))
    if known := writer.schema.having("const"):
        yield say("The known values are")
        yield display(*(line(writer.symbols.user(const.name), "=", _constant(writer, const)) for const in known))
    for family in model.densities:
        yield say("The model defines the density {} by", Word(family.name))
        yield display(_density(writer, family))
    for name in (
        name for name in ORDINAL if any(b.name == name and not b.family for draw in model.draws for b in draw.branches)
    ):
        yield say(
            "If {} is {}, with the cuts {} in order, then",
            Letter("y"),
            call(Word(name), *map(Letter, "ηκ")),
            Letter("κ"),
        )
        yield display(_cumulative(writer, ORDINAL[name]))
    yield from _fixes(writer)
    if model.derived:
        yield say("The fit also reports")
        yield display(*(_derived(writer, name, quantity) for name, quantity in model.derived.items()))
    yield from notes(writer)


def _statement(writer: Writer, draw: Draw) -> Iterator[Line]:
    letters, draw = writer.symbols.letters(draw.plates), when_filled(draw, writer.derivation.gaps.missing)
    target = draw.target if draw.censored is None else uncensored(draw)
    name = writer.form(target, letters, draw.axes)
    for case in cases_of(draw):
        arguments = [writer.write(argument, letters) for argument in case.shown_arguments]
        remark = None if case.condition == 1 else writer.remark("if", case.condition, letters)
        if case.branch.name == "Delta":
            yield line(name, "=", arguments[0], remark=remark)
        else:
            yield line(
                name, "∼", call(Word(case.branch.name), *arguments), _truncation(writer, draw, letters), remark=remark
            )
    for interval in draw.intervals:
        if (interval.low, interval.high) != (-oo, oo):
            when = None if interval.condition == 1 else writer.remark("if", interval.condition, letters)
            yield line(name, *_within(writer, interval, letters), remark=when)
    if draw.intervals and draw.censored != 1:
        yield line(name, "=", writer.write(draw.recorded, letters), remark=Word("otherwise"))


def _within(writer: Writer, interval: Interval, letters: Letters) -> tuple[str, Box]:
    """The relation and the right-hand side that put a value in an interval."""
    ends = [writer.write(end, letters) for end in (interval.low, interval.high) if end not in (-oo, oo)]
    if len(ends) == 2:
        return "∈", Fenced(listed(ends), "[]")
    return (">≥" if interval.high == oo else "<≤")[interval.closed], ends[0]


def _truncation(writer: Writer, draw: Draw, letters: Letters) -> Box:
    if not draw.truncation:
        return row()
    relation, ends = _within(writer, draw.truncation[0], letters)
    return row(
        Operator("given"),
        writer.write(uncensored(draw) if draw.intervals else draw.target, letters),
        Operator(relation),
        ends,
    )


def _event(writer: Writer, event: Draw) -> Line:
    condition = S(event.branches[0].support)
    condition = condition.xreplace(dict.fromkeys(condition.atoms(Within), S.One))
    return line(None, writer.atoms.condition(condition, writer.symbols.letters(event.plates)))


def _roles(writer: Writer) -> Paragraph:
    clauses = []
    for role, verbs in (("observed", "observed"), ("latent", "latent"), ("input", "given")):
        if found := [writer.symbols.user(variable.name) for variable in writer.schema.having(role)]:
            clauses.append(say("{} " + ("are " if len(found) > 1 else "is ") + verbs, names(found)))
    return say("Here " + "; ".join(["{}"] * len(clauses)) + ".", *clauses)


def _ranges(writer: Writer) -> Paragraph:
    used = {dim for variable in writer.schema.variables.values() for dim in variable.dims}
    dims = [dim for name, dim in writer.schema.dims.items() if name in used and not name.startswith("#")]
    ranges = [say("{} over {}", writer.symbols.index(dim.name), _levels(writer, dim)) for dim in dims]
    first = say("{} runs over {}", *ranges[0].parts[:1], _levels(writer, dims[0]))
    by = writer.schema.by
    sequences = say(" The rows form one sequence for each {}.", writer.symbols.user(by)) if by else say("")
    return say("The index {}.{}", names([first, *ranges[1:]]), sequences)


def _levels(writer: Writer, dim: Dim) -> Paragraph:
    name = writer.symbols.user(dim.name)
    if dim.name == writer.schema.rows:
        return say("the {} rows", writer.atoms.size(dim.name))
    if dim.per:
        return say("the {} places in that row's list", indexed(name, writer.symbols.index(writer.schema.rows)))
    if dim.levels and len(dim.levels) <= _MOST_ENTRIES:
        return say("{} (" + ", ".join(["{}"] * len(dim.levels)) + ")", name, *(Word(one, True) for one in dim.levels))
    return say("the {} levels", name) if len(name.stem) == 1 else say("the levels of {}", name)


def _parameters(writer: Writer) -> Paragraph:
    groups: dict[tuple[str, str], list[Box]] = {}
    for param in writer.schema.having("param"):
        var = writer.derivation.model.variables[param.name]
        if var in writer.derivation.held:
            continue
        if DOMAINS[param.domain].rank == 1:
            letters = list(writer.symbols.letters(map(fresh, var.dims)).values())
            groups.setdefault((param.domain, repr(letters[-1])), [letters[-1]]).append(
                indexed(writer.symbols.user(var.name), *letters)
            )
        else:
            groups.setdefault((param.domain, ""), []).append(writer.entry(var))
    clauses = []
    for (domain, _), boxes in groups.items():
        axis, members = (boxes[:1], boxes[1:]) if DOMAINS[domain].rank == 1 else ([], boxes)
        clauses.append(say("{} " + DOMAINS[domain].words[len(members) > 1 or bool(axis)], names(members), *axis))
    if not clauses:
        return say("No parameter is left to estimate.")
    return say("As for the parameters, " + "; ".join(["{}"] * len(clauses)) + ".", *clauses)


def _constant(writer: Writer, const: Variable) -> Box:
    levels = writer.schema.dims[const.of].levels if const.domain == "level" and const.of else None
    return _table(const.value, levels)


def _table(value: Any, levels: tuple[str, ...] | None = None) -> Box:
    if isinstance(value, list | tuple):
        shown = [_table(item, levels) for item in value[:_MOST_ENTRIES]]
        return Fenced(listed([*shown, *[Glyph("…")] * (len(value) > len(shown))]))
    if levels is not None:
        return Word(levels[value], quoted=True)
    return row(*[Glyph("−")] * (value < 0), number(abs(value)))


def _density(writer: Writer, family: Family) -> Line:
    assured = conjuncts(membership(family.x, family.x.var.domain))
    narrowing = Both(S.One, *(part for part in conjuncts(S(family.support)) if part not in assured))
    support = narrowing if family.x.var.domain == "count" else S(family.support)
    remark = None if support == 1 else writer.remark("for", support, {})
    name = writer.write(log(Density(Symbol(family.name), family.x, *family.formals)))
    return line(name, "=", writer.write(family.log_density), remark=remark)


def _cumulative(writer: Writer, ordinal: Ordinal) -> Line:
    y, c = map(Letter, "yc")
    function = Word("logistic") if ordinal.cdf is Logistic else writer.glossary.function("normal_cdf")
    chance = row(Word("Pr"), Fenced(row(y, Operator("≤"), c), "[]"))
    return line(chance, "=", call(function, row(indexed(Letter("κ"), c), MINUS, Letter("η"))))


def _derived(writer: Writer, name: str, quantity: Argument) -> Line:
    letters = writer.symbols.letters(quantity.axes)
    return line(indexed(writer.symbols.user(name), *letters.values()), "=", writer.write(S(quantity.value), letters))


def _fixes(writer: Writer) -> Iterator[Block]:
    fixes = writer.fixes
    if fixes:
        yield say("These are held fixed, and are not estimated:")
        yield display(*(_fix(writer, fix) for fix in fixes))
    if others := [var.name for var in writer.derivation.held if all(fix.param != var.name for fix in fixes)]:
        verb = "are held fixed, and are" if len(others) > 1 else "is held fixed, and is"
        yield say("{} " + verb + " not estimated.", names(map(writer.symbols.user, others)))


def _fix(writer: Writer, fix: Fix) -> Line:
    dims = writer.schema.variables[fix.param].dims
    free = iter(
        writer.symbols.letters(fresh(dim) for dim, at in zip(dims, fix.at, strict=False) if at is None).values()
    )
    positions: list[Box] = []
    for at in fix.at:
        if isinstance(at, int | str):
            positions.append(Word(at, True) if isinstance(at, str) else Glyph(str(at)))
        else:
            positions.append(positions[at[0]] if at else next(free))
    value = writer.symbols.user(fix.value) if isinstance(fix.value, str) else _table(fix.value)
    return line(indexed(writer.symbols.user(fix.param), *positions), "=", value)
