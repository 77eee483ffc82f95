"""Valid models, composed at random from the language's features, at awkward scales."""

import numpy as np

from tests.generator import discrete, lists, logged_sums, mean_field, normal_latents
from tests.generator.recipe import Param, Recipe, Variable

# Each family's law, from a linear predictor {eta}, and its other parameters with their usual values.
REAL = {
    "Normal": ("Normal({eta}, {sd})", {}),
    "variance": ("Normal({eta}, sqrt({variance}))", {}),
    "StudentT": ("StudentT(4, {eta}, {sd})", {}),
    "Gumbel": ("Gumbel({eta}, {sd})", {}),
}
POSITIVE = {
    "LogNormal": ("LogNormal({eta}, {k})", {"k": 0.5}),
    "Exponential": ("Exponential(exp(-({eta})))", {}),
    "Gamma": ("Gamma({k}, {k} / exp({eta}))", {"k": 4}),
    "InverseGamma": ("InverseGamma({k}, exp({eta}))", {"k": 4}),
    "Weibull": ("Weibull({k}, exp({eta}))", {"k": 2}),
    "Lomax": ("Lomax(3, exp({eta}))", {}),
    "Rayleigh": ("Rayleigh(exp({eta}))", {}),
    "LogLogistic": ("LogLogistic({k}, exp({eta}))", {"k": 4}),
}
COUNTS = {
    "Poisson": ("Poisson(exp({eta}))", {}),
    "NegativeBinomial": ("NegativeBinomial(exp({eta}), {k})", {"k": 4}),
    "Geometric": ("Geometric(logistic(-({eta})))", {}),
    "Shifted": ("Shifted(exp({eta}))", {}),
}
BOUNDED = {
    "Binomial": ("Binomial(9, logistic({eta}))", {}),
    "probit": ("Binomial(6, normal_cdf({eta}))", {}),
    "Beta": ("Beta({k} * logistic({eta}), {k} * (1 - logistic({eta})))", {"k": 25}),
    "VonMises": ("VonMises({eta}, {k})", {"k": 6}),
}
FAMILIES = REAL | POSITIVE | COUNTS | BOUNDED
UNCUT = ("VonMises", "Ordered", "Categorical")  # they cannot be censored or truncated


class Composer:
    """Builds one recipe. Latents add `classes` and `effects`, which the responses then read."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.recipe = Recipe({"N": 0})
        self.classes = []  # (text, dim) of each discrete latent
        self.effects = []  # the text of each continuous one, as a term of a linear predictor

    def chance(self, probability, feature=None):
        happens = self.rng.random() < probability
        if happens and feature:
            self.recipe.features.add(feature)
        return happens

    def one_of(self, options):
        options = list(options)
        return options[self.rng.integers(len(options))]

    def feature(self, options):
        name = self.one_of(options)
        self.recipe.features.add(name)
        return name

    def param(self, stem, domain, value, *dims, unit=1.0, fixed=None):
        """Declare a parameter, with a name of its own. Values are rounded, so that `fix` can state them."""
        name = stem if stem not in self.recipe.params else f"{stem}{len(self.recipe.params)}"
        value = np.array(np.broadcast_to(value, [self.recipe.sizes[dim] for dim in dims]), dtype=float)
        if domain in ("real", "positive"):
            value = np.array(np.vectorize(lambda number: float(f"{number:.7g}"))(value))
        self.recipe.params[name] = Param(domain, dims, value, unit, fixed=fixed)
        return name

    def simplex(self, stem, *dims, stay=0.0):
        shape = [self.recipe.sizes[dim] for dim in dims]
        value = self.rng.uniform(1, 2, shape) + (stay and stay * np.eye(shape[-1]))
        return self.param(stem, "simplex", value / value.sum(axis=-1, keepdims=True), *dims)

    def add(self, *arguments, **options):
        self.recipe.variables.append(Variable(*arguments, **options))

    def table(self, grouped, rows=None):
        rng, recipe = self.rng, self.recipe
        if grouped:
            lengths = rng.integers(1, 8, 24)
            recipe.sizes |= {"N": int(lengths.sum()), "G": len(lengths)}
            recipe.factors["g"] = np.repeat(np.arange(len(lengths)), lengths)
        else:
            recipe.sizes["N"] = rows or int(rng.integers(80, 140))
        self.centre, self.spread = self.one_of([(0, 1), (0, 1), (2000, 10), (0, 1e-3), (5e4, 1e4)])
        recipe.inputs["x"] = self.centre + self.spread * rng.normal(size=recipe.sizes["N"])
        if self.chance(0.25, "weights"):
            units = recipe.sizes.get("G", recipe.sizes["N"])
            recipe.weights = rng.integers(1, 4, units) * self.one_of([1.0, 1.0, 1e-3, 50.0])

    def slope(self, stem, size, *dims, **options):
        """A coefficient of x that moves the predictor by about `size`, and its value."""
        value = size / self.spread
        name = self.param(stem, "real", value, *dims, unit=np.abs(size).max() / (self.spread + self.centre), **options)
        return name, self.recipe.params[name].value

    # Latents

    def mixture(self):
        count = self.recipe.sizes["K"] = self.one_of([2, 2, 3])
        if self.chance(0.3, "gate"):
            h, slopes = self.slope("h", np.arange(count) * 0.7, "K", fixed=(0,))
            base = self.param("base", "real", 0.0 - slopes * self.centre, "K", fixed=(0,))
            law = f"Categorical(softmax({base} + {h} * x[i]))"
        else:
            law = f"Categorical({self.simplex('w', 'K')})"
        self.add("z", law, latent=True, states=count)
        self.classes.append(("z[i]", "K"))

    def chain(self):
        self.recipe.sizes["K"] = 2
        if self.chance(0.3, "continuous time"):
            unit, rates = self.one_of([1, 1e-3, 365]), self.rng.uniform(0.15, 0.4, (2, 1)) * [[-1, 1], [1, -1]]
            self.recipe.inputs["gap"] = unit * self.rng.uniform(0.3, 2, self.recipe.sizes["N"])
            moves = self.param("R", "generator", rates / unit, "K", "K")
            step = f"expm({moves} * gap[i])"
        else:
            step = moves = self.simplex("A", "K", "K", stay=3)
        start = f"stationary({moves})" if self.chance(0.4, "stationary") else self.simplex("start", "K")
        self.recipe.derived["long_run"] = f"stationary({moves})"
        self.add("z", f"Categorical({start} if first(i) else {step}[z[i-1]])", latent=True, states=2)
        self.classes.append(("z[i]", "K"))

    def group_class(self):
        self.recipe.sizes["C"] = 2
        self.add("c", f"Categorical({self.simplex('share', 'C')})", latent=True, plate="G", states=2)
        self.classes.append(("c[g[i]]", "C"))

    def effect(self, plate):
        at, sd = "u[g[i]]" if plate == "G" else "u[i]", self.one_of([0.4, 0.8, 1.5])
        kind = self.feature(["normal effect", "scaled effect", "frailty", "heavy effect"][: 4 if plate == "G" else 3])
        if kind == "normal effect":
            law, term = f"Normal(0, {self.param('tau', 'positive', sd)})", at
        elif kind == "scaled effect":
            law, term = "Normal(0, 1)", f"{self.param('lam', 'real', sd)} * {at}"
        elif kind == "frailty":
            law, term = "Gamma({0}, {0})".format(self.param("nu", "positive", 3)), f"log({at})"
        else:
            law, term = f"StudentT(8, 0, {self.param('tau', 'positive', sd / 2)})", at
        self.add("u", law, latent=True, plate=plate)
        self.effects.append(term)

    # Responses

    def by_class(self, stem, domain, value, step, classes, **options):
        """A parameter that rises by `step` from each class to the next, as text at this row's class."""
        if not classes:
            return self.param(stem, domain, value, **options)
        texts, dims = zip(*classes, strict=True)
        ranks = np.indices([self.recipe.sizes[dim] for dim in dims])
        rank = sum(part * 0.6**axis for axis, part in enumerate(ranks))
        value = value + step * (rank - (rank.mean() if domain == "real" else 0))
        return f"{self.param(stem, domain, value, *dims, **options)}[{', '.join(texts)}]"

    def predictor(self, origin, scale, step, classes, effects):
        terms = [term if scale == 1 else f"{scale} * {term}" for term in effects]
        if self.chance(0.6, "covariate"):
            varies = classes[:1] if self.chance(0.3) else []
            b, slopes = self.slope("b", 0.4 * scale, *(dim for _, dim in varies))
            origin = origin - slopes.mean() * self.centre
            terms.insert(0, f"{b}[{varies[0][0]}] * x[i]" if varies else f"{b} * x[i]")
        if self.chance(0.06, "redundant"):
            terms.append(self.param("extra", "real", 0, unit=scale))
        return " + ".join([self.by_class("a", "real", origin, step * scale, classes, unit=scale), *terms])

    def scalar_response(self, name, classes, effects, families=FAMILIES):
        family = self.feature(families)
        law, others = FAMILIES[family]
        origin, scale, step, fill = 0.0, 1, 1.5, {}
        if family in REAL:
            (origin, scale), step = self.one_of([(0, 1), (0, 1), (1e4, 1), (0, 1e-4), (3e6, 1e5)]), 2.5
            key, power = ("variance", 2) if "{variance}" in law else ("sd", 1)
            varies = classes[:1] if self.chance(0.3) else []
            fill[key] = self.by_class(key, "positive", (0.6 * scale) ** power, (0.2 * scale) ** power, varies)
        elif family in POSITIVE:
            origin, step = self.one_of([0, 0, -8, 12]), 2.5
        elif family in COUNTS:
            origin = self.one_of([1.5, 1.5, 5] if not effects else [1.0])
        else:
            step = 1.2
        fill |= {key: self.param(key, "positive", value) for key, value in others.items()}
        law = law.format(eta=self.predictor(origin, scale, step, classes, effects), **fill)
        censored = ""
        if self.recipe.gaussian:
            pass
        elif family in REAL | POSITIVE and self.chance(0.25, "censoring"):
            censored = self.one_of(["right", "right", "left"])
        elif family in POSITIVE | COUNTS and not effects and self.chance(0.2, "point mass"):
            flag = f"{name}_none"
            self.add(flag, f"Bernoulli({self.param('p', 'probability', 0.3)})", latent=True, states=2)
            mass = f"Poisson({self.param('r', 'positive', 2)})" if family in POSITIVE and origin == 0 else "Delta(0)"
            law = f"{mass} if {flag}[i] else {law}"
        self.add(name, law, censored=censored, gaps=self.gaps())

    def ordinal_response(self, name, classes, effects):
        """The cuts stand in for an intercept, which is therefore held."""
        self.recipe.sizes["Cut"], before = 4, set(self.recipe.params)
        eta = self.predictor(0.0, 1, 2.5, classes, effects)
        intercept = self.recipe.params[[key for key in self.recipe.params if key not in before][-1]]
        intercept.fixed = (0,) * intercept.value.ndim
        cuts = self.param("cuts", "ordered", [-1.6, -0.5, 0.4, 1.5], "Cut")
        self.recipe.derived["below"] = f"logistic({cuts})"
        self.add(name, f"{self.feature(['OrderedLogistic', 'OrderedProbit'])}({eta}, {cuts})", gaps=self.gaps())

    def direct_response(self, name, classes):
        """A response whose parameters are passed as they stand, so that its updates have closed forms."""
        kind, sizes = self.feature(["items", "categories", "vector", "rate"]), self.recipe.sizes
        texts, dims = [text for text, _ in classes[:1]], [dim for _, dim in classes[:1]]
        shape, gaps = [sizes[dim] for dim in dims], self.gaps()

        def at(param, *more):
            return f"{param}[{', '.join([*texts, *more])}]" if texts or more else param

        if kind == "items":
            sizes["J"] = 5
            p = self.param("p", "probability", self.rng.choice([0.2, 0.8], [*shape, 5]), *dims, "J")
            self.add(name, f"Bernoulli({at(p, 'j')})", axis="j in J", gaps=gaps)
        elif kind == "categories":
            sizes["L"] = 3
            self.add(name, f"Categorical({at(self.simplex('q', *dims, 'L'))})", gaps=gaps)
        elif kind == "vector":
            sizes["D"], scale = 2, self.one_of([1, 1e-3, 1e3])
            mean = self.param("m", "real", 3 * scale * self.rng.normal(size=[*shape, 2]), *dims, "D", unit=scale)
            covariance = self.param("S", "covariance", scale**2 * np.array([[1, 0.5], [0.5, 2]]), "D", "D")
            self.add(name, f"MultivariateNormal({at(mean)}, {covariance})", axis="D", gaps=gaps)
        else:
            rate = self.by_class("rate", "positive", 1.0, 6.0, classes[:1])
            self.add(name, self.one_of([f"Poisson({rate})", f"Exponential({rate})", f"Gamma(3, {rate})"]), gaps=gaps)

    def gaps(self):
        return 0.1 if self.chance(0.25, "gaps") else 0.0

    def intervals(self):
        """Record the first response less exactly, or lose a part of its range; and rule out a class in some rows."""
        variables = {variable.name: variable for variable in self.recipe.variables}
        y, features = variables.get("y"), self.recipe.features
        if self.recipe.gaussian or y is None or " if " in y.law or y.axis or y.law.startswith(UNCUT):
            return
        if any("y[" in variable.law for variable in variables.values()):
            return
        is_count = y.law.startswith((*COUNTS, "Binomial"))
        kind = self.feature(
            ["censored between", "censored both", "truncation", "censored right" if is_count else "event"]
        )
        y.censored = y.censored if kind == "truncation" else kind.split()[-1]
        y.gaps = 0.0 if y.censored == "between" else y.gaps
        y.truncated = kind == "truncation" or self.chance(0.25, "truncation")
        if "mixture" in features and "z" in variables:
            variables["z"].known = self.chance(0.5, "known")

    def priors_and_fixes(self):
        free = [param for param in self.recipe.params.values() if param.fixed is None and param.domain != "covariance"]
        if free and self.chance(0.3, "prior"):
            param = self.one_of(free)
            mean = param.value.mean()
            param.prior = {
                "real": f"Normal({mean:.7g}, {2 * param.unit + np.ptp(param.value):.3g})",
                "positive": f"Gamma(3, {2 / (abs(mean) or 1):.3g})",
                "probability": "Beta(2, 3)",
                "simplex": "Dirichlet(2)",
            }.get(param.domain, "")
        free = [param for param in free if not param.prior and param.domain in ("real", "positive")]
        if len(free) > 1 and self.chance(0.25, "fix"):
            param = self.one_of(free)
            param.fixed = (0,) * param.value.ndim

    # Whole models

    def summed(self):
        """Discrete latents, and at most one continuous latent, under responses of any family."""
        group = self.feature(["no groups"] * 6 + ["group class"] * 2 + ["group effect"] * 2 + ["row effect"])
        # Quadrature within classes is slow, so it is drawn less often.
        row = self.feature(["no class"] * (6 if "effect" in group else 1) + ["mixture", "mixture", "chain"])
        self.table(grouped=row == "chain" or group.startswith("group"))
        if group == "group class":
            self.group_class()
        elif group.endswith("effect"):
            self.effect("G" if group == "group effect" else "N")
        if row != "no class":
            self.mixture() if row == "mixture" else self.chain()
        is_ordinal = self.rng.spawn(1)[0].random() < 0.12
        (self.ordinal_response if is_ordinal else self.scalar_response)("y", self.classes, self.effects)
        if group == "row effect" or self.chance(0.15):
            self.scalar_response("v", self.classes[-1:], self.effects)
        elif self.chance(0.4):
            self.direct_response("v", self.classes[::-1])

    def gaussian(self):
        """Jointly normal models: random slopes, nested groups, state spaces and factors."""
        recipe, kind = self.recipe, self.feature(["random slopes", "nested", "state space", "factors"])
        recipe.gaussian = True
        self.table(grouped=kind != "factors", rows=50)
        if kind == "factors":
            recipe.sizes["J"], scale = 4, self.one_of([1, 1e-3, 1e3])
            mean = self.param("m", "real", 10 * scale, "J", unit=scale)
            loading = self.param("W", "real", scale * self.rng.uniform(0.8, 1.5, 4), "J", unit=scale)
            sd = self.param("psi", "positive", 0.7 * scale, "J")
            self.add("f", "Normal(0, 1)", latent=True)
            return self.add("y", f"Normal({mean}[j] + {loading}[j] * f[i], {sd}[j])", axis="j in J", gaps=self.gaps())
        tau = self.param("tau", "positive", self.one_of([0.7, 1.5, 30]))
        if kind == "random slopes":
            recipe.inputs["t"] = self.rng.normal(size=recipe.sizes["N"])
            self.add("u", f"Normal(0, {tau})", latent=True, plate="G")
            self.add("e", f"Normal(0, {self.param('tau', 'positive', 0.7)})", latent=True, plate="G")
            effects = ["u[g[i]]", "e[g[i]] * t[i]"]
        elif kind == "nested":
            inner = np.unique(2 * recipe.unit + (np.arange(recipe.sizes["N"]) // 3) % 2, return_inverse=True)[1]
            recipe.factors["h"], recipe.sizes["H"] = inner, int(inner.max()) + 1
            recipe.within["g"] = "H"
            self.add("u", f"Normal(0, {tau})", latent=True, plate="G")
            self.add("e", f"Normal(0, {self.param('tau', 'positive', 1)})", latent=True, plate="H")
            effects = ["u[g[h[i]]]", "e[h[i]]"]
        else:
            phi = self.param("phi", "real", 0.7)
            self.add("u", f"Normal(0, 2) if first(i) else Normal({phi} * u[i-1], {tau})", latent=True)
            effects = ["u[i]"]
        for name in ["y", "v"][: 1 + self.chance(0.3)]:
            self.scalar_response(name, [], effects, ["Normal", "variance"])
        return None

    def coupled(self):
        """Normal effects that make the table one unit: crossed groups, a league, and latents that all rows share."""
        recipe, rng = self.recipe, self.rng
        recipe.gaussian = recipe.whole = True
        self.table(grouped=True)
        recipe.weights, rows, kind = None, recipe.sizes["N"], self.feature(["crossed", "league", "shared"])
        recipe.features.discard("weights")
        recipe.inputs["t"] = rng.normal(size=rows)
        self.add(
            "u", f"Normal(0, {self.param('tau', 'positive', self.one_of([0.3, 1.5, 30]))})", latent=True, plate="G"
        )
        effects = ["u[g[i]]"]
        if kind == "league":
            recipe.factors["away"], recipe.rivals["away"] = rng.integers(recipe.sizes["G"], size=rows), "G"
            effects = ["(u[g[i]] - u[away[i]])"]
        elif kind == "crossed":
            recipe.factors["h"], recipe.sizes["H"] = rng.permutation(rows) % 7, 7
            self.add("e", f"Normal(0, {self.param('tau', 'positive', 1)})", latent=True, plate="H")
            effects.append(self.one_of(["e[h[i]]", "e[h[i]] * t[i]"]))
        if kind == "shared" or self.chance(0.4):
            recipe.sizes["P"] = 2
            law = "Flat()" if self.chance(0.6, "flat") else f"Normal(0, {self.param('tau', 'positive', 1)})"
            self.add("c", law, latent=True, plate="P")
            effects.append("(c[0] * t[i] + c[1] * t[i]^2)")
        for name in ["y", "v"][: 1 + self.chance(0.3)]:
            self.scalar_response(name, [], effects, ["Normal", "variance"])


def random_recipe(seed):
    composer = Composer(seed)
    is_coupled = np.random.default_rng([seed, 1]).random() < 0.1
    has_lists = np.random.default_rng([seed, 7]).random() < 0.08
    if has_lists:
        lists.compose(composer)
    elif np.random.default_rng([seed, 15]).random() < 0.08:
        mean_field.compose(composer)
        composer.priors_and_fixes()
        return composer.recipe
    elif np.random.default_rng([seed, 14]).random() < 0.08:
        normal_latents.compose(composer)
    elif np.random.default_rng([seed, 8]).random() < 0.08:
        logged_sums.compose(composer)
    elif np.random.default_rng([seed, 13]).random() < 0.1:
        discrete.compose(composer)
        composer.priors_and_fixes()
        return composer.recipe
    else:
        composer.coupled() if is_coupled else composer.one_of([composer.summed] * 6 + [composer.gaussian])()
    composer.priors_and_fixes()
    if "first(i)" in composer.recipe.source:
        composer.chance(0.4, "along")
    if composer.chance(0.25) and not has_lists:
        composer.intervals()
    return composer.recipe
