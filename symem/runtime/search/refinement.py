"""Searching again under a finer rule of quadrature, until the log-likelihood at the estimates is right."""

from collections.abc import Callable
from dataclasses import replace

from ..engine import Engine
from ..errors import FitError
from ..refinement import TOLERANCE
from .options import SearchOptions
from .outcome import Outcome

# A rule that is off by less than this in the log-likelihood is trusted to have found the right hill.
_SLIGHT_ERROR = 0.5


def with_refinement(engine: Engine, options: SearchOptions, search: Callable[[SearchOptions], Outcome]) -> Outcome:
    """The outcome of `search` under a rule that is fine enough. A whole trace is under one rule, so it cannot fall."""
    engine.cover_counts()
    try:
        outcome = search(options)
    except FitError:
        layout = engine.layout
        if not (options.init and engine.refine(layout.default(1) | layout.check_init(options.init))):
            raise
        outcome = search(options)
    while not any(warning["code"] == "interrupted" for warning in outcome.warnings):
        theta = {name: value[None] for name, value in outcome.params.items()}
        if not engine.refine(theta):
            return _with_error_told(engine, outcome)
        slight = abs(engine.evaluate(theta)[1][0] - outcome.loglik) < _SLIGHT_ERROR
        if slight and outcome.converged and len(outcome.starts) > 1:
            outcome = _continued(outcome, search(replace(options, init=outcome.params, starts=1)))
        else:
            outcome = search(options)
    return outcome


def _continued(rough: Outcome, exact: Outcome) -> Outcome:
    """The last run, in the place of the start that it continues."""
    objectives = [start["objective"] for start in rough.starts]
    best = objectives.index(max(value for value in objectives if value is not None))
    of_all_starts = [warning for warning in rough.warnings if warning["code"] == "not_replicated"]
    starts = [*rough.starts[:best], *exact.starts, *rough.starts[best + 1 :]]
    return replace(exact, starts=starts, warnings=[*exact.warnings, *of_all_starts])


def _with_error_told(engine: Engine, outcome: Outcome) -> Outcome:
    if engine.quadrature_error <= TOLERANCE:
        return outcome
    error = f"quadrature may be off by {engine.quadrature_error:.3g} in the log-likelihood"
    remedy = "Leave the nodes unset, and the rule is refined" if engine.set_nodes else "There is no finer rule"
    warning = {"code": "quadrature", "message": f"with {engine.nodes} nodes, {error}. {remedy}"}
    return replace(outcome, warnings=[*outcome.warnings, warning])
