"""Drawing each variable of a model after those that it depends on."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np
from sympy import S

from ..algebra.nodes import First
from ..model.checked import Argument, Branch, CheckedModel, Draw
from ..model.structure import variables_read
from ..runtime.data.cell_checks import fill_gaps
from ..runtime.data.dataset import Dataset
from ..runtime.errors import DataError
from ..runtime.schema import Array, Arrays
from .censoring import Recorder, lenient_recorder, recorder
from .evaluator import At, Evaluator, as_declared, as_stored
from .samplers import draw_within, sampler_of
from .units import unweighted

_NUMBERS_AT_ONCE = 1 << 21
_OVERSAMPLED_SHARE = 0.3
_RAREST_OVERSAMPLED = -20.0  # a log-probability


def simulate_dataset(model: CheckedModel, like: Dataset, theta: Arrays, rng: np.random.Generator) -> Dataset:
    """New observations and labels at theta, with the inputs, groups, sequences and empty cells of `like`.

    A unit whose weight is a whole number is drawn that many times, and each copy has weight 1.
    """
    like = unweighted(like)
    return with_values(like, draw_variables(model, like, theta, rng))


def draw_variables(
    model: CheckedModel,
    like: Dataset,
    theta: Arrays,
    rng: np.random.Generator,
    total: int | None = None,
    exploring: bool = False,
) -> Arrays:
    """Every input, latent and observation, with axes as declared and no gaps. `total` is each Multinomial's.

    A latent that is in theta keeps that value.
    With `exploring`, the aim is a variety of possible data, not their law: rare discrete outcomes are made common, and
    no kind of censoring or event is refused. An open bound is NaN.
    """
    if model.events and not exploring:
        raise DataError(
            f"cannot simulate: the 'known' on line {model.source.line_of(model.events[0].span)} says that a condition "
            "held, but not how the data in it come about. An observed condition, or 'censored between', says that too"
        )
    with np.errstate(all="ignore"):
        run = _Run(model, like, Evaluator.of(like, theta, padded=True), rng, total, exploring, theta)
        for draws, cyclic in _stages(model):
            if draws[0].var.name in theta:
                continue
            if cyclic:
                run.step_by_step(draws)
            else:
                run.all_at_once(draws[0])
            run.require_finite(draws)
    arrays = run.evaluator.arrays
    blanked = (variable.name for variable in _tabled(like) if variable.bound and f"seen:{variable.name}" in arrays)
    arrays |= {name: np.where(arrays[f"seen:{name}"], arrays[name], np.nan) for name in blanked}
    return {variable.name: arrays[variable.name] for variable in _tabled(like)}


def draw_rows(model: CheckedModel, like: Dataset, evaluator: Evaluator, rows: Array, rng: np.random.Generator) -> None:
    """Draw each statement of the model at some rows, into an evaluator that holds all that they read."""
    with np.errstate(all="ignore"):
        run = _Run(model, like, evaluator, rng, None, False, evaluator.arrays)
        for draw in model.draws:
            with run._blaming(draw):
                run._draw(draw, rows)
        run.require_finite(list(model.draws))


def with_values(like: Dataset, values: Arrays) -> Dataset:
    """The dataset with these values, but for the cells that it lacks. It keeps only the latents that it labels."""
    arrays, seen = dict(like.arrays), dict(like.seen)
    for variable in _tabled(like):
        name = variable.name
        if (variable.role != "latent" or name in like.seen) and not like.schema.is_list(variable):
            arrays[name] = as_stored(like, name, values[name])
        if variable.bound and (name in seen or np.isnan(arrays[name]).any()):
            seen[name] = 1.0 - np.isnan(arrays[name])
        if name in seen:
            arrays[name] = arrays[name].copy()
            fill_gaps(variable, arrays[name], seen[name] == 0, like.weights[variable.dims[0]])
    return replace(like, arrays=arrays, seen=seen)


def _tabled(data: Dataset) -> list[Any]:
    return data.schema.having("input", "latent", "observed")


def _stages(model: CheckedModel) -> Iterator[tuple[list[Draw], bool]]:
    """The draws in an order that allows for lags. Those that depend on their own past come together."""
    drawn = {draw.var for draw in model.draws}
    reach = {}
    for draw in model.draws:
        reach[draw.var] = variables_read([draw]) & drawn
    for middle in reach:
        for found in reach.values():
            if middle in found:
                found |= reach[middle]

    def ancestry(draw: Draw) -> tuple[int, list[str]]:
        names = {var.name for var in (draw.var, *reach[draw.var])}
        return len(names), sorted(names)

    for _, group in groupby(sorted(model.draws, key=ancestry), key=ancestry):
        draws = list(group)
        yield draws, draws[0].var in reach[draws[0].var]


def _on_row(draw: Draw, first: bool) -> Draw:
    """A draw as it is on the first row of a sequence, or on any other."""
    known = {First(draw.plates[0]): S(int(first))}
    branches = (
        replace(
            branch,
            guard=S(branch.guard).xreplace(known),
            arguments=tuple(Argument(S(held.value).xreplace(known), held.axes) for held in branch.arguments),
        )
        for branch in draw.branches
    )
    return replace(draw, branches=tuple(branch for branch in branches if branch.guard != 0))


class _Run:
    """One simulation, which writes into its evaluator's arrays."""

    def __init__(
        self,
        model: CheckedModel,
        like: Dataset,
        evaluator: Evaluator,
        rng: np.random.Generator,
        total: int | None,
        exploring: bool,
        given: Collection[str],
    ) -> None:
        self.model, self.like, self.evaluator, self.rng, self.exploring = model, like, evaluator, rng, exploring
        self.totals: Arrays = {}
        self.recorders: dict[str, Recorder] = {}
        for draw in model.draws:
            with self._blaming(draw):
                self._prepare(draw, total)
        for draw in model.draws:
            shape = [evaluator.sizes[dim] for dim in draw.var.dims]
            if draw.var.name not in given:
                evaluator.arrays[draw.var.name] = np.zeros(shape, np.intp if draw.var.of else float)

    def _prepare(self, draw: Draw, total: int | None) -> None:
        name, evaluator = draw.var.name, self.evaluator
        seen = as_declared(self.like, name, self.like.seen[name]) if name in self.like.seen else None
        if draw.censored is not None and self.exploring:
            self.recorders[name] = lenient_recorder(self.model, draw, evaluator)
        elif draw.censored is not None:
            self.recorders[name] = recorder(self.model, draw, evaluator, seen, self.rng)
        if any(branch.name == "Multinomial" for branch in draw.branches):
            if total is None and name not in evaluator.arrays:
                raise DataError("the model does not give each row's total. Give one with --total, or use --like")
            shape = [evaluator.sizes[index.dim] for index in draw.plates]
            self.totals[name] = evaluator.arrays[name].sum(axis=-1) if total is None else np.full(shape, total)

    def all_at_once(self, draw: Draw) -> None:
        sizes = self.evaluator.sizes
        if not draw.plates:
            with self._blaming(draw):
                self._draw(draw, 0)
            return
        dims = (*draw.var.dims[1:], *(axis.dim for axis in draw.axes), *[draw.var.of] * bool(draw.var.of))
        step = max(1, _NUMBERS_AT_ONCE // int(np.prod([sizes[str(dim)] for dim in dims])))
        members = np.arange(sizes[draw.var.dims[0]])
        with self._blaming(draw):
            for start in range(0, len(members), step):
                self._draw(draw, members[start : start + step])

    def step_by_step(self, draws: list[Draw]) -> None:
        """All the sequences advance together, the longest first in the list."""
        assert self.evaluator.first is not None
        starts = np.flatnonzero(self.evaluator.first)
        lengths = np.diff(starts, append=len(self.evaluator.first))
        order = np.argsort(-lengths, kind="stable")
        starts, running = starts[order], np.searchsorted(-lengths[order], -np.arange(lengths.max()))
        forms = [[_on_row(draw, first) for draw in draws] for first in (True, False)]
        with self._blaming(*draws):
            for step, count in enumerate(running.tolist()):
                rows = starts[:count] + step if count > 1 else int(starts[0]) + step
                for draw in forms[step > 0]:
                    self._draw(draw, rows)

    def require_finite(self, draws: list[Draw]) -> None:
        for draw in draws:
            with self._blaming(draw):
                if draw.exact is None and not np.isfinite(self.evaluator.arrays[draw.var.name]).all():
                    raise DataError("at these parameters its values grow beyond what a number can hold")

    def _draw(self, draw: Draw, members: Any) -> None:
        at = At(dict.fromkeys(draw.plates[:1], members), int(not isinstance(members, int)))
        if len(draw.plates) > 1:
            at = at.spanning(draw.plates[1:], self.evaluator.sizes)
        if len(draw.branches) == 1:
            self._draw_branch(draw, draw.branches[0], at)
        else:
            for branch in draw.branches:
                mask = np.broadcast_to(self.evaluator.value(branch.guard, at), at.shape) > 0
                if mask.any():
                    self._draw_branch(draw, branch, at.where(mask))
        if draw.censored is not None:
            self.recorders[draw.var.name](at)

    def _draw_branch(self, draw: Draw, branch: Branch, at: At) -> None:
        evaluator, name = self.evaluator, draw.var.name
        cells = tuple([at.positions[index] for index in draw.plates])
        for need, words in branch.needs:
            if not np.all(evaluator.value(need, at)):
                raise DataError(f"in {branch.name}, {words}, which fails at these parameters and inputs")
        arguments = [evaluator.entries(held.value, held.axes, at) for held in branch.arguments]
        if branch.name == "Multinomial":
            arguments.append(self.totals[name][cells])
        # A time that never comes can only be recorded as censored.
        sampler = sampler_of(branch, not self.exploring and any(one.high.is_infinite for one in draw.intervals))
        if draw.truncation and branch.family is not None:
            cases = [
                [evaluator.value(part, at) for part in (one.condition, one.low, one.high)] for one in draw.truncation
            ]
            ends = (np.select([np.greater(case[0], 0) for case in cases], [case[n] for case in cases]) for n in (1, 2))
            vectors = (np.broadcast_to(array, at.shape).ravel() for array in (*ends, *arguments))
            evaluator.arrays[name][cells] = draw_within(branch, sampler, self.rng, *vectors).reshape(at.shape)
        else:
            evaluator.arrays[name][cells] = sampler(self.rng, at.shape, *arguments)
        if self.exploring and not (branch.continuous or draw.axes or branch.name == "Delta"):
            self._oversample_rare(draw, branch, at, cells)

    def _oversample_rare(self, draw: Draw, branch: Branch, at: At, cells: tuple[Any, ...]) -> None:
        """Move some discrete values to others that are possible."""
        values, var = self.evaluator.arrays[draw.var.name], draw.var
        drawn = np.array(values[cells])
        count = 2 if var.domain == "binary" else self.evaluator.sizes.get(var.of or "")
        others = self.rng.integers(count, size=at.shape) if count else abs(drawn + self.rng.integers(-3, 4, at.shape))
        if var.of in self.model.schema.lists:
            others %= self.evaluator.arrays[str(var.of)][at.positions[draw.plates[0]]].astype(np.intp)
        values[cells] = others
        possible = np.logical_and(
            self.evaluator.value(branch.support, at), self.evaluator.value(branch.log_density, at) > _RAREST_OVERSAMPLED
        )
        values[cells] = np.where(possible & (self.rng.random(at.shape) < _OVERSAMPLED_SHARE), others, drawn)

    @contextmanager
    def _blaming(self, *draws: Draw) -> Iterator[None]:
        try:
            yield
        except ValueError as error:  # numpy's own, too, for an argument that it cannot draw with
            named = " and ".join(f"'{d.var.name}' (line {self.model.source.line_of(d.span)})" for d in draws)
            refusal = type(error) if isinstance(error, DataError) else DataError
            raise refusal(f"cannot simulate {named}: {error}") from None
