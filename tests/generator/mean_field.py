"""Models whose latents are crossed and conjugate, so that they have only a mean-field bound; and its oracle."""

import numpy as np
from scipy import stats
from scipy.stats import qmc

from tests.generator.laws import LAWS

_DRAWS = 2048


def compose(composer):
    """A class, a location, a scale or a share for each of two factors' levels, which meet in the response."""
    rng, recipe = composer.rng, composer.recipe
    recipe.sizes |= {"N": 150, "G": 10}
    recipe.factors["g"], recipe.whole = np.repeat(np.arange(10), 15), True
    recipe.inputs["t"] = rng.normal(size=150)
    recipe.features.add("mean field")
    classes, locations, scales = [], [], []

    def latent(name, plate, at, kind):
        if kind == "class":
            recipe.sizes[dim := f"Class{len(classes)}"] = 2
            composer.add(name, f"Categorical({composer.simplex('w', dim)})", latent=True, plate=plate, states=2)
            classes.extend((f"{name}[{one}]", dim) for one in at)
        elif kind == "share":
            recipe.sizes[dim := f"Class{len(classes)}"] = 2
            composer.add(name, f"Beta({composer.param('a', 'positive', 0.7)}, 0.7)", latent=True, plate=plate)
            own = f"{name}[{at[0]}]"
            composer.add(f"{name}z", f"Categorical([1 - {own}, {own}])", latent=True, states=2)
            classes.append((f"{name}z[i]", dim))
        elif kind == "location":
            composer.add(name, f"Normal(1, {composer.param('tau', 'positive', 1)})", latent=True, plate=plate)
            locations.append(f"{name}[{at[0]}]")
        else:
            composer.add(name, "Gamma({0}, {0})".format(composer.param("nu", "positive", 2)), latent=True, plate=plate)
            scales.append(f"{name}[{at[0]}]")

    kinds, shape = (
        ["class", "location", "scale", "share"],
        composer.feature(["two factors"] * 3 + ["network", "shared"]),
    )
    if shape == "network":
        recipe.factors["away"], recipe.rivals["away"] = rng.integers(10, size=150), "G"
        latent("u", "G", ["g[i]", "away[i]"], "class")
    elif shape == "shared":
        latent("u", "G", ["g[i]"], "class")
        latent("e", "Class0", [classes[0][0]], composer.feature(kinds[1:3]))
    else:
        recipe.factors["h"], recipe.sizes["H"] = rng.permutation(150) % 8, 8
        latent("u", "G", ["g[i]"], composer.feature(kinds))
        latent("e", "H", ["h[i]"], composer.feature(kinds))

    def by_class(stem, domain, low, high):
        dims = [dim for _, dim in classes]
        values = np.linspace(low, high, 2 ** len(dims)).reshape([2] * len(dims))
        return composer.param(stem, domain, values, *dims) + f"[{', '.join(at for at, _ in classes)}]" * bool(dims)

    family = "Normal" if locations else composer.feature(["Normal", "Poisson", "Exponential" if scales else "Binomial"])
    if family == "Normal":
        mean = [by_class("mu", "real", 1, 9), f"{composer.param('b', 'real', 0.5)} * t[i]", " * ".join(locations)]
        sd = composer.param("sigma", "positive", 0.7) + f" / sqrt({' * '.join(scales)})" * bool(scales)
        law = f"Normal({' + '.join(filter(None, mean))}, {sd})"
    elif family == "Binomial":
        law = f"Binomial(6, {by_class('p', 'probability', 0.1, 0.9)})"
    else:
        law = f"{family}({' * '.join([by_class('rate', 'positive', 2, 20), *scales])})"
    composer.add("y", law, gaps=composer.gaps())


class _Draws:
    """A latent's values [draw, member], indexed by member as in a law's text."""

    def __init__(self, values):
        self.values = values

    def __getitem__(self, members):
        return np.take_along_axis(self.values, np.broadcast_to(members, (_DRAWS, members.shape[-1])), axis=1)


class _Categorical:
    def __init__(self, chances):
        self.chances = chances

    def logpdf(self, states):
        return np.log(np.choose(states, list(self.chances)))


class SampledBound:
    """E log p − E log q, by draws from the product of the marginals that a fit reports. It uses nothing of symem."""

    def __init__(self, recipe, data, posterior):
        self.recipe, self.values, self.log_q = recipe, dict(data), 0.0
        for seed, variable in enumerate(variable for variable in recipe.variables if variable.latent):
            uniform = qmc.LatinHypercube(recipe.sizes[variable.plate], seed=seed).random(_DRAWS)
            found = posterior[variable.name]
            law = stats.bernoulli(found[:, 1]) if variable.states else _with_moments(variable.law, found.mean, found.sd)
            values = law.ppf(uniform).astype(int) if variable.states else law.ppf(uniform)
            self.values[variable.name] = values
            self.log_q += (law.logpmf if variable.states else law.logpdf)(values).sum(axis=1)

    def terms(self, theta):
        """One for each draw. Their mean is the bound."""
        recipe, total = self.recipe, -self.log_q
        scope = LAWS | {"Categorical": _Categorical, "sqrt": np.sqrt} | theta | recipe.columns
        scope |= {v.name: _Draws(self.values[v.name]) for v in recipe.variables if v.latent}
        for variable in recipe.variables:
            law, values = eval(variable.law, scope | {"i": np.arange(recipe.sizes["N"])}), self.values[variable.name]
            total = total + np.where(np.isnan(values), 0, law.logpdf(values)).sum(axis=-1)
        return total


def _with_moments(prior, mean, sd):
    """The law of the prior's family that has these."""
    if prior.startswith("Beta"):
        count = mean * (1 - mean) / sd**2 - 1
        return stats.beta(mean * count, (1 - mean) * count)
    return stats.norm(mean, sd) if prior.startswith("Normal") else stats.gamma((mean / sd) ** 2, scale=sd**2 / mean)
