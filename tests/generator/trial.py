"""One generated model, fitted with the defaults and compared with brute force and an independent optimiser."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import optimize

import symem
from symem.backends import build_engine
from symem.data import load_dataset
from tests.generator import lists, mean_field, oracle
from tests.generator.models import random_recipe


@dataclass
class Trial:
    """Each `check_` asserts one thing. Where the oracle cannot settle it, its name goes in `undecided`."""

    seed: int
    undecided: list[str] = field(default_factory=list)
    finished: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.recipe = random_recipe(self.seed)
        # In the composer's own stream, a response's noise can come out equal to an input.
        self.data = oracle.simulate(self.recipe, np.random.default_rng([self.seed, 99]))
        self.model = symem.parse(self.recipe.source)
        weights = self.recipe.weights
        self.table = self.recipe.factors | self.recipe.inputs | self.data
        self.table |= {name: lists.ragged(self.table[name]) for name in self.recipe.lists}
        self.weights = None if weights is None else weights[self.recipe.unit]
        self.weight = 1.0 if weights is None else float(weights.mean())  # differences in loglik grow with it
        if "along" in self.recipe.features:  # the rows come in any order, with their dates
            days = np.random.default_rng(self.seed).permutation(self.recipe.sizes["N"])
            self.table = {name: column[days] for name, column in self.table.items()}
            self.table["day"] = (np.datetime64("2024-01-01") + days).astype(str)
            self.weights = None if weights is None else self.weights[days]

    def run(self):
        checks = ["bound"] if "mean field" in self.recipe.features else ["loglik", "n_params", "maximum"]
        for name in [*checks, "back_ends"]:
            getattr(self, f"check_{name}")()
            self.finished.append(name)

    def fitted(self, **options):
        return self.model.fit(self.table, weights=self.weights, threads=1, **options)

    @cached_property
    def fit(self):
        return self.fitted()

    def exact_loglik(self, theta):
        """The log-likelihood on grids that double until they agree, and the points that this took."""
        points, value = 81, oracle.loglik(self.recipe, theta, self.data, 81)
        while points < 3000:
            finer = oracle.loglik(self.recipe, theta, self.data, 2 * points - 1)
            if abs(finer - value) < 1e-4 * self.weight and finer > -1e50:  # below, scipy's tails have cancelled
                return finer, points
            points, value = 2 * points - 1, finer
        return None, points

    def check_loglik(self):
        for name, value in oracle.derived(self.recipe, self.fit.params).items():
            assert np.allclose(self.fit.derived[name], value), f"{name} is {self.fit.derived[name]}, not {value}"
        exact, _ = self.exact_loglik(self.fit.params)
        if exact is None:
            return self.undecided.append("loglik")
        assert abs(self.fit.loglik - exact) < 1.2e-3 * max(self.weight, 1), f"loglik is {self.fit.loglik}, not {exact}"
        trace = self.fit.trace
        assert np.diff(trace).min(initial=0) > -1e-8 * abs(trace).max() - 1e-3 * self.weight, "the trace falls"
        objective = self.fit.loglik + oracle.log_prior(self.recipe, self.fit.params)
        assert np.isclose(trace[-1], objective, rtol=1e-8), f"the objective is {trace[-1]}, not {objective}"
        return None

    def check_bound(self):
        """It is E log p − E log q for the q that is reported, and under that q no other parameters do better."""
        fit, recipe = self.fit, self.recipe
        assert fit.objective == "elbo", f"the objective is {fit.objective}"
        assert np.diff(fit.trace).min(initial=0) > -1e-8 * abs(fit.trace).max(), "the trace falls"
        sampled = mean_field.SampledBound(recipe, self.data, fit.posterior(self.table))
        terms = sampled.terms(fit.params)
        error = 4 * terms.std() / np.sqrt(len(terms)) + 1e-3
        assert abs(terms.mean() - fit.loglik) < error, f"the bound is {fit.loglik}, not {terms.mean()}"

        def objective(free):
            theta = recipe.from_free(free)
            return sampled.terms(theta).mean() + oracle.log_prior(recipe, theta)

        free = recipe.to_free(fit.params)
        gain = max(objective(free + step) for step in np.kron([[0.05], [-0.05]], np.eye(len(free)))) - objective(free)
        assert gain < 0.02, f"a small step from the estimate gains {gain:.3g}"
        at_truth = self.fitted(init=recipe.truth, identify=False).trace[-1]
        assert at_truth < fit.trace[-1] + 0.02, f"from the truth, the climb ends {at_truth - fit.trace[-1]:.3g} higher"

    def check_back_ends(self):
        """One plain step from the truth, on each: the objective before it, and after."""
        model = self.model._stored
        data = load_dataset(model.schema, self.table, weights=self.weights)
        engines = [build_engine(model, data, backend=backend, threads=1, nodes=7) for backend in ("numpy", "native")]
        start = engines[0].started(engines[0].layout.check_init(self.recipe.truth))
        with np.errstate(all="ignore"):
            steps = [engine.step(start) for engine in engines]
            numpy, native = ([before, engines[0].step(new)[0]] for before, new in steps)
        assert np.allclose(native, numpy, rtol=1e-7), f"native gives {native}, not {numpy}"

    @cached_property
    def scores(self):
        """The singular values and directions of the units' scores at the truth, on unconstrained scales."""
        recipe = self.recipe
        truth, parts = recipe.truth, []
        for name in (name for name, param in recipe.params.items() if param.domain == "probability"):
            # Classes that share an item's probability exactly have a lower rank than any near them.
            truth[name] = truth[name] * np.random.default_rng(0).uniform(0.85, 1, truth[name].shape)
        free = recipe.to_free(truth)
        tables = 1 + 2 * len(free) // len(np.unique(recipe.unit))
        for data in (oracle.simulate(recipe, np.random.default_rng([self.seed, n])) for n in range(tables)):

            def logliks(point, data=data):
                return oracle.unit_logliks(recipe, recipe.from_free(point), data, 161)

            parts.append([(logliks(free + step) - logliks(free - step)) / 2e-4 for step in 1e-4 * np.eye(len(free))])
        _, values, directions = np.linalg.svd(np.concatenate(parts, axis=1).T, full_matrices=False)
        return values / np.sqrt(tables), directions

    def check_n_params(self):
        values = self.scores[0] / self.scores[0][0]
        least, most = int((values > 3e-5).sum()), int((values > 1e-10).sum())
        if least < most:
            self.undecided.append("n_params")
        assert least <= self.fit.n_params <= most, f"n_params is {self.fit.n_params}, not {least} to {most}"

    def climbed(self, theta, points):
        """Where scipy's BFGS ends from theta, in coordinates that the scores whiten."""
        recipe, (values, directions) = self.recipe, self.scores
        origin, basis = recipe.to_free(theta), directions / np.maximum(values, 1e-3)[:, None]

        def loss(step):
            point = recipe.from_free(origin + step @ basis)
            try:
                value = oracle.loglik(recipe, point, self.data, points) + oracle.log_prior(recipe, point)
            except (np.linalg.LinAlgError, ValueError):
                return 1e100
            return -value / self.weight if np.isfinite(value) else 1e100

        with np.errstate(all="ignore"):
            options = {"gtol": 1e-2, "maxiter": 12, "eps": 1e-6}
            end = optimize.minimize(loss, np.zeros(len(basis)), method="BFGS", options=options).x
            return recipe.from_free(origin + end @ basis)

    def check_maximum(self):
        codes = {warning["code"] for warning in self.fit.warnings}
        assert self.fit.converged or "degenerate" in codes, f"it did not converge: {self.fit.warnings}"
        for name, start in (("the estimate", self.fit.params), ("the truth", self.recipe.truth)):
            end = self.climbed(start, min(self.exact_loglik(start)[1], 321))
            exact, _ = self.exact_loglik(end)
            if exact is None:
                self.undecided.append("maximum")
                continue
            gain = (exact + oracle.log_prior(self.recipe, end) - self.fit.trace[-1]) / self.weight
            assert gain < 0.02, f"from {name}, BFGS ends {gain:.3g} higher. The warnings are {sorted(codes)}"
