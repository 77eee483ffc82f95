"""Measures by which fits of the same data are compared, beyond their likelihoods."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.special import entr

from ..model.checked import CheckedModel
from ..runtime.counts import covering
from ..runtime.data.dataset import Dataset
from ..runtime.data.lists import Lists
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import OptionError
from ..runtime.schema import Arrays, is_sound
from ..runtime.search.options import SearchOptions
from ..simulation.transfer import responses
from .replicates import Replicator
from .resampling import EngineMaker


@dataclass(frozen=True)
class Candidate:
    """One model at one size, fitted. Where the table is in partitions, `data` is its sample."""

    model: CheckedModel
    engine_on: EngineMaker
    data: Dataset
    params: Arrays
    loglik: float

    @cached_property
    def engine(self) -> Engine:
        return covering(self.engine_on(self.data), as_theta(self.params))


def as_theta(params: Arrays) -> Arrays:
    """With a leading axis of one start."""
    return {name: value[None] for name, value in params.items()}


def entropies(engine: Engine, params: Arrays) -> tuple[float, float | None]:
    """The summed entropy of the discrete latents' posteriors; and 1 less that as a share of the most it could be."""
    function = partial(_entropies, as_theta(params))
    entropy, most = map(sum, zip(*([function(engine)] if engine.q else over_parts(engine, function)), strict=True))
    return entropy, 1 - entropy / most if most else None


def _entropies(theta: Arrays, engine: Engine) -> tuple[float, float]:
    data = engine.data
    latents = [latent for latent in data.schema.having("latent") if latent.of]
    marginals = engine.marginals(theta) if latents else {}
    entropy = most = 0.0
    for latent in latents:
        chances, weights = marginals[latent.name]["probability"][0], data.weights[data.schema.plate_of(latent)]
        if isinstance(chances, Lists):
            entropy += float(chances.across_items(np.add, entr(np.clip(chances.flat(), 0, 1))) @ weights)
            most += float(np.log(chances.lengths) @ weights)
            continue
        entropy += float((entr(np.clip(chances, 0, 1)) @ weights).sum())
        most += float(np.log(len(chances)) * chances[0, ..., 0].size * weights.sum())
    return entropy, most


def rows_digest(engine: Engine) -> tuple[int, ...]:
    """The same for the same rows of a table, however they are ordered or parted."""
    return tuple(sum(sums) % 2**64 for sums in zip(*over_parts(engine, _power_sums), strict=True))


def _power_sums(engine: Engine) -> list[int]:
    rows = engine.data.members[engine.data.schema.rows].astype(np.uint64)
    return [int((rows**power).sum()) for power in range(5)]


def held_out_loglik(table: Replicator, folds: int, options: SearchOptions, threads: int | None) -> float | None:
    """Of every unit, under a fit that did not see it. None if such a fit collapses, or gives a unit no probability."""
    if table.engine.data.schema.is_one_unit:
        raise OptionError(
            f"--folds {folds}: whole units are held out, but crossed groups or shared latents make the table one"
        )
    if table.n_copies < folds:
        raise OptionError(
            f"--folds {folds}: whole units (rows, groups or sequences) are held out, and these data have only "
            f"{table.n_copies}"
        )
    dealt, total = partial(table.dealt, folds, [options.seed or 0, 2]), 0.0
    for fold, outcome in enumerate(table.fits(dealt, folds, options, threads)):
        if outcome is None:
            return None
        total += sum(table.each_part(partial(dealt(fold).loglik, as_theta(outcome.params))))
    return total if is_sound(np.array(total)) else None


def explains_the_same(a: Dataset, b: Dataset) -> bool:
    """Whether two models give a probability to the same cells, so that their likelihoods can be compared."""

    def columns(data: Dataset) -> list[str]:
        return sorted(column for name in responses(data) for column in data.columns[name])

    return columns(a) == columns(b)


def weigh_alike(a: Dataset, b: Dataset) -> bool:
    """False if weights make new groups or sequences under one model, and under the other add rows to the old ones."""
    within, whole = sorted((a, b), key=lambda data: not data.schema.repeats_rows)
    differ = within.schema.repeats_rows and not whole.schema.repeats_rows and whole.unit_starts is not None
    return not differ or bool((within.weights[within.schema.rows] == 1).all())
