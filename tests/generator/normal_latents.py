"""Models with jointly normal latents: chains with `Delta` states, and other responses, which get the normal bound."""

# Their log-densities are concave in the predictor, so the bound has one maximum in q.
CONCAVE = ["Poisson", "NegativeBinomial", "Binomial", "probit", "Exponential", "Gamma", "Weibull", "LogNormal"]


def compose(composer):
    composer.table(grouped=True)
    recipe = composer.recipe
    recipe.weights = None
    recipe.features.discard("weights")
    recipe.inputs["t"] = composer.rng.normal(size=recipe.sizes["N"])
    kind = composer.feature(KINDS)
    effect = f"({KINDS[kind](composer)})"
    if "Delta" not in recipe.source or composer.chance(0.3):
        recipe.effect = effect
        recipe.features.add("normal bound")
        return composer.scalar_response("y", [], [effect], CONCAVE)
    recipe.gaussian = True
    if composer.chance(0.5, "observed Delta"):
        mean, theta = composer.param("a", "real", composer.one_of([0, 1e3])), composer.param("theta", "real", 2)
        return composer.add("y", f"Delta({mean} + {effect} + {theta} * e[i])", gaps=composer.gaps())
    return composer.scalar_response("y", [], [effect], ["Normal", "variance"])


def _normal(composer, name, plate, sd):
    composer.add(name, f"Normal(0, {composer.param('tau', 'positive', sd)})", latent=True, plate=plate)


def crossed(composer):
    recipe = composer.recipe
    recipe.whole, recipe.sizes["H"] = True, 7
    recipe.factors["h"] = composer.rng.permutation(recipe.sizes["N"]) % 7
    _normal(composer, "u", "G", composer.one_of([0.3, 1]))
    _normal(composer, "e", "H", 0.6)
    return composer.one_of(["u[g[i]] + e[h[i]]", "u[g[i]] + e[h[i]] * t[i]"])


def league(composer):
    recipe = composer.recipe
    recipe.whole, recipe.rivals["away"] = True, "G"
    recipe.factors["away"] = composer.rng.integers(recipe.sizes["G"], size=recipe.sizes["N"])
    _normal(composer, "u", "G", 0.6)
    return "u[g[i]] - u[away[i]]"


def three_effects(composer):
    for name in "uef":
        _normal(composer, name, "G", 0.6)
    return "u[g[i]] + e[g[i]] * t[i] + f[g[i]] * cos(3 * t[i])"


def _trend(composer, step):
    tau = composer.param("tau", "positive", 0.3)
    composer.add("e", f"Normal(0, 0.3) if first(i) else Normal({step} * e[i-1], {tau})", latent=True)


def smooth_trend(composer):
    _trend(composer, 0.5)
    composer.add("u", "Normal(0, 1) if first(i) else Delta(u[i-1] + e[i-1])", latent=True)
    return "u[i]"


def damped_trend(composer):
    _trend(composer, composer.param("phi", "real", 0.4))
    damping = composer.param("damping", "real", 0.6)
    composer.add("u", f"Normal(0, 1) if first(i) else Delta({damping} * u[i-1] + e[i])", latent=True)
    return "u[i]"


KINDS = {
    "crossed": crossed,
    "league": league,
    "three effects": three_effects,
    "smooth trend": smooth_trend,
    "damped trend": damped_trend,
}
