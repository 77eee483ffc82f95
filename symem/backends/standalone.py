"""A model's fitter as one Python module that needs only numpy and scipy.

It holds the very functions that lambdify makes for the numpy back end, and the parts of the runtime that drive them.
"""

from __future__ import annotations

import ast
import gc
import pprint
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..derive import Derivation, Gaps, derive
from ..lower.schedule import Schedule
from ..lower.steps import Routine
from ..model.checked import CheckedModel
from ..render import formula_text, stage_text, update_text
from ..runtime.errors import ModelError
from ..runtime.gaps import deciding_sizes
from ..runtime.program import Outline, Program
from ..runtime.schema import Array, Fix
from .bundle import bundled_runtime
from .numpy_code import NAMESPACE, identifier, inner_routines, numpy_source
from .passes import pass_of
from .processes import side_by_side
from .quoting import docstring
from .runtime_source import runtime_modules

_PURPOSES = {
    "sweep": "One pass of an iteration: the E-step, the log-likelihood, and the sums that the updates need.",
    "loglik": "The log-likelihood, and the objective, which adds the log prior.",
    "evidence": "Each unit's own log-likelihood.",
    "posterior": "The arrays of the E-step, for a pass that is made again within an M-step.",
    "moved_sweep": "The pass of an iteration, in which the posterior is moved uphill before the sums are taken.",
    "moved_posterior": "The arrays of the E-step, after that move.",
    "guessed_q": "The arrays of q that a sweep reads, from a start's guess at each latent.",
    "held_q": "The same after a sweep in which the guesses at the discrete latents are held.",
    "held_posterior": "The arrays that the M-step reads, after such a sweep.",
    "seed": "Those arrays, from a start's guess at each latent.",
    "statistics": "The sums that the updates need, from a given posterior.",
    "score": "The gradient of the objective, with which Newton's method finishes a climb and certifies a maximum.",
    "counts": "The mass that each count's prior has in the terms that are summed.",
    "summaries": "Each latent's marginal posterior.",
    "collapse_checks": "How far a perturbation of the data moves each log-density, which reveals a collapse.",
    "supports": "Where a cell is outside the support of its distribution.",
    "needs": "Where a distribution's arguments are not valid.",
    "derived": "The model's derived quantities.",
    "prior_bounds": "The bounds that priors set, within which a start must lie.",
}
_RULES = {
    "root": "The new value of {}.",
    "covariance": "The new value of {}.",
    "simplex": "The expected counts for {}, which the runtime divides by their sum.",
    "linear": "The step to the new value of {}: taken here for one unknown, or else as equations and their Jacobian.",
    "newton": "The gradient, Hessian and value of Q, for Newton's method on {}.",
    "likelihood": "The step for {} needs only the score and the log-likelihood.",
}
_AIDS = {"along": "The Jacobian of {}, times some directions.", "barrier": "The barrier that keeps {} valid."}
_PARTS = {"before": "The part that depends only on the parameters.", "fixed": "The part that depends only on the data."}
# For each program: its name, its data, and whether those may have gaps, and have them in what other statements read.
_KINDS = (
    ("em", "complete data", False, True),
    ("gaps", "missing cells or labels", True, False),
    ("parents", "gaps in what others read, too", True, True),
)
# Where a name in the written functions and tables is looked for first.
_HOMES = (
    Program.__module__,
    Fix.__module__,
    *dict.fromkeys(value.__module__ for value in NAMESPACE.values() if callable(value)),
)

_TEMPLATE = '''{docstring}

from __future__ import annotations

{imports}
from types import ModuleType


def fit(data, *, set=None, init=None, starts=None, seed=None, max_iter=None, tol=None, param_tol=None,
        accelerate=None, weights=None, labels=None, nodes=None, posterior=False):
    """Fit the model to a dict of arrays by variable name, each with an entry for each row. NaN marks a missing cell.

    `set` gives dims' sizes and consts' values, and `init` starting values. `weights` are frequency weights, and
    `labels` maps a discrete latent to its value in each row where that is known. The result is a dict with `params`,
    `loglik`, `trace`, `n_iter`, `converged`, `starts` and `warnings`. With `posterior`, it also has each latent's
    posterior: probabilities with the states last, or a dict of `mean` and `sd`.
    """
    options = SearchOptions(init, starts, seed, max_iter, tol, param_tol, accelerate)
    return FITTER.fit(data, set, weights, labels, nodes, options, posterior)


# Arrays have rows on their last axis. Those that depend on the parameters have a leading axis of starts (`...`).
# A `shift` is how far a parameter has moved since the sums were taken about it.

{functions}


# ======== The routines that this model calls ========

# dataclasses looks a class's module up by name, which fails if a loader has not listed it.
_UNLISTED = sys.modules.get(__name__) is None
if _UNLISTED:
    sys.modules[__name__] = ModuleType(__name__)

{runtime}

if _UNLISTED:
    del sys.modules[__name__]


# ======== How the functions of this model fit together ========

{tables}
'''


@dataclass(frozen=True)
class _Named:
    """Stands for something in the module, and prints as its name."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *_: object) -> tuple[Array, ...]:
        raise TypeError(f"{self.name} exists only in the written module")


@dataclass(frozen=True)
class _Written:
    """The program for one kind of data."""

    name: str
    masked: tuple[str, ...]  # the variables that may have gaps or labels
    functions: list[str]
    table: str  # the expression of its `Program`
    outline: Outline
    rules: set[str]


@contextmanager
def _without_collections() -> Iterator[None]:
    """Syntax trees and formulas are many objects with no cycles, and looking for some takes a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collections()
def standalone_module(model: CheckedModel, settings: Mapping[str, float], fixes: Iterable[Fix]) -> str:
    """The module's text."""
    fixes = tuple(fixes)
    kinds = _KINDS[: 3 if any(variable.states for variable in model.schema.having("observed")) else 2]

    def written(number: int, _threads: int) -> _Written:
        name, data, gaps, parents = kinds[number]
        return _program(name, data, Schedule(derived_for(model, settings, fixes, gaps, parents)))

    written_out = side_by_side(written, len(kinds), None, lead=False)
    programs = [next(written_out)]
    runtime_modules()  # read on the core that this has freed, as the programs for gaps take longer
    programs += written_out
    masked = [f"({program.name}, {program.masked!r})" for program in programs[1:]]
    functions = [function for program in programs for function in program.functions]
    tables = [f"SCHEMA = {_literal(model.schema)}", *(f"{program.name} = {program.table}" for program in programs)]
    outlines, rules = [program.outline for program in programs], {rule for one in programs for rule in one.rules}
    tables.append(f"FITTER = Fitter(SCHEMA, {dict(settings)!r}, {_literal(fixes)}, EM, ({', '.join(masked)},))")
    about = f"EM for the model {model.schema.name}, written by symem. It needs numpy and scipy: call `fit`."
    written_with = partial(
        _TEMPLATE.format,
        docstring=docstring(about, textwrap.indent(model.source.text.strip(), "    ")),
        functions="\n\n\n".join(functions),
        tables="\n\n".join(tables),
    )
    lacking = {*_lacking("schema", [model.schema]), *_lacking("outline", outlines)}
    domains = {"real", "positive", *(variable.domain for variable in model.schema.variables.values())}  # q has the two
    values = {"rule": rules, "DOMAINS": domains}
    imports, runtime = bundled_runtime(written_with(imports="", runtime=""), _HOMES, values, lacking)
    return written_with(
        imports="\n".join(dict.fromkeys(["import sys", "import numpy as np", *imports])), runtime=runtime
    )


def _lacking(owner: str, records: Sequence[Any]) -> Iterator[str]:
    """`owner.attribute` for each attribute that is false or empty in all the records."""
    public = (name for name in dir(records[0]) if not name.startswith("_"))
    return (f"{owner}.{name}" for name in public if not any(getattr(record, name) for record in records))


def derived_for(
    model: CheckedModel, settings: Mapping[str, float], fixes: tuple[Fix, ...], gaps: bool, parents: bool = True
) -> Derivation:
    """For complete data, or with as many kinds of gap as have an E-step. `parents` are the observations read."""
    sizes = deciding_sizes(model.schema, settings)
    if not gaps:
        return derive(model, fixes, Gaps(sizes=sizes))
    labelled = frozenset(latent.name for latent in model.schema.having("latent") if latent.of is not None)
    unread = [v for v in model.schema.having("observed", "input") if v.bound or (v.role == "observed" and not v.read)]
    read = frozenset(variable.name for variable in model.schema.having("observed") if variable.states and parents)
    missing = [frozenset(v.name for v in unread), frozenset(v.name for v in unread if not v.joint)]
    kinds = (Gaps(names, labelled | more, sizes) for more in (read, frozenset()) for names in missing)
    *hopes, last = dict.fromkeys(kinds)
    for hope in hopes:
        with suppress(ModelError):
            return derive(model, fixes, hope)
    return derive(model, fixes, last)


def _program(prefix: str, data: str, schedule: Schedule) -> _Written:
    derivation = schedule.derivation
    e_step = "\n\n".join(stage_text(derivation, stage) for stage in derivation.stages)
    sums = [
        f"    {item.target.var.name} = {formula_text(derivation, item.value)}"
        for item in schedule.updates.shared.listed
    ]
    about = {
        "sweep": (_PURPOSES["sweep"], "\n\n".join([e_step, "The sums are", "\n".join(sums)] if sums else [e_step]))
    }
    for item in schedule.updates.lowered:
        names = ", ".join(name for name, update in derivation.updates.items() if update is item.update)
        about[item.block.name] = (_RULES[item.update.rule].format(names), update_text(derivation, item.update))
    about |= {f"{name}_{kind}": (purpose.format(name), "") for name in about for kind, purpose in _AIDS.items()}
    about |= {name: (purpose, "") for name, purpose in _PURPOSES.items() if name not in about}
    functions, passes = [f"# ======== EM for {data} ========"], {}
    for name, (purpose, equations) in about.items():
        if name not in schedule.plans:
            continue
        plan = schedule.plans[name]()
        main = plan.tile if plan.tile.outputs else plan.after

        def written(
            routine: Routine, purpose: str = purpose, equations: str = equations, main: Routine = main
        ) -> _Named:
            part = _PARTS.get(routine.name.rsplit("_", 1)[-1], "")
            functions.append(_function(prefix, routine, docstring(purpose, equations if routine is main else part)))
            return _Named(f"{prefix}_{identifier(routine.name)}")

        passes[name] = pass_of(plan, written)
    arguments = textwrap.indent(f"{_literal(schedule.outline)},\n{_literal(passes)},", "    ")
    masked = tuple(sorted(derivation.gaps.missing | derivation.gaps.labelled))
    rules = {item.block.rule for item in schedule.updates.lowered}
    return _Written(prefix.upper(), masked, functions, f"Program(\n{arguments}\n)", schedule.outline, rules)


def _function(prefix: str, routine: Routine, about: str = "") -> str:
    header, body = ast.unparse(ast.parse(numpy_source(routine))).split("\n", 1)
    inner = [_function("", other) for other in inner_routines(routine)]
    opening = [textwrap.indent(text, "    ") for text in (about, *inner) if text]
    return "\n".join([header.replace("def ", f"def {prefix}_", 1) if prefix else header, *opening, body])


def _literal(value: object) -> str:
    return pprint.pformat(value, width=116, compact=True, sort_dicts=False)
