"""Carrying discrete latents, or the nodes of a continuous one, from row to row."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
from sympy import Add, Expr

from ...algebra.nodes import Index
from ...derive.estep.buckets import Bucket
from ...runtime.schema import LOG_ZERO, Array, Arrays
from .outputs import Output, Outputs, State, Values, scanned


@dataclass(frozen=True)
class Belief:
    """What is known of one bucket's latents at each row, given the states outside it."""

    evidence: Array  # the log-probability of the row's own statements, given the earlier rows
    parts: State


def log_total(logs: Array, axes: tuple[int, ...]) -> Array:
    """log Σ exp, with the axes kept."""
    top = logs.max(axis=axes, keepdims=True)
    return np.asarray(top + np.log(np.exp(logs - top).sum(axis=axes, keepdims=True)))


class States:
    """The forward recursion, in logarithms. A group's latent is a chain that never moves.

    A group's own terms, such as its prior, count at its first row. A `Belief` has one part: the log-posterior of the
    `states`, which along a chain include those of the rows before.
    """

    def __init__(self, bucket: Bucket, outputs: Outputs, inner: Mapping[Expr, Bucket], counted: Collection[int]):
        """`inner` are the carried buckets inside it, by message. Those have `counted` some statements, by id."""
        self.bucket, self._outputs = bucket, outputs
        self.states = tuple(state for latent in bucket.latents for state in latent.states)
        self._inner = [inner[one.expr] for one in bucket.potentials if one.expr in inner]
        by_plate: dict[Index, list[Expr]] = {bucket.place[-1]: []}
        for one in (one for one in bucket.potentials if one.expr not in inner and id(one.origin) not in counted):
            place = (*bucket.place[:-1], one.place[-1])
            by_plate.setdefault(place[-1], []).append(bucket.plates.summed_up(one.expr, one.place, place))
        for latent in (latent for latent in bucket.latents if latent.numeric):
            self.log_weights = bucket.array("log_weights", *self.states)
            by_plate[bucket.place[-1]].append(self.log_weights + latent.log_jacobian)
        self.needs: list[Output] = [
            outputs.new(Add(*terms), (*bucket.place[:-1], plate), (*bucket.given, *self.states) * (n == 0))
            for n, (plate, terms) in enumerate(by_plate.items())
        ]

    def terms(self, values: Values, opens: Arrays, beliefs: Mapping[Expr, Belief]) -> State:
        """What each row adds to the log joint of the states."""
        parts = []
        for output in self.needs:
            part = values[output]
            counts = opens[output.plate].reshape(-1, *[1] * (part.ndim - 1))
            parts.append(part if output.plate == self.bucket.plates.row.dim else np.where(counts, part, 0.0))
        for inner in self._inner:
            further = self._outputs.places(index for index in inner.place[:-1] if index not in self.bucket.place)
            parts.append(beliefs[inner.message].evidence.sum(axis=further, keepdims=True))
        # Far nodes can overflow, where the density is 0.
        total = np.nan_to_num(sum(parts[1:], parts[0]), nan=LOG_ZERO, posinf=LOG_ZERO)
        return (np.maximum(total, LOG_ZERO),)

    def remembered(self, terms: State, opens: Array, last: State | None) -> tuple[State, State]:
        """As `scanned` gives them: the log-probabilities of the states, or of those of the rows before."""
        lagged = [self._outputs.places(latent.states) for latent in self.bucket.latents if latent.lagged]
        own, oldest = self._outputs.places(self.states), tuple(places[0] for places in lagged)
        order = np.arange(terms[0].ndim)
        for places in lagged:
            order[list(places)] = np.roll(places, -1)

        def step(before: State, rows: Array) -> State:
            joint = before[0] + terms[0][rows]
            joint = log_total(joint, oldest).transpose(order) if lagged else joint
            return (joint - log_total(joint, own),)

        newest = [places[-1] for places in lagged]
        shape = [1 if axis in (0, *newest) else size for axis, size in enumerate(terms[0].shape)]
        return scanned(step, (np.zeros(shape),), last, opens)

    def belief(self, before: State, terms: State) -> Belief:
        joint = before[0] + terms[0]
        evidence = log_total(joint, self._outputs.places(self.states))
        return Belief(evidence, (joint - evidence,))
