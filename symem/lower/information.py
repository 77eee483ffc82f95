"""The two parts of Louis's identity: the second derivatives of Q, and the complete-data score of each state."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

from sympy import Expr, S

from ..algebra.calculus import gradient, gradient_terms
from ..algebra.markov import Exponential
from ..algebra.nodes import Index, Ref, Var, variables
from ..algebra.products import Kronecker, Product, summed
from ..derive.derivation import Derivation
from ..derive.mstep.systems import entry_of
from ..derive.plates import array
from ..derive.stage import Definition
from ..runtime.data.dataset import can_be_renumbered
from .passes import Output
from .stability import finite_slope


def has_information(derivation: Derivation) -> bool:
    """Whether each unit's latents, if it has any, are one set of states, and the score is the gradient of Q."""
    stages, (unit,) = derivation.stages, derivation.evidence.target.positions
    is_plain = all(stage.log_joint is not None and [i.dim for i in stage.plates] == [unit.dim] for stage in stages)
    is_plain &= derivation.scored is None and not derivation.carried
    is_plain &= not derivation.q.has(Exponential)  # its second derivative is left out
    return len(stages) <= 1 and is_plain and can_be_renumbered(derivation.model.schema)


def second_derivatives(q: Expr, estimated: Sequence[Var]) -> list[Output]:
    """For each parameter with itself and with each later one. A pair that never meets has a lone 0."""
    entries = {var: entry_of(var) for var in estimated}
    slopes = {var: gradient(q, entry) for var, entry in entries.items()}
    outputs: list[Output] = []
    for first, second in combinations_with_replacement(estimated, 2):
        twin = entry_of(second)
        value = finite_slope(gradient(slopes[first], twin)) if second in variables(slopes[first]) else S.Zero
        outputs.append((value, () if value == 0 else (*entries[first].positions, *twin.positions)))
    return outputs


def state_scores(derivation: Derivation, estimated: Sequence[Var]) -> Iterator[tuple[Ref, Expr]]:
    """The posterior, the weights, and the slopes of the log joint in each parameter, all as [state, …, unit].

    Where a state reads only its own part of a parameter, the array has just that part, and its role names the axis.
    """
    (stage,) = derivation.stages
    assert stage.log_joint is not None and stage.posterior is not None
    log_joint, (unit,) = stage.definitions[stage.log_joint.var], stage.plates
    assert isinstance(log_joint, Definition)
    yield array("posterior", *stage.states, unit, role="of"), stage.posterior
    yield array("weight", unit, role="of"), Var(unit.dim, "weight", (unit.dim,)).at(unit)
    for entry in map(entry_of, estimated):
        if terms := gradient_terms(S(log_joint.value), entry):
            own = next((index for index in entry.positions if _is_state(index, stage.states, terms)), None)
            slope = summed(terms) if own is None else summed(terms).xreplace({own: stage.states[0]})
            role = "shared" if own is None else str(entry.positions.index(own))
            others = (index for index in entry.positions if index != own)
            yield array(entry.var.name, *stage.states, *others, unit, role=role), finite_slope(slope)


def _is_state(index: Index, states: tuple[Index, ...], terms: list[Product]) -> bool:
    """Whether every term is 0 unless the index equals the one state."""
    deltas = {Kronecker(index, states[0]), Kronecker(states[0], index)}
    return len(states) == 1 and index.dim == states[0].dim and all(deltas & set(term.factors) for term in terms)
