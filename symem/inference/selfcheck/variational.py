"""The claims that make variational EM right, each tested by setting the fitter's numbers against brute force."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from scipy import stats
from scipy.special import gammaln

from ...derive.derivation import Derivation
from ...derive.stage import Stage
from ...runtime.engine import Engine
from ...runtime.schema import TABLE, Array, Arrays, is_carried, is_sound
from ...simulation.evaluator import as_declared
from .brute_force import Points, sampled_points
from .joint import Joint
from .report import Finding
from .synthetic import random_move

_ROUNDING = 1e-6
_SMALL_STEP = 1e-4
_ITERATIONS = 15
_SAFETY = 5  # how many times an estimate of the error of sampling is allowed
_MOST_ALLOWED = 0.1  # for each unit, however rough the sampling, so that no test passes by default


class BoundIdentities:
    """`theta` is θ(t). Brute force sums over every joint state, and samples the continuous latents."""

    def __init__(self, engine: Engine, joint: Joint, theta: Arrays, truth: Arrays, rng: np.random.Generator) -> None:
        self.engine, self.joint, self.theta, self.rng = engine, joint, theta, rng
        self.rules = sampled_points(joint, theta, joint.start(truth))
        self.bound = float(engine.evaluate(theta)[1][0])

    def findings(self, derivation: Derivation) -> Iterator[Finding]:
        logliks = [points.loglik for points in self.rules]
        excess = self.bound - np.mean(logliks)
        note = f"it is {self.bound:.4f}, and the log-likelihood {np.mean(logliks):.4f}"
        yield self._sampled("bound", "the bound lies below the log-likelihood", np.maximum(excess, 0), logliks, note)
        if all(map(self._is_known_by_marginals, derivation.stages)):
            families = {stage.latents[0].name: stage.family for stage in derivation.stages}
            values = [self._bound_by(points, families) for points in self.rules]
            yield self._sampled("loglik", "the bound is E log p − E log q", abs(self.bound - np.mean(values)), values)
        yield self._gradient()
        yield self._ascent()

    def _sampled(self, test: str, claim: str, error: float, estimates: list[float], note: str = "") -> Finding:
        allowed = _ROUNDING + _SAFETY * np.std(estimates, ddof=1)
        if not np.isfinite(error + allowed):
            return Finding(test, claim, np.inf, 0.0)
        return Finding(test, claim, float(error), float(min(allowed, _MOST_ALLOWED * self.joint.units)), note)

    def _is_known_by_marginals(self, stage: Stage) -> bool:
        """Whether the factor can be rebuilt from what `predict` reports of it: no entry depends on another."""
        if not stage.is_factor or stage.sequential or stage.coupled or len(stage.latents) != 1:
            return False
        (var,), schema = stage.latents, self.engine.data.schema
        has_axes = len(var.dims) > len(stage.plates) - (stage.plates[-1].dim not in var.dims)
        if var.role != "latent" or schema.list_of(schema.variables[var.name]):
            return False
        return not has_axes if var.of or stage.family == "Normal" else stage.family in _LOG_DENSITIES

    def _bound_by(self, points: Points, families: dict[str, str]) -> float:
        """E log p − E log q, with the points weighted again so that they stand for q."""
        data, marginals = self.engine.data, self.engine.marginals(self.theta)
        values, log_slope = self.joint.unknowns(points.states, points.free)
        log_q = log_slope  # so that it is on the same scale as `log_joint`
        for name, value in values.items():
            found = {key: part[0] for key, part in marginals[name].items()}
            if data.schema.plate_of(data.schema.variables[name]) == TABLE:
                found = {key: part[..., 0] for key, part in found.items()}
            if "probability" in found:
                chances = [as_declared(data, name, chance) for chance in found["probability"]]
                terms = np.log(np.choose(value, chances))
            else:
                mean, sd = (as_declared(data, name, found[key]) for key in ("mean", "sd"))
                terms = _LOG_DENSITIES[families[name]](value, mean, sd**2)
            log_q = log_q + terms.reshape(*log_slope.shape, -1).sum(axis=2)
        weights = np.nan_to_num(points.weights * np.exp(log_q - points.log_joint + points.logliks))
        gaps = np.where(weights > 0, points.log_joint - log_q, 0.0)
        return float((weights * gaps).sum(axis=0) / weights.sum(axis=0) @ points.unit_weights)

    def _gradient(self) -> Finding:
        engine, theta, gaps = self.engine, self.theta, [0.0]
        score = engine.score(theta)
        for name in (name for name, fixed in engine.layout.fixed.items() if not fixed.all()):
            move = random_move(engine.layout, theta, name, self.rng)
            ahead, behind = (
                engine.evaluate(theta | {name: theta[name] + h * move})[0][0] for h in (_SMALL_STEP, -_SMALL_STEP)
            )
            slope = (ahead - behind) / (2 * _SMALL_STEP)
            gaps.append((np.where(move != 0, score[name] * move, 0.0).sum() - slope) / (10 + abs(slope)))
        claim = "Q's gradient is the bound's, with q converged"
        return Finding("gradient", claim, float(np.nan_to_num(np.abs(gaps).max(), nan=np.inf)), _ROUNDING)

    def _ascent(self) -> Finding:
        """From a q that has been moved off its optimum, each sweep and each M-step in turn."""
        engine, trace = self.engine, []
        theta = engine.settled(self.theta)
        theta |= {key: q * self.rng.uniform(0.7, 1.0, q.shape) for key, q in theta.items() if is_carried(key)}
        for _ in range(_ITERATIONS):
            objective, new = engine.step(theta)
            trace.append(float(objective[0]) if is_sound(objective).all() else np.nan)
            if len(trace) > 1 and engine.collapsed(new)[0]:  # so few rows may not support every component
                break
            theta = new
        fall = float(np.nan_to_num(np.maximum(-np.diff(trace).min(), 0), nan=np.inf))
        return Finding("ascent", f"the bound never falls in {len(trace) - 1} steps", fall, 1e-7)


def _dirichlet(value: Array, mean: Array, variance: Array) -> Array:
    """Each entry's share of the log-density."""
    total = (mean * (1 - mean)).sum(axis=-1, keepdims=True) / variance.sum(axis=-1, keepdims=True) - 1
    return np.asarray((mean * total - 1) * np.log(value) - gammaln(mean * total) + gammaln(total) / value.shape[-1])


def _beta(value: Array, mean: Array, variance: Array) -> Array:
    total = mean * (1 - mean) / variance - 1
    return np.asarray(stats.beta.logpdf(value, mean * total, (1 - mean) * total))


# Of a value, from the mean and the variance.
_LOG_DENSITIES = {
    "Normal": lambda value, mean, variance: stats.norm.logpdf(value, mean, np.sqrt(variance)),
    "Gamma": lambda value, mean, variance: stats.gamma.logpdf(value, mean**2 / variance, scale=variance / mean),
    "Beta": _beta,
    "Dirichlet": _dirichlet,
}
