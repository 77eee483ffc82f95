"""All the passes of one derivation. Each is lowered when it is first asked for."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

from sympy import Abs, Expr, S

from ..algebra.calculus import gradient
from ..algebra.functions import Larger, Smaller, log
from ..algebra.nodes import Index, Less, Previous, Ref, Var, has_role, total, variables
from ..derive.derivation import CollapseSums, Derivation
from ..derive.joint.support_bounds import bounded_priors, bounds_of
from ..derive.mstep.systems import entry_of
from ..derive.plates import array
from ..derive.stage import NORMAL, Definition, Solve, Stage, carried
from ..model.fixes import places_of
from ..runtime.program import Carried, CollapseCheck, Outline
from ..runtime.schema import PREDICTOR, Fix
from .calls import lower_solution
from .checks import Fault, faults_of_data, faults_of_parameters
from .counting import by_counts
from .deviations import is_unstored, with_deviations_unstored
from .factored import factors_of, read_by_m_step
from .information import has_information, second_derivatives, state_scores
from .m_step import closed_m_step, is_closed
from .odds import without_logs
from .passes import Output, PassBuilder, PassPlan, key_of
from .stability import finite_slope
from .start_scales import start_scales
from .statistics import Statistics
from .steps import Call, Step, written_by
from .tape import Names
from .updates import LoweredUpdate, Updates, along_directions, barrier_formulas


class Schedule:
    """`plans[name]()` lowers a pass. The passes `statistics` and `update…` take the arrays that `posterior` gives."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation = derivation
        states = tuple(dict.fromkeys(state.dim for state in derivation.states))
        self._names = Names(derivation.model.schema.plates, states, derivation.model.schema.lists)
        self.updates = Updates(derivation.steps, self._names)
        self._faults = {"supports": list(faults_of_data(derivation)), "needs": list(faults_of_parameters(derivation))}
        self._chains = [stage for stage in derivation.stages if stage.path]
        self._estimated = list(dict.fromkeys(e.var for item in self.updates.lowered for e in item.update.entries))
        self._bounded_priors = list(bounded_priors(derivation.model))
        self.plans: dict[str, Callable[[], PassPlan]] = {
            "sweep": lambda: self._sweep,
            "loglik": lambda: self._with_loglik("loglik").plan(self._objective),
            "evidence": self._evidence,
            "posterior": lambda: self._posterior("posterior", lambda ref: Definition(ref, ref)),
            "seed": lambda: self._posterior("seed", lambda ref: derivation.seeds[ref.var]),
            "statistics": self._statistics,
            "score": partial(self._gradient, "score", given=False),
            "q_gradient": partial(self._gradient, "q_gradient", given=True),
            "summaries": self._summaries,
            "collapse_checks": self._collapse_checks,
            "prior_bounds": lambda: self._sums(
                "prior_bounds", [(end, w[0].plates) for w in self._bounded_priors for end in bounds_of(*w)]
            ),
            "paths": self._paths,
            **{name: partial(self._checks, name, faults) for name, faults in self._faults.items()},
        }
        if (acceleration := derivation.acceleration) is not None:
            self.plans["moved_sweep"] = partial(self._sweep_of, "moved_sweep", acceleration.moved)
            self.plans["moved_posterior"] = lambda: self._posterior(
                "moved_posterior", lambda ref: Definition(ref, ref.xreplace(acceleration.moved))
            )
        if quantities := [(S(each.value), each.axes) for each in derivation.model.derived.values()]:
            self.plans["derived"] = lambda: self._builder("derived").plan(quantities)
        if is_closed(derivation, self.updates.lowered):
            self.plans["m_step"] = self._m_step
        if has_information(derivation):
            self.plans["curvature"] = self._curvature
            self.plans |= {"state_scores": self._state_scores} if derivation.stages else {}
        if derivation.counts:
            self.plans["counts"] = self._counts
        if derivation.carried:
            self.plans["guessed_q"] = self._guessed_q
            self.plans["held_q"] = lambda: self._with_q(self._builder("held_q", held=True)).plan()
            self.plans["held_posterior"] = lambda: self._posterior(
                "held_posterior", lambda r: Definition(r, r), held=True
            )
        for item in self.updates.lowered:
            self.plans[item.block.name] = partial(self._update, item)
            if item.block.rule in ("linear", "newton"):
                self._add_late(f"{item.block.name}_along", partial(along_directions, item.update))
            if item.block.barrier:
                self._add_late(f"{item.block.name}_barrier", partial(barrier_formulas, item))

    def _add_late(self, name: str, outputs: Callable[[], list[Output]]) -> None:
        self.plans[name] = lambda: self._sums(name, outputs(), given=True)

    @cached_property
    def outline(self) -> Outline:
        derivation, tile = self.derivation, self._sweep.tile
        latent_of = derivation.states
        digits = {var for item in derivation.summaries for value in item.values.values() for var in variables(value)}
        stored = [step for step in with_deviations_unstored(tile).steps if not is_unstored(step)]
        return Outline(
            blocks=self.updates.blocks,
            is_direct=self.updates.is_direct,
            stacks={stack.var.name: tuple(var.name for var in stack.members) for stack in derivation.stacks},
            estimated=tuple(var.name for var in self._estimated),
            joint_states={var.name: var.dims[1:] for var in sorted(digits, key=str) if var.role == "digits"},
            nodes=nodes_of(derivation.stages),
            counts=tuple(derivation.counts),
            widths=_widths(tile.steps, tile.plates),
            stored_widths=_widths(stored, tile.plates),
            called_widths=_widths((step for step in tile.steps if isinstance(step, Call)), tile.plates),
            states=tuple(tuple(i.dim for i in s.given + s.previous + s.states) for s in derivation.stages if s.states),
            chains=tuple((tuple(latent_of[s].name for s in chain.states), len(chain.given)) for chain in self._chains),
            supports=tuple(check for check, _, _ in self._faults["supports"]),
            needs=tuple(check for check, _, _ in self._faults["needs"]),
            collapse_checks=tuple(map(self._collapse_check, derivation.collapse_sums)),
            quadratic=derivation.quadratic,
            has_kinks=any(has_role(part, "param") for part in derivation.q.atoms(Abs, Less, Larger, Smaller)),
            objective=derivation.objective,
            coupled=tuple(var.dims for stage in derivation.stages if stage.coupled for var in stage.latents),
            coefficients=tuple(var.name for var in moves.coefficients) if (moves := derivation.acceleration) else None,
            prior_bounds=tuple(
                Fix(prior.var.name, places_of(prior.target.positions), None) for prior, _ in self._bounded_priors
            ),
            start_scales=start_scales(derivation.model, nodes_of(derivation.stages)),
            carried=tuple(
                Carried(key_of(carried(ref).var), ref.var.dims, ref.var.domain == "probability")
                for ref in derivation.carried
            ),
        )

    def _builder(self, name: str, given: bool = False, held: bool = False) -> PassBuilder:
        """The E-step's arrays are inputs if `given`. With `held`, the probabilities of states are a start's guesses."""
        derivation = self.derivation
        moves = derivation.acceleration.solve.definitions if derivation.acceleration else {}
        for stage in derivation.stages if held else ():
            moves |= {ref.var: derivation.seeds[ref.var] for ref in (stage.posterior, stage.pairs) if ref is not None}
        definitions = read_by_m_step(derivation)[1] if given else without_logs(derivation) | moves
        return PassBuilder(name, self._names, definitions, derivation.families)

    def _with_loglik(self, name: str) -> PassBuilder:
        builder, evidence = self._builder(name), self.derivation.evidence
        (plate,) = evidence.target.positions
        weight = Var(plate.dim, "weight", (plate.dim,)).at(plate)
        by_row = self.derivation.stages or not any(step.bound for step in self.derivation.steps)
        counted = None if by_row else by_counts(weight * evidence.value, plate, self._names.plates)
        whole = counted or total(weight * builder.lowering.value(evidence.value), plate)
        builder.each(array("loglik", role="statistic"), whole, "add")
        return self._with_q(builder)

    def _with_q(self, builder: PassBuilder, defined: Callable[[Ref], Definition] | None = None) -> PassBuilder:
        """It also gives the arrays that the next sweep is to read."""
        for one in (defined(ref) if defined else Definition(ref, ref) for ref in self.derivation.carried):
            is_joined = any(dim in self._names.plates for dim in one.target.var.dims)
            builder.each(carried(one.target), one.value, "join" if is_joined else "same")
        return builder

    def _guessed_q(self) -> PassPlan:
        return self._with_q(self._builder("guessed_q"), lambda ref: self.derivation.seeds[ref.var]).plan()

    @property
    def _objective(self) -> list[Output]:
        loglik = array("loglik", role="statistic")
        return [(loglik + self.derivation.log_prior, ()), (loglik, ())]

    @cached_property
    def _sweep(self) -> PassPlan:
        return self._sweep_of("sweep", {})

    def _sweep_of(self, name: str, moved: Mapping[Var, Var]) -> PassPlan:
        """The objective, and the statistics under a posterior in which some arrays have been `moved`."""
        builder = self._with_loglik(name)
        builder.statistics(replace(one, value=one.value.xreplace(moved)) for one in self.updates.shared.listed)
        if self._hands_on_posterior:
            self._with_posterior(builder, lambda ref: Definition(ref, ref), "kept")
        return builder.plan(self._objective)

    @property
    def _hands_on_posterior(self) -> bool:
        """Whether later passes of the M-step read a posterior that a routine had to find, which is slow to repeat."""
        derivation = self.derivation
        is_solved = any(isinstance(item, Solve) for item in derivation.definitions.values())
        is_late = any(item.block.late for item in self.updates.lowered)
        return is_solved and is_late and not (derivation.carried or derivation.acceleration)

    def _m_step(self) -> PassPlan:
        outputs, helpers = closed_m_step(self.updates.lowered)
        return self._builder("m_step").plan([self._objective[0], *outputs], helpers)

    def _statistics(self) -> PassPlan:
        builder = self._builder("statistics", given=True)
        builder.statistics(self.updates.shared.listed)
        return builder.plan()

    def _evidence(self) -> PassPlan:
        builder = self._builder("evidence")
        builder.each(self.derivation.evidence.target, self.derivation.evidence.value)
        return builder.plan()

    def _counts(self) -> PassPlan:
        builder = self._builder("counts")
        for mass in self.derivation.counts.values():
            builder.each(mass.target, mass.value)
        return builder.plan()

    def _posterior(self, name: str, defined: Callable[[Ref], Definition], held: bool = False) -> PassPlan:
        builder = self._builder(name, held=held)
        chains = [stage.definitions for stage in self.derivation.stages if held and stage.pairs is not None]
        guessed = self.derivation.definitions if name == "seed" else {var for chain in chains for var in chain}
        return self._with_posterior(builder, defined, "same", guessed).plan()

    def _with_posterior(
        self, builder: PassBuilder, defined: Callable[[Ref], Definition], how: str, guessed: Collection[Var] = ()
    ) -> PassBuilder:
        """It also gives each array of the E-step that the M-step reads. Some that are kept in factors are `guessed`."""
        derivation = self.derivation
        for var in read_by_m_step(derivation)[0]:
            if (kept := factors_of(var, derivation.definitions)) is None:
                item = derivation.definitions[var]
                targets = item.results if isinstance(item, Solve) else (item.target,)
                definition = defined(next(ref for ref in targets if ref.var == var))
                builder.each(definition.target, definition.value, how)
            elif var in guessed:
                builder.lowering.definitions = {**builder.lowering.definitions, **kept.guess.definitions}
                builder.each(kept.holder, kept.guess.results[0], how)
            else:
                builder.each(kept.holder, kept.holder, how)
        return builder

    def _update(self, item: LoweredUpdate) -> PassPlan:
        name = item.block.name
        return self._sums(name, item.outputs, given=True) if item.block.late else self._builder(name).plan(item.outputs)

    def _sums(self, name: str, outputs: Sequence[Output], given: bool = False, apart: bool = False) -> PassPlan:
        """Formulas whose sums are all taken at the parameters in hand: if `apart`, without their constant factors."""
        builder, statistics = self._builder(name, given), Statistics(self._names, "u")
        results = [(statistics.extracted(S(value), () if apart else None), axes) for value, axes in outputs]
        builder.statistics(statistics.listed)
        return builder.plan(results)

    def _gradient(self, name: str, given: bool) -> PassPlan:
        """Of Q. Under the posterior of the same parameters, that is the score."""
        q = self.derivation.q if given or self.derivation.scored is None else self.derivation.scored
        slopes = [(finite_slope(gradient(q, entry)), entry.positions) for entry in map(entry_of, self._estimated)]
        if not given and (formulas := self.updates.in_sweeps_statistics(slopes)):
            return replace(self._builder(name).plan(formulas), follows_sweep=True)
        return self._sums(name, slopes, given)

    def _curvature(self) -> PassPlan:
        outputs = second_derivatives(self.derivation.q, self._estimated)
        if formulas := self.updates.in_sweeps_statistics(outputs):
            return replace(self._builder("curvature").plan(formulas), follows_sweep=True)
        return self._sums("curvature", outputs, apart=True)

    def _state_scores(self) -> PassPlan:
        builder = self._builder("state_scores")
        for target, value in state_scores(self.derivation, self._estimated):
            builder.each(target, value)
        return builder.plan()

    def _summaries(self) -> PassPlan:
        builder = self._builder("summaries")
        for summary in self.derivation.summaries:
            for meaning, value in summary.values.items():
                builder.each(array(summary.var.name, *summary.indices, role=meaning), value)
        return builder.plan()

    def _collapse_checks(self) -> PassPlan:
        collapse_sums = self.derivation.collapse_sums
        return self._sums(
            "collapse_checks", [(v, (*p.states, *p.columns)) for p in collapse_sums for v in (p.change, p.mass)]
        )

    def _collapse_check(self, sums: CollapseSums) -> CollapseCheck:
        used = frozenset().union(*(variables(branch.log_density) for branch in sums.draw.branches))
        params = [name for name, var in self.derivation.model.variables.items() if var.role == "param" and var in used]
        states = tuple(latent.name for latent in sums.latents)
        is_regression = any(var.role in ("input", "observed") and var != sums.draw.var for var in used)
        is_regression |= any(S(branch.log_density).has(Previous) for branch in sums.draw.branches)
        return CollapseCheck(sums.draw.var.name, states, tuple(params), is_regression)

    def _checks(self, name: str, faults: Iterable[Fault]) -> PassPlan:
        builder = self._builder(name)
        for n, (_, fault, draw) in enumerate(faults):
            builder.each(array(str(n), *draw.plates, role="fault"), fault)
        return builder.plan()

    def _paths(self) -> PassPlan:
        """For each chain, given each state above it: the best path, and the log-probability of its steps."""
        builder = self._builder("paths")
        lowering = builder.lowering
        for n, stage in enumerate(self._chains):
            assert stage.path is not None
            path = stage.path.results
            made = lower_solution(lowering, stage.path)
            for key, var in zip(("steps", *(f"state{m}" for m in range(len(stage.states)))), made, strict=True):
                builder.collect(f"{key}:{n}", var, "join")
            given: Expr = log(total(stage.posterior, *stage.states))
            builder.each(array(str(n), *path[0].positions, role="given"), given)
        return builder.plan()


def _widths(steps: Iterable[Step], plates: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
    arrays = (var for step in steps for var in written_by(step))
    return tuple(sorted({var.dims[:-1] for var in arrays if var.dims[-1:] and var.dims[-1] in plates}))


def nodes_of(stages: Sequence[Stage]) -> dict[str, tuple[str, ...]]:
    """For `Outline.nodes`."""
    own = {stage.latents[0].name: _node_axes(stage, stage.nodes) for stage in stages if stage.nodes is not None}
    return own | ({PREDICTOR: ()} if any(stage.approximation == NORMAL for stage in stages) else {})


def _node_axes(stage: Stage, nodes: Ref) -> tuple[str, ...]:
    others: set[Index] = {*stage.given, *stage.states, *stage.plates}
    return tuple(index.dim for index in nodes.positions if index not in others)
