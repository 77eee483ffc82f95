"""Where the objective is a bound: how a script hands q from one E-step to the next."""

from __future__ import annotations

from sympy import Mul

from ...algebra.nodes import Ref, Size
from ...derive.stage import Stage, carried
from .arrays import tuple_text
from .layout import Assign, Statement, Suite
from .printer import ArrayPrinter
from .scope import Scope

CONVERGED_Q: list[Statement] = [
    Assign("stats", "e_step(data, params)"),
    Suite(
        "for _ in range(10000):",
        [
            Assign("old, stats", "stats, e_step(data, params, stats)"),
            Suite('if not stats["loglik"] - old["loglik"] > 1e-12:', [Suite("break")]),
        ],
    ),
    Assign("return", "stats"),
]


def old_q(scope: Scope) -> list[Statement]:
    """The arrays that a sweep reads before it updates them: from the `old` statistics, or else guessed."""
    return [
        Assign(scope.array(carried(ref).var), f'old["{scope.array(ref.var)}"] if old else {_guess(scope, stage, ref)}')
        for stage in scope.derivation.stages
        for ref in stage.carried
    ]


def _guess(scope: Scope, stage: Stage, ref: Ref) -> str:
    shape = tuple_text(scope.shape(ref.var))
    if ref.var.domain == "probability":
        states = Mul(*(Size(state.dim) for state in ref.positions if state not in stage.plates))
        return f"guess({shape}, 1, 0.5) / ({ArrayPrinter(scope).code(states).text})"
    if ref in stage.notation and stage.notation[ref].spread:
        return f"np.zeros({shape})"
    return f"guess({shape}, {int(stage.family != 'Normal')})"
