"""Setting up the self-check: finding data and parameters that suit a model, and running every test on them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ...backends import build_engine
from ...backends.engines import gaps_of
from ...derive import derive
from ...model.checked import CheckedModel
from ...model.constraints import is_constraint
from ...runtime.data.dataset import Dataset
from ...runtime.errors import DataError, OptionError
from ...runtime.parameters.layout import Layout
from ...runtime.schema import COUNTS, Array, Arrays, Fix
from ...simulation.ancestral import draw_variables, with_values
from ...simulation.evaluator import Evaluator, as_stored
from ...simulation.grid import ImproperDensity
from .bounds import with_bounds_in_order, with_events_holding, with_lists_of
from .brute_force import MOST_POINTS, can_be_sampled, is_within_reach
from .constraints import ConstrainedJoint
from .densities import density_findings
from .identities import Identities
from .joint import Joint, is_filled_in
from .report import CheckReport, Finding
from .synthetic import random_move, synthetic_inputs, synthetic_theta
from .variational import BoundIdentities

_ATTEMPTS = 300
_MULTINOMIAL_TOTAL = 6
_LARGEST_VALUE = 1e7
# Of a count's sum, at the usual size and the small one. The identities hold wherever both sides stop at the same term.
_TERMS = (32, 12)


@dataclass(frozen=True)
class _Trial:
    data: Dataset
    truth: Arrays  # every variable as it was drawn
    drawn_at: Arrays
    theta: Arrays  # near that, to stand for θ(t)


@np.errstate(all="ignore")
def check_derivation(
    model: CheckedModel, settings: Mapping[str, float], fixes: tuple[Fix, ...] = (), seed: int = 0, gaps: bool = False
) -> CheckReport:
    """With `gaps`, some cells are emptied and some latents labelled, which makes for another derivation."""
    rng, derivation = np.random.default_rng(seed), derive(model, fixes)
    for small in (False, True):
        try:
            trial = _trial(model, settings, fixes, rng, small, gaps, derivation.objective == "elbo")
        except ImproperDensity as error:
            return CheckReport(
                model.schema.name, {}, (Finding("density", "each density has mass 1", 1, 0, str(error)),)
            )
        derivation = derivation if derivation.gaps == gaps_of(trial.data) else derive(model, fixes, gaps_of(trial.data))
        in_intervals = [var for stage in derivation.stages if stage.branch for var in stage.latents]
        hidden = [{var.name for var in in_intervals if (var.role == "lost") == lost} for lost in (False, True)]
        has_constraint = any(is_constraint(draw, branch) for draw in model.draws for branch in draw.branches)
        joint = (ConstrainedJoint if has_constraint and model.schema.sequential else Joint)(model, trial.data, *hidden)
        # Two nodes along each dimension are exact for a Gaussian. Anything else needs many, so few dimensions.
        integrals = (s for s in derivation.stages if any(v.role == "latent" and v.of is None for v in s.latents))
        gaussian = all(stage.family == "Normal" for stage in integrals)
        is_bound = derivation.objective == "elbo"
        in_reach = can_be_sampled(joint) if is_bound else is_within_reach(joint, gaussian)
        if in_reach and (is_bound or gaussian or joint.dimensions < 3):
            break
    if not in_reach:
        raise OptionError(
            f"a unit has {joint.n_states:,} joint states and {joint.dimensions} continuous unknowns, too many for "
            f"brute force on {MOST_POINTS:,} points. One derivation serves every size: try smaller ones, with --set"
        )
    engine = rougher = build_engine(model, trial.data, fixes, "numpy", threads=1)
    if engine.outline.nodes:
        rougher, engine = (
            build_engine(model, trial.data, fixes, "numpy", threads=1, nodes=engine.nodes * n // 2) for n in (3, 4)
        )
    engine, rougher = (one.with_rule(one.rule._replace(terms=_TERMS[small])) for one in (engine, rougher))
    evaluator = Evaluator.of(trial.data, trial.drawn_at)
    at = (joint, trial.theta, trial.truth, rng)
    findings = (
        *density_findings(model, replace(evaluator, arrays=evaluator.arrays | trial.truth)),
        *(BoundIdentities(engine, *at) if is_bound else Identities(engine, rougher, *at)).findings(derivation),
    )
    return CheckReport(model.schema.name, {d: n for d, n in trial.data.sizes.items() if d[0] != "#"}, findings)


def _trial(
    model: CheckedModel,
    settings: Mapping[str, float],
    fixes: tuple[Fix, ...],
    rng: np.random.Generator,
    small: bool,
    gaps: bool,
    few: bool,
) -> _Trial:
    """The first made-up inputs and parameters at which every distribution has valid arguments."""
    failure = DataError("the data or the priors have no probability")
    for attempt in range(_ATTEMPTS):
        like = synthetic_inputs(
            model, settings, fixes, rng, small=small, tame=attempt > 0 and attempt % 2 == 0, few=few
        )
        counts = [v for v in model.schema.having("latent", "observed") if v.states == COUNTS + v.name]
        like = replace(like, sizes=like.sizes | {COUNTS + v.name: _TERMS[small] for v in counts})
        layout = Layout(like, fixes)
        drawn_at = synthetic_theta(layout, rng, attempt)
        theta = {name: value + random_move(layout, drawn_at, name, rng) / 2 for name, value in drawn_at.items()}
        try:
            like = with_bounds_in_order(model, like, rng)
            # Straying draws reach the branches and levels that a short honest sample would miss.
            truth, _ = (draw_variables(model, like, at, rng, _MULTINOMIAL_TOTAL, True) for at in (drawn_at, theta))
            truth = with_events_holding(model, like, truth, rng)
            like = with_lists_of(like, truth)
        except DataError as error:
            failure = error
            if isinstance(error, ImproperDensity) and attempt > 10:
                break
            continue
        weights = {plate: _weights(like, plate) for plate in like.schema.plates}
        data = with_values(replace(like, weights=weights, seen=_seen(model, like, truth, rng) if gaps else {}), truth)
        joint = Joint(model, data)
        moderate = all(np.abs(truth[draw.var.name]).max() < _LARGEST_VALUE for draw in model.draws)
        moderate &= all(truth[v.name].max() < _TERMS[small] for v in counts if v.role == "latent" or gaps)
        if moderate and np.isfinite(joint.log_prior(theta) + joint.log_prior(drawn_at)):
            return _Trial(data, truth, drawn_at, theta)
    if isinstance(failure, ImproperDensity):
        raise failure
    raise OptionError(f"no made-up parameters suit this model ({failure}). Hold some at valid values, with --fix")


def _weights(data: Dataset, plate: str) -> Array:
    """Every third unit counts twice, unless it is the whole table or weights repeat the rows within it."""
    if data.schema.is_one_unit or data.schema.repeats_rows:
        return data.weights[plate]
    return np.repeat(1.0 + (np.arange(data.n_units) % 3 == 0), data.sizes[plate] // data.n_units)


def _seen(model: CheckedModel, like: Dataset, truth: Arrays, rng: np.random.Generator) -> Arrays:
    """Where the observations are kept, and where the discrete latents are known."""
    seen = {}
    for draw in model.draws:
        variable, shape = like.schema.variables[draw.var.name], truth[draw.var.name].shape
        if variable.role == "latent" and variable.of:
            seen[variable.name] = rng.random(shape) < 0.2
        elif variable.role == "observed" and variable.states:
            seen[variable.name] = rng.random(shape) < 0.7
        elif variable.role == "observed" and not variable.read and draw.censored is None:
            lost = np.zeros(shape, bool).reshape(like.n_units, -1, shape[-1] if draw.axes else 1)
            # One draw, or one cell of it, in every other unit: each costs brute force a dimension.
            units = np.arange(0, like.n_units, 2)
            cells = rng.integers(lost.shape[2], size=len(units)) if is_filled_in(draw) else slice(None)
            lost[units, rng.integers(lost.shape[1], size=len(units)), cells] = True
            seen[variable.name] = ~lost.reshape(shape)
    return {name: as_stored(like, name, kept.astype(float)) for name, kept in seen.items()}
