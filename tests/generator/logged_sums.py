"""Models whose likelihood has a sum of parameters inside a logarithm, so that their M-step rests on a bound."""

# Each law, from a positive {a} that may differ by class, a positive {b}, and probabilities {p} and {q}.
LAWS = {
    "additive rate": "Poisson({effect}({a} + {b} * t[i]^2))",
    "additive hazard": "Exponential({effect}({a} + {b} * exp(t[i])))",
    "additive mean": "NegativeBinomial({a} + {b} * t[i]^2 + 0.5, 4)",
    "contest": "Binomial(8, {a} / ({a} + {b} * t[i]^2 + exp(t[i])))",
    "ties": "Categorical([{a}, t[i]^2, {b} * sqrt({a} * t[i]^2)] / ({a} + t[i]^2 + {b} * sqrt({a} * t[i]^2)))",
    "two sources": "Binomial(8, {p} * logistic(2 * t[i]) + (1 - {p}) * {q})",
}


def compose(composer):
    """Any discrete latents, or a frailty, above one such response."""
    kind = composer.feature(LAWS)
    law, by_class = LAWS[kind], kind != "ties"
    above = composer.feature(
        ["no class", *["mixture", "chain", "group class"] * by_class, *["frailty"] * ("effect" in law)]
    )
    composer.table(grouped=above in ("chain", "group class", "frailty"))
    composer.recipe.inputs["t"] = composer.rng.normal(size=composer.recipe.sizes["N"])
    if above == "frailty":
        composer.add("u", "Gamma({0}, {0})".format(composer.param("nu", "positive", 3)), latent=True, plate="G")
    elif above != "no class":
        getattr(composer, above.replace(" ", "_"))()
    fill = {"effect": "u[g[i]] * " * (above == "frailty")}
    if "{a}" in law:
        fill["a"] = composer.by_class("a", "positive", 1.0, 8.0, composer.classes)
        fill["b"] = composer.param("b", "positive", 1.5)
    else:
        fill["p"] = composer.param("p", "probability", 0.4)
        fill["q"] = composer.by_class("q", "probability", 0.1, 0.4, composer.classes)
    censored = "right" * (kind == "additive hazard" and composer.chance(0.5, "censoring"))
    composer.add("y", law.format(**fill), censored=censored, gaps=composer.gaps())
    if composer.classes:  # one response alone seldom tells the classes apart
        composer.direct_response("v", composer.classes)
