"""The search for the maximum: make starts, race them, and say what is wrong with the winner."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..engine import Engine
from ..errors import FitError
from ..schema import Array, Arrays, is_sound
from .climb import Status
from .degeneracy import GROW, SHRINK, StateSums, empty_states, has_twin_states, listing, state_sums
from .options import SearchOptions
from .outcome import Outcome
from .refinement import with_refinement
from .start_pruning import Race
from .starts import Starter

CHECKPOINT_SECONDS = 30.0
_SAVED_POINTS = 2000  # of the traces of all starts
_REMEDY = "A prior on the parameter that collapses, or fewer components (a smaller K), may help"

Relabel = Callable[[Arrays], tuple[Arrays, list[tuple[str, str]]]]  # theta -> an equal fit, and warnings


@dataclass(frozen=True)
class Progress:
    """How a search stands after an iteration."""

    starts: int
    finished: int
    iteration: int
    objective: float  # the best so far


def search(
    engine: Engine,
    options: SearchOptions,
    progress: Callable[[Progress], None] | None = None,
    checkpoint: Callable[[Outcome], object] | None = None,
    relabel: Relabel | None = None,
) -> Outcome:
    """The best fit from the starts that `options` asks for. `checkpoint` is given the best so far at intervals.

    `relabel` is given the winner before its warnings are worded, so that they name the final labels.
    A KeyboardInterrupt, once the climb has begun, returns the best so far with the warning `interrupted`.
    """
    return with_refinement(engine, options, lambda asked: _search(engine, asked, progress, checkpoint, relabel))


def _search(
    engine: Engine,
    options: SearchOptions,
    progress: Callable[[Progress], None] | None,
    checkpoint: Callable[[Outcome], object] | None,
    relabel: Relabel | None,
) -> Outcome:
    with np.errstate(all="ignore"):
        starter = Starter(engine, options.seed)
        race = Race(engine, options, _first_starts(starter, options))
        try:
            race.run(_ticker(race, progress, checkpoint))
            return _conclude(race, starter, relabel)
        except KeyboardInterrupt:
            outcome = _unfinished(race, "interrupted", "the fit was interrupted, and this is the best point so far")
            if outcome is None:
                raise
            return outcome


def _first_starts(starter: Starter, options: SearchOptions) -> Array:
    layout = starter.layout
    if all(fixed.all() for fixed in layout.fixed.values()):  # there is nothing to estimate
        return layout.flatten(layout.default(1) | layout.check_init(options.init or {}))
    if not options.init:
        return starter.draw(options.starts) if options.starts else starter.by_default()
    own = starter.around(layout.check_init(options.init))
    others = (options.starts or 1) - 1
    return np.concatenate([own, starter.draw(others)]) if others else own


def _ticker(
    race: Race, progress: Callable[[Progress], None] | None, checkpoint: Callable[[Outcome], object] | None
) -> Callable[[], None]:
    climb, saved = race.climb, time.monotonic()

    def tick() -> None:
        nonlocal saved
        if progress:
            best = np.max(climb.value, where=climb.status < Status.UNSOUND, initial=-np.inf)
            finished = int(np.count_nonzero(climb.status))
            progress(Progress(len(climb.value), finished, int(climb.n_iter.max()), float(best)))
        if checkpoint and time.monotonic() - saved >= CHECKPOINT_SECONDS:
            if outcome := _unfinished(race, "not_converged", "this was saved while the fit was still running"):
                checkpoint(outcome)
            saved = time.monotonic()

    return tick


def _conclude(race: Race, starter: Starter, relabel: Relabel | None) -> Outcome:
    best = race.winner()
    if best is None:
        raise FitError(_no_fit(race))
    engine, options, records = race.engine, race.options, _start_records(race)
    sums = state_sums(engine, race.climb.theta[best])
    chose_starts = not options.init and not all(fixed.all() for fixed in engine.layout.fixed.values())
    if chose_starts and race.climb.status[best] == Status.CONVERGED and has_twin_states(sums):
        # Equal components are a stationary point, and seldom the maximum. A fresh start that beats it takes its place.
        rerun = Race(engine, options, starter.draw(4))
        rerun.run(lambda: None)
        other = rerun.winner()
        if other is not None and rerun.climb.value[other] > race.climb.value[best] + 1e-5:
            records[best] = _start_records(rerun)[other]
            race, best, sums = rerun, other, state_sums(engine, rerun.climb.theta[other])
    moved, notes = _relabel(race, best, relabel) if relabel else (False, [])
    sums = state_sums(engine, race.climb.theta[best]) if moved else sums
    found = [*_stopping_warnings(race, best), *_estimate_warnings(race, best, sums, records), *notes]
    return _outcome(race, best, records, found)


def _relabel(race: Race, best: int, relabel: Relabel) -> tuple[bool, list[tuple[str, str]]]:
    """Relabel the winner and its start in place. Gives whether that changed it, and any warnings."""
    climb = race.climb
    before = np.stack([climb.theta[best], climb.origin[best]])
    theta, notes = relabel(climb.layout.unflatten(before))
    after = climb.layout.flatten(theta)
    if moved := not np.array_equal(after[0], before[0]):
        climb.theta[best], climb.origin[best] = after
    return moved, notes


def _unfinished(race: Race, code: str, message: str) -> Outcome | None:
    best = race.winner()
    return (
        None
        if best is None
        else replace(_outcome(race, best, _start_records(race), [(code, message)]), converged=False)
    )


def _outcome(race: Race, best: int, records: list[dict[str, Any]], warnings: list[tuple[str, str]]) -> Outcome:
    climb = race.climb
    theta = climb.layout.unflatten(climb.theta[best, None].copy())
    objective, loglik = race.engine.evaluate(theta)
    trace = climb.trace(best)
    if not np.isclose(trace[-1], objective[0], rtol=1e-9, atol=1e-9):  # an interrupt fell inside an iteration
        trace = np.append(trace, objective[0])
    return Outcome(
        params={name: value[0, ...] for name, value in theta.items()},
        loglik=float(loglik[0]),
        trace=trace,
        converged=bool(climb.status[best] == Status.CONVERGED),
        starts=records,
        warnings=[{"code": code, "message": message} for code, message in warnings],
    )


def _start_records(race: Race) -> list[dict[str, Any]]:
    climb, records = race.climb, []
    for start, status in enumerate(map(Status, climb.status)):
        objective = None if status == Status.DISCARDED else float(climb.value[start])
        record = {"status": status.name.lower(), "objective": objective, "n_iter": int(climb.n_iter[start])}
        if status == Status.DISCARDED:
            record["reason"] = race.reasons[start]
        elif status == Status.FELL:
            record["reason"] = f"the next step lowered the objective by {climb.fall[start]:.3g}"
        records.append(record | {"trace": _thinned(climb.trace(start), _SAVED_POINTS // len(climb.status))})
    return records


def _thinned(trace: Array, share: int) -> list[list[float]]:
    """[iteration, objective] for some of a start's sound iterations, with its first and last, and closest early on."""
    steps, most = np.flatnonzero(is_sound(trace)), min(max(share, 4), 50)
    if len(steps) > most:
        steps = steps[np.unique(np.geomspace(1, len(steps), most).round().astype(int)) - 1]
    return [[int(step), float(trace[step])] for step in steps]


def _commonest(reasons: list[str]) -> str:
    return Counter(reasons).most_common(1)[0][0]


def _no_fit(race: Race) -> str:
    count, reason = len(race.reasons), _commonest(list(race.reasons.values()))
    if race.options.init and count == 1:
        if not is_sound(race.climb.history[0, 0]):
            return f"the starting values cannot be used: {reason}"
        return f"the fit from the given start is degenerate: {reason}. {_REMEDY}, or other starting values"
    failed = "the one start gave no usable fit" if count == 1 else f"none of the {count} starts gave a usable fit"
    return f"{failed}: {reason}. {_REMEDY}"


def _stopping_warnings(race: Race, best: int) -> Iterator[tuple[str, str]]:
    climb = race.climb
    status, count = climb.status[best], climb.n_iter[best]
    if status == Status.FELL:
        cause = "EM cannot do that in exact arithmetic, so precision has run out or the E-step is approximate"
        yield "not_converged", f"iteration {count + 1} would lower the objective by {climb.fall[best]:.3g}. {cause}"
    elif status != Status.CONVERGED and status != Status.BOUNDARY:
        last = f", the last of which gained {np.diff(climb.trace(best))[-1]:.3g}" if count else ""
        yield "not_converged", f"the fit stopped at the limit of {count} iterations{last}"


def _estimate_warnings(
    race: Race, best: int, sums: dict[str, StateSums], records: list[dict[str, Any]]
) -> Iterator[tuple[str, str]]:
    engine, climb = race.engine, race.climb
    reasons = [record["reason"] for record in records if record["objective"] is None and record["trace"]]
    if 2 * len(reasons) > len(records):
        count = f"{len(reasons)} of the {len(records)} starts were discarded"
        yield "degenerate", f"{count}, and this is the best of the rest: {_commonest(reasons)}. {_REMEDY}"
    settled = climb.status[best] != Status.MAX_ITER or (climb.n_iter[best] >= 100 and race.options.gain_tol)
    for factor, end in ((SHRINK, "zero"), (GROW, "infinity")):
        if settled and (names := list(race.runaways(best, factor))):
            advice = "The maximum is on the boundary: a simpler model may fit as well, and a prior would keep it inside"
            yield "degenerate", f"{listing(names)} {'is' if len(names) == 1 else 'are'} heading for {end}. {advice}"
    if states := empty_states(engine, sums):
        advice = "so the data say nothing about its parameters. Try fewer components or other starts"
        yield "empty_component", f"no data belong to the component with {listing(states)}, {advice}"
    if settled and (names := engine.stalled(climb.layout.unflatten(climb.theta[best, None]))):
        cause = "the likelihood has a kink or an edge there, or no derivative. Try other starting values"
        yield "not_converged", f"Newton's method stopped short of the best {listing(names)}: {cause}"
    if names := engine.undetermined(climb.layout.unflatten(climb.theta[best, None])):
        cause = "other values fit just as well. Look for collinear inputs, or fix an entry"
        yield "not_identifiable", f"the data do not determine {listing(names)}: {cause}"
