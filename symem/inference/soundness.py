"""Whether a model's likelihood is a probability, and whether the data reach each of its parts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache, partial

import numpy as np
from sympy import Expr, S

from ..algebra.nodes import Both, Not, Whole, conjuncts, has_role
from ..model import check_model
from ..model.checked import Branch, CheckedModel, Draw
from ..model.reading import refs_in
from ..runtime.data.cells import number_words, short_quote
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import DataError
from ..runtime.schema import Arrays
from ..simulation.evaluator import At, Evaluator
from ..simulation.grid import MASS_TOLERANCE, can_have_unit_mass, total_mass

_PLACES = 8  # at which a density's mass is found
_MOST_VALUES = 6  # that a message lists

_checked = lru_cache(maxsize=4)(check_model)


def has_checks(model: CheckedModel) -> bool:
    """Whether anything here applies to a model. If not, a fit need not load its formulas."""
    families = (branch.family for draw in model.draws for branch in draw.branches)
    return any(_parts(model)) or any(family is not None and not family.built_in for family in families)


@np.errstate(all="ignore")
def require_unit_mass(model: CheckedModel, data: Dataset, theta: Arrays, fitted: bool) -> None:
    """Refuse a user's density whose mass is not 1 at these data and theta (S = 1).

    One whose mass is 1 at some arguments may fall short at others. It is only held to at most 1, once it is `fitted`.
    """
    evaluator = Evaluator.of(data, theta)
    for latent in data.schema.having("latent"):  # any value will do
        shape = [data.sizes[dim] for dim in latent.dims]
        evaluator.arrays[latent.name] = np.broadcast_to(0 if latent.of else 1 if latent.states else 0.5, shape)
    for draw, branch in ((one, each) for one in model.draws for each in one.branches):
        if branch.family is None or branch.family.built_in:
            continue
        proper = can_have_unit_mass(branch.family)
        if proper and not fitted:
            continue
        at = At().spanning(draw.plates, evaluator.sizes)
        applies = np.broadcast_to(evaluator.value(_on_data(branch.guard), at), at.shape).ravel() > 0
        places = np.flatnonzero(applies)[
            np.unique(np.linspace(0, applies.sum() - 1, _PLACES * applies.any(), dtype=int))
        ]
        arguments = [
            np.broadcast_to(evaluator.value(held.value, at), at.shape).ravel()[places] * 1.0
            for held in branch.arguments
        ]
        masses = total_mass(branch.family, arguments, len(places)) if len(places) else np.ones(0)
        # With no mass at all, the arguments are not valid: they belong to another state of a latent.
        errors = np.where(masses > 0, masses - 1 if proper else np.abs(masses - 1), 0)
        if errors.max(initial=0) > MASS_TOLERANCE:
            values = ", ".join(f"{argument[errors.argmax()]:.6g}" for argument in arguments)
            verb = "integrate" if branch.continuous else "sum"
            raise model.source.error(
                f"the density {branch.name} does not {verb} to 1: the total mass of {branch.name}({values}) is "
                f"{masses[errors.argmax()]:.6g}",
                draw.span,
                hint="write its normalising constant, or keep the whole density and add a 'truncated' clause",
            )


def unreached_parts(model: CheckedModel, engine: Engine) -> list[dict[str, str]]:
    """A warning for each censoring condition that holds on no row. Refuses a density that counts leave no data."""
    reached = _reached(model, engine.data)
    if not all(reached):  # these data may be only a sample of the table
        reached = np.any(over_parts(engine, partial(_reached_in_part, model.source.text)), axis=0).tolist()
    warnings = []
    for (draw, branch, condition), holds in zip(_parts(model), reached, strict=True):
        where = f"'{draw.var.name}' on line {model.source.line_of(draw.span)}"
        if not holds and branch is not None:
            raise DataError(
                f"no value of {where} can have come from {branch.name}: where a latent chooses between a count and a "
                "density, a whole number came from the count, and every value here is one. Use a distribution of "
                f"counts in place of {branch.name}"
            )
        if not holds:
            message = f"the condition for censoring {where} holds on no row, so it censors nothing"
            warnings.append({"code": "never_censored", "message": message + _values_seen(engine.data, condition)})
    return warnings


def _parts(model: CheckedModel) -> Iterator[tuple[Draw, Branch | None, Expr]]:
    """Each censoring condition; and each density beside a count, with the condition that it can have given a cell."""
    for draw in (draw for draw in model.draws if draw.var.role == "observed"):
        yield from ((draw, None, interval.condition) for interval in draw.intervals)
        for branch in (branch for branch in draw.branches if branch.continuous and S(branch.support).has(Whole)):
            yield draw, branch, Both(_on_data(branch.support), Not(S(draw.censored or 0)))


def _on_data(condition: Expr) -> Expr:
    return Both(*(part for part in conjuncts(S(condition)) if not has_role(part, "latent", "param")))


def _reached(model: CheckedModel, data: Dataset) -> list[bool]:
    evaluator, reached = Evaluator.of(data, {}), []
    for draw, _, condition in _parts(model):
        holds = evaluator.value(condition, At().spanning(draw.plates, evaluator.sizes))
        reached.append(bool(np.any(holds * evaluator.arrays.get(f"seen:{draw.var.name}", 1))))
    return reached


def _reached_in_part(text: str, engine: Engine) -> list[bool]:
    """The model travels to a partition as its text."""
    return _reached(_checked(text), engine.data)


def _values_seen(data: Dataset, condition: Expr) -> str:
    clauses = []
    for var in dict.fromkeys(ref.var for ref in refs_in([condition]) if ref.var.role in ("input", "observed")):
        cells = data.arrays[var.name]
        values = np.unique(cells[data.seen[var.name] > 0] if var.name in data.seen else cells)
        shown = values if len(values) <= _MOST_VALUES else values[[0, -1]]
        words = [short_quote(data.levels[var.of][v]) if var.of in data.levels else number_words(v) for v in shown]
        listed = ", ".join(words) if len(values) <= _MOST_VALUES else "from " + " to ".join(words)
        clauses.append(f"'{var.name}' has the values {listed}")
    return ": " + "; ".join(clauses) if clauses else ""
