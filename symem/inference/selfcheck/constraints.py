"""The log joint of a chain in which a `Delta` is a linear constraint g(z) = 0 on the real unknowns.

With z the nearest point to w at which g is 0, ∫ p(z) δ(g(z)) dz = ∫ p(z) Normal(g(w) | 0, I) dw. So brute force
integrates over w as it does for any other model, and uses none of the derivation's multipliers.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from sympy import S

from ...model.checked import Branch, Draw
from ...model.constraints import is_constraint
from ...runtime.schema import Array, Arrays
from ...simulation.evaluator import COPY, At, Evaluator
from .joint import Joint


class ConstrainedJoint(Joint):
    """Its free values are w."""

    def __call__(self, theta: Arrays, states: Array, free: Array, given: Arrays | None = None) -> Array:
        nearest, log_normal = self._projected(theta, states, free)
        return np.asarray(super().__call__(theta, states, nearest, given) + log_normal)

    def values(self, theta: Arrays, states: Array, free: Array) -> Arrays:
        return super().values(theta, states, self._projected(theta, states, free)[0])

    def _branch_value(self, draw: Draw, branch: Branch, evaluator: Evaluator, old: Evaluator | None, at: At) -> Array:
        return np.zeros(()) if is_constraint(draw, branch) else super()._branch_value(draw, branch, evaluator, old, at)

    def _projected(self, theta: Arrays, states: Array, free: Array) -> tuple[Array, Array]:
        """z [point, unit, dimension], and the normal log-density of g(w)."""
        residuals, applies = self._residuals(theta, states, free)
        is_real = np.concatenate([[b.draw.var.domain == "real"] * self._width(b) for b in self._continuous])
        steps = np.vstack([0 * is_real, np.diag(is_real)])[:, None] * np.ones((self.units, 1))
        nearest, (distinct, which) = free.copy(), np.unique(states, axis=0, return_inverse=True)
        for n, state in enumerate(distinct):
            moved, _ = self._residuals(theta, np.tile(state, (len(steps), 1)), steps)
            inverse = np.linalg.pinv(np.moveaxis(moved[1:] - moved[0], 0, -1), rtol=1e-12)
            nearest[which == n] -= np.einsum("udc,puc->pud", inverse, residuals[which == n])
        return nearest, -(residuals**2 + applies * np.log(2 * np.pi)).sum(axis=2) / 2

    def _residuals(self, theta: Arrays, states: Array, free: Array) -> tuple[Array, Array]:
        """g [point, unit, constraint], and where each constraint applies. It is 0 elsewhere."""
        values = self.unknowns(states, free)[0]
        arrays = self._base.arrays | values | {name: value[0] for name, value in theta.items()}
        evaluator, parts = replace(self._base, arrays=arrays, copied=frozenset(values)), []
        for draw, branch in ((one, case) for one in self._draws for case in one.branches if is_constraint(one, case)):
            at = At().spanning([COPY, *draw.plates, *draw.axes], evaluator.sizes | {COPY.dim: len(free)})
            (value,) = branch.arguments
            residual = draw.target - S(value.value).xreplace(dict(zip(value.axes, draw.axes, strict=False)))
            applies = np.broadcast_to(evaluator.value(branch.guard, at), at.shape) * self._seen.get(draw.var.name, True)
            both = np.stack([np.where(applies, evaluator.value(residual, at), 0.0), applies])
            parts.append(both.reshape(2, len(free), self.units, -1))
        residuals, applies = np.concatenate(parts, axis=-1)
        return residuals, applies
