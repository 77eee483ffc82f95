"""Bayes' rule over the places in a list, without logarithms where it needs none.

If each state's log joint is that of one parameter entry, times data, then the joint itself cannot underflow unless the
entry does. So a pass gathers the entries and divides by their sum, and takes one logarithm for each row.
"""

from __future__ import annotations

from sympy import Add, Expr, Mul, S

from ..algebra.functions import IMPOSSIBLE, log
from ..algebra.nodes import (
    Both,
    Index,
    Indicator,
    Less,
    LogSumExp,
    Not,
    Ref,
    Select,
    Var,
    Within,
    addends,
    free_indices,
    has_role,
    map_arguments,
    total,
)
from ..derive.derivation import Derivation
from ..derive.plates import array
from ..derive.stage import Definition, Solve


def without_logs(derivation: Derivation) -> dict[Var, Definition | Solve]:
    """The derivation's definitions, with those of each such stage rewritten."""
    definitions, lists = dict(derivation.definitions), derivation.model.schema.lists
    for stage in derivation.stages:
        message, posterior = stage.message, stage.posterior
        if message is None or posterior is None or stage.given or len(stage.states) != 1:
            continue
        (state,), summed = stage.states, definitions.get(message.var)
        if state.dim not in lists or not isinstance(summed, Definition) or not isinstance(summed.value, LogSumExp):
            continue
        summand = summed.value.args[0]
        log_joint = definitions.get(summand.var) if isinstance(summand, Ref) else None
        if isinstance(log_joint, Definition) and (parts := _factored(S(log_joint.value), state)):
            odds = array(f"odds_{posterior.var.name}", *posterior.positions)
            mass = total(odds, state)
            definitions[odds.var] = Definition(odds, parts[0])
            definitions[message.var] = Definition(message, log(mass) + parts[1])
            definitions[posterior.var] = Definition(posterior, odds * Select(Less(0, mass), 1 / mass, 0))
    return definitions


def _bare(expr: Expr) -> Expr:
    return _bare(expr.args[0]) if isinstance(expr, Within) else map_arguments(expr, _bare)


def _factored(log_joint: Expr, state: Index) -> tuple[Expr, Expr] | None:
    """The factors of the joint that vary with the state, and the log of the others."""
    terms = [Mul.make_args(term) for term in addends(_bare(log_joint))]
    bars = [
        term for term in terms if IMPOSSIBLE in term and all(isinstance(f, Indicator) or f == IMPOSSIBLE for f in term)
    ]
    masks = [Not(Both(*(factor for factor in term if factor != IMPOSSIBLE))) for term in bars]
    others = [Mul(*(factor for factor in term if factor not in masks)) for term in terms if term not in bars]
    varying = [term for term in others if state in free_indices(term)]
    if not all(isinstance(term, log) and isinstance(term.args[0], Ref) for term in varying):
        return None
    if sum(has_role(term, "param") for term in varying) > 1 or any(has_role(term, "posterior") for term in varying):
        return None
    return Mul(*masks, *(term.args[0] for term in varying)), Add(*(term for term in others if term not in varying))
