"""Tests between the fits of a comparison, and what to warn of in it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import combinations
from typing import Any

from scipy.special import chdtrc

from ..inference import comparison
from ..inference.flat_parts import have_one_flat_part
from ..inference.likelihood_ratio import likelihood_ratio_test
from ..inference.nesting import boundary_reason
from ..runtime.search.options import SearchOptions
from ..scale import partitioned_engine
from ..simulation.transfer import can_share_draws
from .selection_fits import Entry
from .selection_table import label_of

_SAME_LOGLIK = 2e-3


def add_bootstrap_test(
    before: Entry, entry: Entry, count: int, search: SearchOptions, threads: int | None, streamed: Any = None
) -> list[tuple[str, str]]:
    """As `add_chi2_test`, where the earlier is the smaller. `streamed` is the data's source, unless it is in memory."""
    entry.record["lr_test"] = None
    null, other = before.candidate, entry.candidate
    if null is None or other is None:
        return []
    obstacles = {
        "the first does not have fewer parameters": before.record["n_params"] >= entry.record["n_params"],
        "their likelihoods cannot be compared": not comparison.weigh_alike(null.data, other.data),
        "they differ in their responses, in the kinds of those, or in the columns that censor them": not (
            can_share_draws((null.model, null.data), (other.model, other.data))
        ),
    }
    if cause := next((cause for cause, holds in obstacles.items() if holds), None):
        pair = f"{label_of(before.record)} against {label_of(entry.record)}"
        return [("no_test", f"there is no bootstrap test of {pair}: {cause}")]
    with ExitStack() as stack:
        openings = (
            partitioned_engine(one.model._checked, streamed, None, **one.reading(), **one.tuning())
            for one in (before, entry)
        )
        streams = () if streamed is None else tuple(map(stack.enter_context, openings))
        test = likelihood_ratio_test(null, other, count, search, threads, streams)
    entry.record["lr_test"] = {"against": label_of(before.record)} | test
    return []


def add_chi2_test(before: Entry, entry: Entry) -> Iterator[tuple[str, str]]:
    """Put the test of two neighbours in the later one's record, and give its warnings. Either may be the smaller."""
    entry.record["chi2_test"] = None
    if before.candidate is None or entry.candidate is None:
        return
    (small, null), (large, other) = sorted(
        ((before.record, before.candidate), (entry.record, entry.candidate)), key=lambda pair: pair[0]["n_params"]
    )
    statistic, df = 2 * (other.loglik - null.loglik), large["n_params"] - small["n_params"]
    pair = f"{label_of(small)} against {label_of(large)}"
    obstacles = {
        "they have equally many parameters": not df,
        "their likelihoods cannot be compared": not (
            comparison.explains_the_same(null.data, other.data)
            and comparison.weigh_alike(null.data, other.data)
            and have_one_flat_part([null, other])
        ),
        "there is only a bound on a likelihood": "elbo" in (small["objective"], large["objective"]),
        "a prior keeps the estimates from the likelihood's maximum": null.model.priors or other.model.priors,
        "the larger fits worse, so they are not nested or its maximum was missed": statistic < -2 * _SAME_LOGLIK,
    }
    if cause := next((cause for cause, holds in obstacles.items() if holds), None):
        yield "no_test", f"there is no χ² test of {pair}: {cause}"
        return
    on_boundary, reason = boundary_reason(null, other)
    entry.record["chi2_test"] = {
        "against": label_of(before.record),
        "statistic": max(statistic, 0.0),
        "df": df,
        "p_value": float(chdtrc(df, max(statistic, 0.0))),
        "on_boundary": on_boundary,
    }
    if reason:
        fails = "does not hold, as" if on_boundary else "does not hold if"
        yield "boundary_test", f"the χ² law for {pair} {fails} the null is on a boundary: {reason}"


def cautions(entries: list[Entry]) -> Iterator[tuple[str, str]]:
    datasets = [entry.candidate.data for entry in entries if entry.candidate]
    if not all(comparison.explains_the_same(datasets[0], other) for other in datasets):
        yield "not_comparable", "these models explain different columns, so their likelihoods cannot be compared"
    elif not all(comparison.weigh_alike(*pair) for pair in combinations(datasets, 2)):
        yield (
            "not_comparable",
            "a weight repeats a whole group under one of these models, and a row within its groups under another, so "
            "they were fitted to different data. Write each row out as often as it occurred",
        )
    elif not have_one_flat_part([entry.candidate for entry in entries if entry.candidate]):
        yield (
            "not_comparable",
            "these models integrate out different Flat() latents, so their restricted likelihoods, AIC and BIC cannot "
            "be compared. To choose among coefficients, declare them as parameters",
        )
    bounds = [label_of(entry.record) for entry in entries if entry.record.get("objective") == "elbo"]
    if 0 < len(bounds) < len(datasets):
        yield (
            "not_comparable",
            f"for {', '.join(bounds)} there is only a lower bound on the log-likelihood, and the others have the value "
            "itself. A bound that wins has won, but one that loses may be the better model",
        )
    of_the_data = dict.fromkeys(caution for data in datasets for caution in data.cautions)
    yield from of_the_data
    for record in (entry.record for entry in entries):
        label, test = label_of(record), record.get("lr_test") or {}
        if "error" in record:
            yield "no_fit", f"{label}: {record['error']}"
        for code, message in ((warning["code"], warning["message"]) for warning in record.get("warnings", ())):
            if (code, message) not in of_the_data:
                yield code, f"{label}: {message}"
        if record.get("held_out_loglik", 0) is None:
            yield "no_held_out", f"{label}: a fold's fit collapsed, or gave no probability to a unit that it held out"
        if test.get("failed"):
            yield (
                "bootstrap_failed",
                f"{label}: {test['failed']} bootstrap fits collapsed, and the test leaves them out",
            )
