"""Any stage of the E-step, printed from its own sentences and equations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from string import Formatter

from sympy import Add, Expr, Mul, S, exp

from ...algebra.functions import log
from ...algebra.nodes import (
    Early,
    First,
    Last,
    LogSumExp,
    Not,
    Ref,
    Select,
    Var,
    free_indices,
    map_arguments,
    parts_of,
    total,
    variables,
)
from ...derive.stage import Definition, Densities, Notation, Sentence, Stage, Step, carried
from ..document import Block, Display, Inline, Line, Paragraph, display, line, names, say
from ..formulas.boxes import EQUALS, ONE, Box, Fraction, Word, call, row
from ..formulas.rewriting import Density, Each
from ..formulas.symbols import Letters
from .setting import Setting
from .theory import Theory

_LONGEST_BRIEF = 40  # nodes


class StagePrinter(Setting):
    """`blocks` is the stage in full, and `summary` what the algorithm says of it."""

    def __init__(self, theory: Theory, stage: Stage) -> None:
        super().__init__(theory, stage)
        self._equations = {one.target.var: one for one in stage.equations}
        self._notation = {ref.var: notation for ref, notation in stage.notation.items()}
        self._binary = stage.posterior is not None and self.symbols.array(stage.posterior.var).binary
        self._as_now = {carried(ref).var: ref.var for ref in self.derivation.carried}
        self._needed = self._read_by_others()
        self._shown = {var for var in self._notation if not self._is_written_out(var)}
        self.blocks: list[Block] = []
        equations = [one for step in stage.parts() if not step.silent for one in self._add(step)]
        self.summary: list[Block] = [self._sentence(stage.summary)] if stage.summary else []
        if equations and not (stage.sequential and stage.summary):
            self.summary.append(display(*equations))

    def _read_by_others(self) -> set[Var]:
        """The arrays that Q and the later stages read, and all that those are made from."""
        messages = (ref.var for stage in self.derivation.stages for ref in stage.densities.messages)
        needed = {*variables(self.derivation.q), *messages}
        for other in (other for other in self.derivation.stages if other.is_factor and other is not self.stage):
            read = frozenset().union(*(variables(S(one.value)) for one in other.equations))
            needed |= {self._as_now.get(var, var) for var in read}
        for equation in self.stage.equations[::-1]:
            if equation.target.var in needed:
                needed |= variables(S(equation.value))
        return needed

    def _is_written_out(self, var: Var) -> bool:
        """Whether a `brief` array reads well above and below the line of a fraction."""
        if not self._notation[var].brief or self._binary:
            return self._notation[var].brief
        if self.stage.given or (self.stage.message is not None and self.stage.message.var in self._needed):
            return False
        product = self.writer.readable(exp(self._value(self._equations[var])))
        tall = any(isinstance(f, Each) or (f.is_Pow and f.exp.is_negative) for f in Mul.make_args(product))
        return not tall and sum(1 for _ in parts_of(product)) <= _LONGEST_BRIEF

    def _add(self, step: Step) -> list[Line]:
        """Print a step, and give the lines of its equations."""
        wanted = self._shown & self._needed if step.optional else self._shown
        equations = [one for one in step.equations if one.target.var in wanted]
        if step.optional and not equations:
            return []
        if step.sentence:
            self.blocks.append(self._sentence(step.sentence))
        formula = [] if step.formula is None else [self._formula(step.formula)]
        lines = [one for equation in equations for one in self._lines(equation)]
        if not step.sentence and self.blocks and isinstance(last := self.blocks[-1], Display):
            self.blocks[-1] = display(*last.lines, *formula, *lines)
        elif formula or lines:
            self.blocks.append(display(*formula, *lines))
        return lines

    def _formula(self, formula: Expr | Densities) -> Line:
        if not isinstance(formula, Densities):
            return line(None, self.write(self.in_latents(formula)))
        posterior = self.posterior(*map(self.latent, self.stage.latents), given=self.events(self.stage.given))
        return line(posterior, "∝", self.write(self.product(formula)))

    def _value(self, equation: Definition) -> Expr:
        if equation.densities is not None and self.by_name:
            return log(self.product(equation.densities))
        return self.in_latents(S(equation.value).xreplace(self._as_now))  # as a book does, it updates in place

    def posterior(self, *of: Box, given: Iterable[Box] = ()) -> Box:
        return call(self.theory.factor, *of) if self.stage.is_factor else super().posterior(*of, given=given)

    def _written_out(self, expr: Expr) -> Expr:
        """With the arrays that have no symbol replaced by their values, and with sums in place of log-sums."""
        if isinstance(expr, Ref) and expr.var in self._equations and expr.var not in self._shown:
            equation = self._equations[expr.var]
            at = dict(zip(equation.target.positions, expr.positions, strict=True))
            return self._written_out(self._value(equation).xreplace(at))
        if isinstance(expr, LogSumExp):
            body, states = expr.opened()
            if self._binary and [state.dim for state in states] == [self.stage.states[0].dim]:
                return log(Add(*(exp(self._written_out(body.xreplace({states[0]: S(n)}))) for n in (1, 0))))
            return log(total(exp(self._written_out(body)), *states))
        if isinstance(expr, Density) and expr.args[0].name == "Bernoulli" and expr.args[1].is_Integer:
            return self._written_out(expr.args[2] if expr.args[1] == 1 else 1 - expr.args[2])
        return map_arguments(expr, self._written_out)

    def _lines(self, equation: Definition) -> Iterator[Line]:
        target, value, notation = equation.target, self._value(equation), self._notation[equation.target.var]
        message = self.stage.message
        if message is not None and message.var in self._needed and message != target:
            value = value.xreplace({self._equations[message.var].value: message})
        if self._binary and target == self.stage.posterior:
            target, value = (side.xreplace({self.stage.states[0]: S.One}) for side in (target, value))
        if notation.completes is not None:  # the writer would turn its value into its own name
            letters = self.symbols.letters(target.positions, self.letters)
            yield line(self.writer.form(target, letters), "=", self.writer.form(value, letters))
            return
        for case, remark in self._cases(self._written_out(value), notation):
            free = free_indices(target) | free_indices(case)
            letters = {index: letter for index, letter in self.letters.items() if index in free or index in self.outer}
            # Probabilities of states are multiplied, as in a book. The logarithm of an integral stays as it is.
            sides = [exp(target), exp(case)] if notation.logged and self.stage.states else [target, case]
            if remark is None and (cases := self._own_cases(sides[1], letters)):
                name = self.writer.write(sides[0], letters)
                yield from (line(name, "=", self.writer.write(one, letters), remark=when) for one, when in cases)
                continue
            name, formula = self.writer.sides(target, sides, letters)
            below = [factor.base for factor in Mul.make_args(case) if factor.is_Pow and factor.exp == -1]
            if target.var.domain == "probability" and len(below) == 1 and below[0].is_Add:
                above = Mul(*(factor for factor in Mul.make_args(case) if factor.as_base_exp() != (below[0], -1)))
                formula = Fraction(self.write(above), self.write(below[0]))
            yield line(name, "=", formula, remark=remark)

    def _own_cases(self, value: Expr, letters: Letters) -> list[tuple[Expr, Box]]:
        """The cases of a value that would else be printed as nothing but a new name for them."""
        entry = self.writer.readable(self.writer.equations.expression(value))
        named = self.writer.equations.named.get(entry.var) if isinstance(entry, Ref) else None
        if named is None or not isinstance(named.value, Select):
            return []
        return self.writer.atoms.cases(named.at(*entry.positions), letters)

    def _cases(self, value: Expr, notation: Notation) -> list[tuple[Expr, Box | None]]:
        """A value on a first or last row and on the others, or by the conditions of its `Select`."""
        early = {test: test.xreplace({First(self.plate): S.Zero}) for test in value.atoms(Early)}
        if not value.xreplace(early).has(First(self.plate)):  # t ≤ 2 needs no case of its own for t = 1
            value = value.xreplace(early)
        for end in (First(self.plate), Last(self.plate)):
            there, elsewhere = (value.xreplace({end: truth}) for truth in (S.One, S.Zero))
            if there != elsewhere and notation.links:
                return [(elsewhere, self.writer.remark("if", Not(end), self.letters))]
            if there != elsewhere:
                cases = ((there, end), (elsewhere, Not(end)))
                return [(case, self.writer.remark("if", condition, self.letters)) for case, condition in cases]
            value = there
        if isinstance(value, Select) and free_indices(value.args[0]) <= self.letters.keys():
            condition, a, b = value.args
            number = self.writer.atoms.as_number
            if isinstance(b, Select) and (one := number(condition)) is not None and number(b.args[0]) == 1 - one:
                b = b.args[1]  # a variable that is 0 or 1 has no third case
            rest = [(case, remark or Word("otherwise")) for case, remark in self._cases(b, notation)]
            return [(a, self.writer.remark("if", condition, self.letters)), *rest]
        return [(value, None)]

    def _sentence(self, sentence: Sentence) -> Paragraph:
        template, fillings = "", []
        for text, key, form, _ in Formatter().parse(sentence.text):
            template += text + "{}" * (key is not None)
            if key is not None:
                fillings.append(self._filling(sentence.fillings[int(key)], form) if key.isdigit() else self._word(key))
        return say(template, *fillings)

    def _word(self, key: str) -> Inline | Paragraph:
        stage, user = self.stage, self.symbols.user
        if key == "latents":
            words = {True: "{}", False: "the missing cells of {}"}
            return names(say(words[var.role == "latent"], self.latent(var)) for var in stage.latents)
        if key in ("names", "given"):
            latents = stage.latents if key == "names" else dict.fromkeys(self.derivation.states[s] for s in stage.given)
            return names(user(var.name) for var in latents)
        if key in ("Q", "q"):
            return self.theory.objective if key == "Q" else self.theory.factor
        return {"the": "each sequence's" if self.writer.schema.by else "the"}[key]

    def _filling(self, filling: Expr | tuple[Expr, ...], form: str | None) -> Box | Paragraph:
        if isinstance(filling, tuple):
            own = [index for part in filling for index in parts_of(part) if index in free_indices(part)]
            letters = self.symbols.letters(own, self.letters)
            if not form:
                return names(
                    self.name(one) if isinstance(one, Ref) else self.writer.write(one, letters) for one in filling
                )
            axes = [index for index in filling[0].positions if index not in self.outer]
            whole = tuple(axes[-1:]) if self.stage.latents[0].domain == "simplex" else ()
            return call(Word(form), *(self.writer.form(ref, letters, whole) for ref in filling))
        if form == "condition":
            return self.writer.atoms.condition(filling, self.letters)
        if form == "meaning":
            return self._meaning(filling)
        return self.name(filling) if isinstance(filling, Ref) else self.write(self.in_latents(filling))

    def _meaning(self, posterior: Ref) -> Box:
        """r = p(z = k | y, θ)."""
        stage = self.stage
        if self._binary:
            posterior, events = (
                posterior.xreplace({stage.states[0]: S.One}),
                [row(self.latent(stage.latents[0]), EQUALS, ONE)],
            )
        else:
            before = self.events(stage.previous) if posterior == stage.pairs else []
            events = [*self.events(stage.given), *before, *self.events(stage.states)]
        return row(self.write(posterior), EQUALS, self.posterior(*events))
