"""Warnings about the best start, and the error message for a search in which every start failed."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..diagnosis import improper_words
from ..schema import is_sound
from .boundaries import ends_of_scales
from .degeneracy import StateSums, empty_states, listing
from .em_runs import Status
from .start_pruning import StartPool

_REMEDY = "A prior on the parameter that collapses, or fewer components (a smaller K), may help"


def no_fit(pool: StartPool) -> str:
    """Why every start was discarded."""
    count, reason = len(pool.reasons), _commonest(list(pool.reasons.values()))
    if reason == improper_words(pool.engine.data):
        return reason
    if pool.options.init and count == 1:
        if not is_sound(pool.runs.history[0, 0]):
            return f"the starting values cannot be used: {reason}"
        return f"the fit from the given start is degenerate: {reason}. {_REMEDY}, or other starting values"
    failed = "the one start gave no usable fit" if count == 1 else f"none of the {count} starts gave a usable fit"
    return f"{failed}: {reason}. {_REMEDY}"


def stopping_warnings(pool: StartPool, best: int) -> Iterator[tuple[str, str]]:
    """A code and a message, if the start did not end at a maximum."""
    runs = pool.runs
    status, count = runs.status[best], runs.n_iter[best]
    if status == Status.FELL:
        cause = "EM cannot do that in exact arithmetic, so precision has run out or the E-step is approximate"
        yield "not_converged", f"iteration {count + 1} would lower the objective by {runs.fall[best]:.3g}. {cause}"
    elif status == Status.STALLED:
        if names := pool.engine.stalled(runs.layout.unflatten(runs.theta[best, None])):
            cause = "the likelihood has a kink or an edge there, or no derivative. Try other starting values"
            yield "not_converged", f"Newton's method stopped short of the best {listing(names)}: {cause}"
        else:
            yield "not_converged", "plain EM has stopped short of the maximum. Leave acceleration on to reach it"
    elif status != Status.CONVERGED:
        last = f", the last of which gained {np.diff(runs.trace(best))[-1]:.3g}" if count else ""
        yield "not_converged", f"the fit stopped at the limit of {count} iterations{last}"


def not_replicated(count: int) -> tuple[str, str]:
    """The warning for a best value that one start alone has reached."""
    return (
        "not_replicated",
        f"only one of {count} starts reached this value, so a higher maximum may exist. Try more starts",
    )


def estimate_warnings(
    pool: StartPool, best: int, sums: dict[str, StateSums], records: list[dict[str, Any]]
) -> Iterator[tuple[str, str]]:
    """Codes and messages about the point where the start ended. `records` are those of all the starts."""
    engine, runs = pool.engine, pool.runs
    reasons = [record["reason"] for record in records if record["objective"] is None and record["trace"]]
    if 2 * len(reasons) > len(records):
        count = f"{len(reasons)} of the {len(records)} starts were discarded"
        yield "degenerate", f"{count}, and this is the best of the rest: {_commonest(reasons)}. {_REMEDY}"
    settled = runs.status[best] != Status.MAX_ITER or (runs.n_iter[best] >= 100 and pool.options.gain_tol)
    if settled and pool.finisher.width and not pool.finisher.is_regular(best):
        yield from (("degenerate", message) for message in _boundary_messages(pool, best))
    if states := empty_states(engine, sums):
        advice = "so the data say nothing about its parameters. Try fewer components or other starts"
        yield "empty_component", f"no data belong to the component with {listing(states)}, {advice}"
    if names := engine.undetermined(runs.layout.unflatten(runs.theta[best, None])):
        cause = "other values fit just as well. Look for collinear inputs, or fix an entry"
        yield "not_identifiable", f"the data do not determine {listing(names)}: {cause}"


def _boundary_messages(pool: StartPool, best: int) -> Iterator[str]:
    advice = "The maximum is on the boundary: a simpler model may fit as well, and a prior would keep it inside"
    runs = pool.runs
    shrinking, growing = ends_of_scales(pool.finisher.surface, runs.theta[best], runs.origin[best], runs.value[best])
    for names, end in ((shrinking, "zero"), (growing, "infinity")):
        if names:
            yield f"{_subject(names)} heading for {end}. {advice}"
    told = {*shrinking, *growing}
    if names := [name for name in pool.finisher.diverging(best) if name not in told]:
        cause = "The likelihood rises all the way, as when an input separates the outcomes, so there is no estimate"
        yield f"{_subject(names)} heading for a limit at infinity. {cause}. A prior would give one"


def _subject(names: list[str]) -> str:
    return f"{listing(names)} {'is' if len(names) == 1 else 'are'}"


def _commonest(reasons: list[str]) -> str:
    return Counter(reasons).most_common(1)[0][0]
