"""A rule for the mass of a distribution of counts from a start to an end, both included, for many at once.

The terms are added until they no longer matter. What is left after some thousands varies so slowly from one count to
the next that it is integrated, from half a step before its first term to half a step after its last.
"""

from dataclasses import dataclass, replace

import numpy as np

from ..schema import Array
from .tail_rule import TailPanels, TailProblem, TailRule, build_tail_rule

_PANEL_TERMS = 20
_PANELS = (1, 2, 5, 16, 48, 128)  # that are added at each round
_NEGLIGIBLE = 45.0  # a log ratio to the largest term


@dataclass(frozen=True)
class CountRule:
    """Fixed terms, which suit any arguments near those that they were chosen for."""

    terms: TailPanels
    unfinished: Array  # the elements that have a `rest`
    rest: TailRule | None

    @property
    def sample(self) -> TailPanels:
        """Nodes that show where the mass lies."""
        if self.rest is None:
            return self.terms
        more = self.rest.panels._replace(owner=self.unfinished[self.rest.panels.owner])
        return _joined([self.terms, more])

    def log_mass(self, problem: TailProblem) -> Array:
        """The log of each element's sum."""
        mass = np.full(len(problem.start), -np.inf)
        heights = problem.height(self.terms.x, self.terms.owner) + self.terms.log_weights
        np.logaddexp.at(mass, self.terms.owner, np.logaddexp.reduce(heights, axis=0))
        if self.rest is not None:
            rest = self.rest.log_mass(_rest_of(problem, self.unfinished))
            mass[self.unfinished] = np.logaddexp(mass[self.unfinished], rest)
        return mass


def build_count_rule(problem: TailProblem) -> CountRule:
    """The rule for these sums."""
    lengths, top = np.abs(problem.end - problem.start) + 1, np.full(len(problem.start), -np.inf)
    going, done, parts = np.arange(len(top)), 0, []
    for count in _PANELS:
        owner = np.repeat(going, count)
        steps = done + np.tile(np.arange(count * _PANEL_TERMS).reshape(count, -1).T, len(going))
        x = problem.start[owner] + problem.direction * np.minimum(steps, lengths[owner] - 1)
        parts.append(TailPanels(owner, x, np.where(steps < lengths[owner], 0.0, -np.inf), None))
        highest = problem.height(x, owner).max(axis=0).reshape(len(going), count)
        top[going], done = np.maximum(top[going], highest.max(axis=1)), done + count * _PANEL_TERMS
        going = going[(lengths[going] > done) & ~(highest[:, -1] < top[going] - _NEGLIGIBLE)]
        if not len(going):
            return CountRule(_joined(parts), going, None)
    going = going[np.isfinite(top[going])]
    return CountRule(_joined(parts), going, build_tail_rule(_rest_of(problem, going)) if len(going) else None)


def _rest_of(problem: TailProblem, chosen: Array) -> TailProblem:
    part, taken = problem.part(chosen), sum(_PANELS) * _PANEL_TERMS
    start, end = part.start + part.direction * (taken - 0.5), part.end + part.direction / 2
    return replace(part, start=start, end=end, at_edge=np.zeros(len(chosen), bool))


def _joined(parts: list[TailPanels]) -> TailPanels:
    owner, x, log_weights = (np.concatenate([part[n] for part in parts], axis=-1) for n in range(3))
    return TailPanels(owner, x, log_weights, None)
