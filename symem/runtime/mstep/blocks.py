"""One M-step: each block in turn, with the newest values of the others."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from ..domains.domain import Domain
from ..domains.registry import DOMAINS
from ..parameters.layout import Layout
from ..passes.runner import Given, Runner
from ..program import Block, Outline
from ..schema import Array, Arrays, is_carried
from .ascent import Ascent, bounded_step
from .likelihood import likelihood_step
from .newton import Effort, Newton, Point
from .systems import System

_CANCELLATION = 100.0  # a result that the shift changes by a larger factor has lost too many digits


class Blocks:
    """What the M-steps of one fit share."""

    def __init__(self, outline: Outline, layout: Layout) -> None:
        self.outline, self.layout = outline, layout
        self.fixed = self.stacked(layout.fixed)
        self.has_fixed = {name for name, mask in self.fixed.items() if mask.any()}
        every = [inner for block in outline.blocks for inner in (block, *block.profiled) if inner.rule != "formula"]
        self.systems = {block.name: System(block.unknowns, self.fixed) for block in every}
        self.ascents = {block.name: Ascent() for block in every}
        self.stalled: Arrays = {}  # for each numeric block, which of the S stopped short of a maximum last time

    def stacked(self, theta: Arrays) -> Arrays:
        """The parameters, and each stack of them."""
        return theta | {
            name: np.stack([theta[m] for m in members], axis=-1) for name, members in self.outline.stacks.items()
        }

    def unstacked(self, theta: Arrays) -> Arrays:
        """The inverse of `stacked`, in which the stacks prevail."""
        stacks = self.outline.stacks
        members = {m: theta[name][..., n] for name in stacks.keys() & theta.keys() for n, m in enumerate(stacks[name])}
        return {name: value for name, value in (theta | members).items() if name not in stacks}


def as_params(theta: Arrays, role: str = "param") -> Arrays:
    """Arrays under the names that generated code uses."""
    return {_key(role, name): value for name, value in theta.items()}


@lru_cache(maxsize=1024)
def _key(role: str, name: str) -> str:
    return name if is_carried(name) else f"{role}:{name}"


def has_cancelled(domain: Domain, unshifted: Array, value: Array) -> Array:
    """Where a formula has lost too many digits to its shifts."""
    ratio = np.diagonal(unshifted / value, axis1=-2, axis2=-1) if domain.rank == 2 else unshifted / value
    is_kept = (ratio < _CANCELLATION) & (ratio > 1 / _CANCELLATION) | np.isnan(ratio) & np.isnan(unshifted).any()
    return np.asarray(~is_kept)


class MStep:
    """`statistics` were taken about `theta`, under the `given` posterior. With None, they are taken here, with care."""

    def __init__(
        self, runner: Runner, blocks: Blocks, theta: Arrays, count: int, given: Given, statistics: Arrays | None
    ) -> None:
        self._runner, self._blocks, self._given, self._count = runner, blocks, given, count
        self.theta, self._pivot = dict(theta), theta
        self._statistics, self._far = statistics, statistics is None

    def run(self, effort: Effort = Effort.FULL) -> Arrays:
        self._effort = effort
        self._update(self._blocks.outline.blocks)
        return self._blocks.unstacked(self.theta)

    def _update(self, blocks: Sequence[Block]) -> None:
        for block in blocks:
            {"formula": self._formula, "linear": self._linear, "newton": self._newton, "likelihood": self._likelihood}[
                block.rule
            ](block)

    def _results(self, block: Block, shifted: bool = True) -> tuple[Array, ...]:
        if block.late:
            return self._runner.run(block.name, as_params(self.theta), self._count, self._given)[1]
        if self._statistics is None:
            self._pivot = dict(self.theta)
            self._statistics = self._runner.run("statistics", as_params(self.theta), self._count, self._given)[0]
        shifts = {f"shift:{name}": (self.theta[name] - self._pivot[name]) * shifted for name in block.shifted}
        return self._runner.run(block.name, as_params(self.theta) | self._statistics | shifts, self._count)[1]

    def _formula(self, block: Block) -> None:
        blocks = (block, *block.beside)
        for one, (value,) in zip(blocks, [self._results(one) for one in blocks], strict=True):
            self._assign(one, value)

    def _assign(self, block: Block, value: Array) -> None:
        (unknown,) = block.unknowns
        name, domain = unknown.name, DOMAINS[unknown.domain]
        may_cancel = block.shifted and not domain.is_unconstrained
        if may_cancel and has_cancelled(domain, self._results(block, shifted=False)[0], value).any():
            self._statistics = None
            (value,) = self._results(block)
        # 0 / 0: nothing bears on the entry, so any value is a maximum.
        value = domain.project(value)
        if value.shape != self.theta[name].shape or not value.flags.owndata or np.isnan(value.sum()):
            value = np.where(np.isnan(value), self.theta[name], value)
        if name in self._blocks.has_fixed:
            held = self._blocks.layout.hold({name: value})[name]
            value = np.where(self._blocks.fixed[name], self.theta[name], held)
        self.theta[name] = value
        if self._far and domain.is_unconstrained:
            self._statistics = None

    def _along(self, block: Block, theta: Arrays, directions: Array) -> Array:
        """Minus the block's Jacobian, times directions [S, batch, P, M]."""
        system, columns = self._blocks.systems[block.name], directions.shape[-1]
        arrays = as_params(theta) | as_params(system.unpacked(directions), "direction")
        results = self._runner.run(f"{block.name}_along", arrays, self._count, self._given, {"#directions": columns})[1]
        return -system.vector(results, self._count, columns)

    def _linear(self, block: Block) -> None:
        system, ascent = self._blocks.systems[block.name], self._blocks.ascents[block.name]
        results, vector = self._results(block), system.packed(self.theta)
        gradient = system.vector(results, self._count)
        matrix = system.matrix(results[len(block.unknowns) :], self._count).map(np.negative).among(system.free)
        if system.is_real:
            vector = vector + ascent.step(matrix, gradient, partial(self._along, block, self.theta))
        else:
            low, high = system.bounds()
            vector = np.clip(vector + bounded_step(ascent, matrix, gradient, low - vector, high - vector), low, high)
        self.theta |= system.unpacked(vector)
        if self._far or ascent.whitened:
            self._statistics = None

    def _likelihood(self, block: Block) -> None:
        def results(name: str, theta: Arrays) -> tuple[Array, ...]:
            theta = self._blocks.stacked(self._blocks.unstacked(theta))
            return self._runner.run(name, as_params(theta), len(theta[block.unknowns[0].name]))[1]

        def score(theta: Arrays) -> list[Array]:
            slopes = dict(zip(self._blocks.outline.estimated, results("score", theta), strict=True))
            return [slopes[unknown.name] for unknown in block.unknowns]

        system, limit = self._blocks.systems[block.name], self._runner.batch_limit
        self.theta |= likelihood_step(system, self.theta, lambda theta: results("loglik", theta)[0], score, limit)

    def _newton(self, block: Block) -> None:
        system = self._blocks.systems[block.name]

        def visit(theta: Arrays, weight: float) -> Point:
            self.theta = dict(theta)
            self._update(block.profiled)
            self._far = False
            results = self._results(block)
            if weight:
                barrier = self._runner.run(f"{block.name}_barrier", as_params(self.theta), self._count, self._given)[1]
                results = tuple(of_q + weight * added for of_q, added in zip(results, barrier, strict=True))
            matrix = system.matrix(results[len(block.unknowns) :], self._count).map(np.negative)
            return Point(self.theta, results[-1], system.vector(results, self._count), matrix)

        ascent, along = self._blocks.ascents[block.name], partial(self._along, block)
        newton = Newton(system, ascent, visit, along, block.barrier, self._effort)
        self.theta, self._blocks.stalled[block.name] = newton.maximise(self.theta)
