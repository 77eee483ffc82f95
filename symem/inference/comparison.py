"""Measures by which fits of the same data are compared, beyond their likelihoods."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.special import entr

from ..backends.processes import side_by_side
from ..model.checked import CheckedModel
from ..runtime.counts import covering
from ..runtime.data.dataset import Dataset
from ..runtime.data.lists import Lists
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import OptionError
from ..runtime.schema import Array, Arrays, is_sound
from ..runtime.search.options import SearchOptions
from ..simulation import simulate_dataset
from .replicates import MOST_ROWS_FORKED, Replicator, refit
from .resampling import EngineMaker, written_out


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
        return covering(self.engine_on(self.data), _as_theta(self.params))


def _as_theta(params: Arrays) -> Arrays:
    return {name: value[None] for name, value in params.items()}


def entropies(engine: Engine, params: Arrays) -> tuple[float, float | None]:
    """The summed entropy of the discrete latents' posteriors; and 1 less that as a share of the most it could be."""
    function = partial(_entropies, _as_theta(params))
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
        total += sum(table.each_part(partial(dealt(fold).loglik, _as_theta(outcome.params))))
    return total if is_sound(np.array(total)) else None


def explains_the_same(a: Dataset, b: Dataset) -> bool:
    """Whether two models give a probability to the same cells, so that their likelihoods can be compared."""

    def columns(data: Dataset) -> list[str]:
        return sorted(column for name in _responses(data) for column in data.columns[name])

    return columns(a) == columns(b)


def can_share_simulations(a: Dataset, b: Dataset) -> bool:
    """Whether what is drawn from one model can stand in the other's data."""

    def form(data: Dataset, name: str) -> tuple[Any, ...]:
        variable, cells = data.schema.variables[name], data.arrays[name]
        levels = data.levels.get(variable.of, [])[: cells.max() + 1] if variable.of else None
        return cells.shape, variable.dims[0] == data.schema.rows, variable.role, variable.domain, levels

    first, second = ({key: form(data, name) for key, name in _by_columns(data).items()} for data in (a, b))
    return first == second


def likelihood_ratio_test(
    null: Candidate, other: Candidate, count: int, options: SearchOptions, threads: int | None
) -> dict[str, Any]:
    """The parametric bootstrap test of 2 (ℓ_other − ℓ_null), from `count` datasets drawn from `null`.

    The p-value is (1 + the replicates with a statistic at least as large) / (1 + the replicates that were fitted).
    """
    like, other_like = written_out(null.data), written_out(other.data)
    # The smaller model also starts from the truth, since a miss there would only inflate the statistic.
    from_truth = replace(options, init=null.params, starts=options.starts or 4)

    def replicate(number: int, threads: int) -> float | None:
        rng = np.random.default_rng([options.seed or 0, 3, number])
        data = simulate_dataset(null.model, like, _as_theta(null.params), rng)
        small = refit(partial(null.engine_on, data, threads=threads), from_truth)
        large = small and refit(partial(other.engine_on, _with_responses(other_like, data), threads=threads), options)
        return 2 * (large.loglik - small.loglik) if small and large else None

    is_small = like.sizes[like.schema.rows] <= MOST_ROWS_FORKED
    statistics = [value for value in side_by_side(replicate, count, threads, is_small) if value is not None]
    statistic = 2 * (other.loglik - null.loglik)
    as_large = sum(value >= statistic - 1e-6 for value in statistics)
    return {
        "statistic": statistic,
        "p_value": (1 + as_large) / (1 + len(statistics)) if statistics else None,
        "replicates": len(statistics),
        "failed": count - len(statistics),
    }


def _responses(data: Dataset) -> list[str]:
    """The observed variables, and the latents that have labels."""
    return [variable.name for variable in data.schema.having("observed", "latent") if variable.name in data.arrays]


def _by_columns(data: Dataset) -> dict[tuple[str, ...], str]:
    return {tuple(data.columns[name]): name for name in _responses(data)}


def _with_responses(like: Dataset, source: Dataset) -> Dataset:
    """`like`, with the responses of another model's dataset, whose rows may be in another order."""
    arrays, names = dict(like.arrays), _by_columns(source)
    for columns, name in _by_columns(like).items():
        arrays[name] = np.empty_like(arrays[name])
        here, there = _input_order(like, name), _input_order(source, names[columns])
        arrays[name][..., here] = source.arrays[names[columns]][..., there]
    return replace(like, arrays=arrays)


def _input_order(data: Dataset, name: str) -> Array:
    return np.argsort(data.members[data.schema.variables[name].dims[0]], kind="stable")
