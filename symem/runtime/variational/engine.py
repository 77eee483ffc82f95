"""The engine of a model whose objective is a bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from ..arrays.sharing import Mapper
from ..data.dataset import Dataset
from ..engine import Engine, over_parts
from ..mstep.blocks import MStep, as_params
from ..mstep.newton import Effort
from ..passes.runner import Given
from ..program import Program
from ..schema import TABLE, Array, Arrays, Fix, is_carried, is_sound
from ..search.effort import slight_gain
from ..search.seeds import Seeder
from ..search.starts import pass_work
from ..solvers.quadrature import Rule
from .layout import CarryingLayout
from .settling import settle

_SETTLING_WORK = 100_000_000  # that is spent on the last digits of q
_SWEEPS_FOR_A_SCORE = 30  # at least, however costly, or its differences would leave out how q moves
_COLD_WORK = 2_000_000  # of one sweep of all the fresh guesses at q together
_OPENING_ROUNDS = 4
_WITHOUT_Q = ("supports", "prior_bounds", "derived")  # the passes that read no latent


class VariationalEngine(Engine):
    """A `theta` may also hold q, as the arrays of `outline.carried` under their keys. Without them it has `self.q`.

    `step` makes one sweep from that q. All else first converges it, so the objective is a function of the parameters,
    and `score` is its gradient. Where q has several optima, it is the one that the sweeps lead to.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # By the bytes of a theta, its settled q and bounds. Copies of the engine share it.
        self._last: dict[tuple[object, ...], tuple[Arrays, Array]] = {}

    def on(self, part: Dataset) -> Engine:
        return VariationalEngine(self.program, part, self.fixes, self.rule, self._mapper, self.backend)

    def carrying(self) -> Engine:
        other = copy(self)
        other.layout = self._whole
        return other

    def for_seeding(self) -> tuple[Engine, bool]:
        return self, False

    def step(self, theta: Arrays, effort: Effort = Effort.FULL) -> tuple[Array, Arrays]:
        """The bound after one sweep, and the result of the M-step. That has the new q if `theta` has one."""
        objective, mapped = super().step(theta if _has_q(theta) else self.settled(theta))
        for name, domain in self._blocks.layout.domains.items():
            if domain.is_share and not domain.has_fixed_sum:
                # Rounded up to 1, a probability would rule out the cases to which q gives a weight below 1e-16.
                mapped[name] = np.where((mapped[name] == 1) & (theta[name] < 1), np.nextafter(1, 0), mapped[name])
        return objective, {name: mapped[name] for name in theta}

    def evaluate(self, theta: Arrays) -> tuple[Array, Array]:
        bounds = self._settled(theta)[1]
        return bounds[:, 0], bounds[:, 1]

    def quick_objective(self, theta: Arrays) -> Array:
        return super()._pass(self._sweeping(self._slack), theta)[1][0]

    def settled(self, theta: Arrays) -> Arrays:
        return theta | self._settled(theta)[0]

    def started(self, theta: Arrays) -> Arrays:
        """The best of several converged q: `self.q`, if there is one, an even guess, and some that differ."""
        theta = {name: value for name, value in theta.items() if not is_carried(name)}
        rng = np.random.default_rng(0)
        count, seeder = min(_COLD_WORK // pass_work(self), 4), Seeder(self.data, rng)
        guesses = [seeder.draw(np.arange(1), even=True), seeder.draw(np.arange(count)), seeder.soft(count)]
        seeds = {name: np.concatenate([guess[name] for guess in guesses]) for name in guesses[0]}
        with np.errstate(all="ignore"):
            q = self._opened(_repeated(theta, 1 + 2 * count), seeds, rounds=0) if count or not self.q else {}
            q = {key: np.concatenate([one[key] for one in (self.q, q) if one]) for key in self._keys}
            q, bounds = self._settled(_repeated(theta, len(q[self._keys[0]])) | q)
        heights = np.where(is_sound(bounds[:, 0]), bounds[:, 0], -np.inf)
        best = int(np.argmax(heights >= heights.max() - 1e-9 * np.abs(heights.max())))
        return theta | {key: q[key][best, None] for key in self._keys}

    def from_seeds(self, theta: Arrays, seeds: Arrays) -> Arrays:
        """With the q of the continuous latents that suits the guess at the discrete ones.

        A guess at a latent that all rows share is mere noise, so there the M-step is repeated from that q.
        """
        schema, params = self.data.schema, {name: value for name, value in theta.items() if not is_carried(name)}
        params = super().from_seeds(params, seeds) if params else {}
        shared = any(latent.of is None and schema.plate_of(latent) == TABLE for latent in schema.having("latent"))
        with np.errstate(all="ignore"):
            return params | self._opened(params, seeds, _OPENING_ROUNDS * shared)

    def _opened(self, theta: Arrays, seeds: Arrays, rounds: int) -> Arrays:
        """q from seeds, whose discrete latents are held while the others are updated; after any `rounds`, theta too."""
        count, guessed = len(next(iter(seeds.values()))), self._given_seeds(seeds)

        def run(name: str, arrays: Arrays) -> Arrays:
            return self.runner.run(name, arrays | guessed.arrays, count, by_member=guessed.by_member)[0]

        q = run("guessed_q", {})
        for _ in range(max(rounds, 1)):
            arrays = as_params(stacked := self._blocks.stacked(theta)) | q
            q = run("held_q", arrays)
            if rounds:
                given = Given("held_posterior", arrays | guessed.arrays, guessed.by_member)
                theta = MStep(self.runner, self._blocks, stacked, count, given, None).run()
        return theta | q if rounds else q

    @cached_property
    def _whole(self) -> CarryingLayout:
        return CarryingLayout(self.data, self.fixes, self.outline.carried, self.runner.sizes)

    @cached_property
    def _keys(self) -> list[str]:
        return [array.key for array in self.outline.carried]

    @cached_property
    def _slack(self) -> float:
        return slight_gain(self) / 100

    def _sweeping(self, slack: float) -> str:
        """The pass that updates q. A few sweeps do not repay compiling one without the M-step's sums."""
        return "sweep" if slack else "loglik"

    def _settled(self, theta: Arrays, for_score: bool = False) -> tuple[Arrays, Array]:
        """The converged q, and the bound [S, 2] with the log prior and without."""
        if not _has_q(theta):
            if not self.q:
                started = self.started({name: value[:1] for name, value in theta.items()})
                self.q = {key: started[key] for key in self._keys}
            theta = theta | _repeated(self.q, len(next(iter(theta.values()))) if theta else 1)
        slack = 0.0 if for_score else self._slack

        def key(theta: Arrays) -> tuple[object, ...]:
            return slack, *(theta[name].tobytes() for name in self._whole.shapes)

        if (found := self._last.get(asked := key(theta))) is None:
            found = self._converged(theta, slack)
            self._last.clear()
            self._last |= {asked: found, key(theta | found[0]): found}  # a settled q needs no more sweeps
        return found

    def _converged(self, theta: Arrays, slack: float) -> tuple[Arrays, Array]:
        shapes = [self._whole.shapes[key] for key in self._keys]
        widths = [math.prod(shape) for shape in shapes]
        edges, logs = np.cumsum([0, *widths[:-1]]), np.repeat([one.in_logs for one in self.outline.carried], widths)

        def flat(q: Arrays) -> Array:
            return np.concatenate([q[key].reshape(len(q[key]), -1) for key in self._keys], axis=1)

        def arrays(q: Array) -> Arrays:
            parts = zip(self._keys, np.split(q, edges[1:], axis=1), shapes, strict=True)
            return {key: part.reshape(len(q), *shape) for key, part, shape in parts}

        def sweep(ids: Array, q: Array) -> tuple[Array, Array]:
            params = {name: value[ids] for name, value in theta.items() if not is_carried(name)}
            collected, bounds = Engine._pass(self, self._sweeping(slack), params | arrays(q))
            return np.stack(bounds, axis=1), flat(collected)

        with np.errstate(all="ignore"):
            affordable = max(_SETTLING_WORK // pass_work(self), _SWEEPS_FOR_A_SCORE)
            bounds, q = settle(sweep, flat(theta), logs, edges, affordable, slack)
        return arrays(q), bounds

    def _pass(
        self, name: str, theta: Arrays, others: Arrays | None = None, sizes: dict[str, int] | None = None
    ) -> tuple[Arrays, tuple[Array, ...]]:
        # A search brings its own recent q. That shows a collapse, and is near enough where sweeps are costly.
        is_recent = _has_q(theta) and (name == "collapse_checks" or (name == "summaries" and bool(self._slack)))
        q = {} if name in _WITHOUT_Q or is_recent else self._settled(theta, for_score=name == "score")[0]
        return super()._pass(name, theta | q, others, sizes)


def engine_of(
    program: Program,
    data: Dataset,
    fixes: Iterable[Fix] = (),
    nodes: int | Rule | None = None,
    mapper: Mapper = map,
    backend: str = "numpy",
) -> Engine:
    """The kind of engine that a program needs."""
    return (VariationalEngine if program.outline.carried else Engine)(program, data, fixes, nodes, mapper, backend)


@over_parts.register
def _over_the_whole(engine: VariationalEngine, function: Callable[[Engine], Any]) -> list[Any]:
    return [function(engine)]  # q is for the whole table


def _has_q(theta: Arrays) -> bool:
    return any(map(is_carried, theta))


def _repeated(arrays: Arrays, count: int) -> Arrays:
    return {name: np.repeat(value, count, axis=0) for name, value in arrays.items()}
