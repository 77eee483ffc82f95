"""The claims that make EM right, each tested by setting the fitter's numbers against brute force."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from ...derive.derivation import Derivation, made_at_once
from ...runtime.engine import Engine
from ...runtime.posteriors import by_value
from ...runtime.schema import Array, Arrays, is_sound
from ...simulation.evaluator import as_declared
from .brute_force import Points, posterior_points
from .joint import Joint
from .report import Finding
from .synthetic import random_move

_ROUNDING = 1e-6
_SMALL_STEP = 1e-4
_MOST_ALLOWED = 1e-2  # however rough the integration, so that no test passes by default
_ITERATIONS = 15
_SAFETY = 5  # how many times an estimate of the error of integration is allowed


class Identities:
    """`engine` is the fitter, and `rougher` the same with fewer quadrature nodes. `theta` is θ(t)."""

    def __init__(
        self, engine: Engine, rougher: Engine, joint: Joint, theta: Arrays, truth: Arrays, rng: np.random.Generator
    ) -> None:
        self.engine, self.rougher, self.joint, self.theta, self.rng = engine, rougher, joint, theta, rng
        self.layout, self._start = engine.layout, joint.start(truth)
        self.points, self.other_points = posterior_points(joint, theta, self._start)
        self.free = [name for name, fixed in self.layout.fixed.items() if not fixed.all()]

    def findings(self, derivation: Derivation) -> Iterator[Finding]:
        near, far = self._neighbour(0.02), self._neighbour(1.0)
        yield self._decomposition(far)
        yield from self._posteriors()
        yield from self._bound([near, self._neighbour(0.3), far])
        yield self._gradient()
        yield from self._updates(derivation)
        yield self._ascent()

    def _compared(self, test: str, claim: str, gaps: Callable[[Engine, Points], list[float] | Array]) -> Finding:
        """Test that the `gaps` are 0, to within their change under other nodes for the fitter or the brute force."""
        found = np.asarray(gaps(self.engine, self.points))
        integration_error = sum(
            np.abs(np.asarray(gaps(engine, points)) - found).max(initial=0)
            for engine, points in ((self.rougher, self.points), (self.engine, self.other_points))
            if engine is not self.engine or points is not self.points
        )
        return _finding(test, claim, np.abs(found).max(initial=0), _ROUNDING + _SAFETY * integration_error)

    def _neighbour(self, distance: float) -> Arrays:
        for halving in range(30):
            moves = {name: random_move(self.layout, self.theta, name, self.rng) for name in self.theta}
            theta = {name: self.theta[name] + distance / 2**halving * move for name, move in moves.items()}
            if np.isfinite(self.points.q(theta) + self.joint.log_prior(theta)):
                return theta
        return self.theta

    def _decomposition(self, other: Arrays) -> Finding:
        there = dict(zip((True, False), posterior_points(self.joint, other, self._start), strict=True))

        def gaps(engine: Engine, points: Points) -> list[float]:
            found = []
            for theta, logliks in ((self.theta, points.logliks), (other, there[points is self.points].logliks)):
                log_joint = self.joint(theta, points.states, points.free)
                q, h = points.expected(log_joint), points.expected(log_joint - logliks)
                objective, loglik = engine.evaluate(theta)
                found += [loglik[0] - (q - h), objective[0] - loglik[0] - self.joint.log_prior(theta)]
            return found

        return self._compared("loglik", "the log-likelihood is Q − H", gaps)

    def _posteriors(self) -> Iterator[Finding]:
        data = self.engine.data

        def gaps(engine: Engine, points: Points) -> Array:
            marginals, values, found = (
                engine.marginals(self.theta),
                self.joint.values(self.theta, points.states, points.free),
                [],
            )
            for latent in (one for one in data.schema.having("latent") if one.name in values):
                value = values[latent.name].reshape(*points.weights.shape, -1)
                given = marginals[latent.name]["probability"][0] if latent.of else marginals[latent.name]["mean"]
                given = by_value(data, latent, given)
                for state, claimed in enumerate(given):
                    terms = points.weights[..., None] * (value == state if latent.of else value)
                    found.append(as_declared(data, latent.name, claimed).ravel() - np.nansum(terms, axis=0).ravel())
            return np.concatenate([np.zeros(1), *found])

        if data.schema.having("latent"):
            yield self._compared("posterior", "the E-step gives the posterior", gaps)

    def _bound(self, others: list[Arrays]) -> Iterator[Finding]:
        def slack(engine: Engine, points: Points, theta: Arrays) -> float:
            entropy = -points.expected(points.log_joint - points.logliks)
            return float(engine.evaluate(theta)[1][0] - (points.q(theta) + entropy))

        claim = "B touches the log-likelihood at θ(t)"
        touch = self._compared("touch", claim, lambda engine, points: [slack(engine, points, self.theta)])
        excess = -np.min([slack(self.engine, self.points, theta) for theta in others])
        yield _finding("bound", "B(θ, θ(t)) lies below the log-likelihood", np.maximum(excess, 0), touch.allowed)
        yield touch

    def _gradient(self) -> Finding:
        moves = [(name, random_move(self.layout, self.theta, name, self.rng)) for name in self.free]

        def slope(function: Callable[[Arrays], float], name: str, move: Array) -> float:
            ahead, behind = (self.theta | {name: self.theta[name] + h * move} for h in (_SMALL_STEP, -_SMALL_STEP))
            return (function(ahead) - function(behind)) / (2 * _SMALL_STEP)

        def gaps(engine: Engine, points: Points) -> list[float]:
            score, found = engine.score(self.theta), []
            for name, move in moves:
                of_q = slope(lambda theta: self._objective(points, theta), name, move)
                of_loglik = slope(lambda theta: float(engine.evaluate(theta)[0][0]), name, move)
                derived = np.where(move != 0, score[name] * move, 0.0).sum()
                found += [(other - of_loglik) / (10 + abs(of_loglik)) for other in (of_q, derived)]
            return found

        return self._compared("gradient", "Q's gradient at θ(t) is the log-likelihood's", gaps)

    def _objective(self, points: Points, theta: Arrays) -> float:
        return points.q(theta) + self.joint.log_prior(theta)

    def _updates(self, derivation: Derivation) -> Iterator[Finding]:
        """Each block is a maximum given the new values of those before it, and the old values of those after."""
        new, theta = self.engine.step(self.theta)[1], self.theta
        members = {stack.var: stack.members for stack in derivation.stacks}
        drift = abs(self.points.loglik - self.other_points.loglik)
        drift += abs(self.engine.evaluate(theta)[1][0] - self.rougher.evaluate(theta)[1][0])
        before = self._objective(self.points, theta)
        for step, *others in made_at_once(derivation.steps):
            entries = (entry for update in (step, *others, *step.profiled) for entry in update.entries)
            names = list(dict.fromkeys(var.name for entry in entries for var in members.get(entry.var, (entry.var,))))
            earlier, theta = theta, theta | {name: new[name] for name in names}
            height = self._objective(self.points, theta)
            for name in (name for name in names if name in self.free):
                allowed = _ROUNDING + _SAFETY * drift * min(1, 1e3 * drift)  # at a maximum, errors enter squared
                if step.rule == "likelihood":
                    fall = np.maximum(self.engine.evaluate(earlier)[0] - self.engine.evaluate(theta)[0], 0)
                    yield _finding("update", f"the update of {name} does not lower the objective", fall[0], allowed)
                    continue
                # It maximises a bound in place of Q, or takes only a few steps of scoring.
                if step.bound or any(entry.var.domain == "generator" for entry in step.entries):
                    yield _finding(
                        "update", f"the update of {name} does not lower Q", np.maximum(before - height, 0), allowed
                    )
                    continue
                gain = np.max([before - height, self._gain(theta, name, height), self._gain(theta, name, height)])
                yield _finding("update", f"the update of {name} is a maximum of Q", gain, allowed)
            before = height

    def _gain(self, theta: Arrays, name: str, height: float) -> float:
        """The largest gain in Q from moving one parameter along a random line, or back towards θ(t). It should be 0."""

        def rise(move: Array) -> float:
            return self._objective(self.points, theta | {name: theta[name] + move}) - height

        move = random_move(self.layout, theta, name, self.rng)
        ahead, behind = rise(1e-3 * move), rise(-1e-3 * move)
        gains = [0.0, ahead, behind, rise(1e-3 * (self.theta[name] - theta[name]))]
        if np.isfinite(ahead + behind) and ahead != behind:
            length = np.clip((ahead - behind) / (2 * max(-ahead - behind, 1e-300)) * 1e-3, -1, 1)
            gains += [rise(length * move)] if abs((ahead - behind) * length) > 1e-12 else []
        return float(np.max(gains))

    def _ascent(self) -> Finding:
        theta, trace, integration_error = self.theta, [], 0.0
        for _ in range(_ITERATIONS):
            objective, new = self.engine.step(theta)
            trace.append(float(objective[0]) if is_sound(objective).all() else np.nan)
            if self.rougher is not self.engine:
                integration_error = max(integration_error, abs(self.rougher.evaluate(theta)[0][0] - trace[-1]))
            if len(trace) > 1 and self.engine.collapsed(new)[0]:  # so few rows may not support every component
                break
            theta = new
        what = "log-likelihood + log prior" if self.joint.model.priors else "log-likelihood"
        fall = np.maximum(-np.diff(trace).min(), 0)
        return _finding(
            "ascent", f"the {what} never falls in {len(trace) - 1} steps", fall, 1e-7 + _SAFETY * integration_error
        )


def _finding(test: str, claim: str, error: float, allowed: float) -> Finding:
    known = np.isfinite(error) and np.isfinite(allowed)
    return Finding(test, claim, float(error) if known else np.inf, min(float(allowed), _MOST_ALLOWED) if known else 0.0)
