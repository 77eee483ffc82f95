"""Models with a count latent, gaps in parents, a computed index or longer lags, under any classes."""

import numpy as np

_TERMS = 90  # that the oracle sums, of a count whose mean is below 10


def compose(composer):
    kind = composer.feature(KINDS)
    above = composer.feature(["no class", "no class", "mixture", "chain", "group class"])
    composer.table(grouped=above in ("chain", "group class") or kind == "longer lags" or composer.chance(0.3))
    if above != "no class":
        getattr(composer, above.replace(" ", "_"))()
        composer.scalar_response("v", composer.classes, [], ["Normal", "Poisson"])
    KINDS[kind](composer)


def count_latent(composer):
    on_groups = "G" in composer.recipe.sizes and not composer.classes
    mean = composer.by_class("mean", "positive", 2.5, 3.0, composer.classes)
    law = composer.one_of([f"Poisson({mean})", f"NegativeBinomial({mean}, 8)"])
    composer.add("n", law, latent=True, plate="G" if on_groups else "N", states=_TERMS)
    count, composer.recipe.sizes["J"] = "n[g[i]]" if on_groups else "n[i]", 5
    if composer.chance(0.5):
        law = f"Binomial({count}, {composer.param('seen', 'probability', 0.6)})"
    else:
        law = f"Poisson(0.5 + {composer.param('each', 'positive', 4)} * {count})"
    composer.add("found", law, axis="j in J", gaps=composer.gaps())


def gaps_in_parents(composer):
    """An observation that has `states` is summed over where it is missing."""
    composer.recipe.sizes |= {"Cause": 3, "Flag": 2}
    at = "".join(f"[{text}]" for text, _ in composer.classes)
    shares = composer.simplex("shares", *(dim for _, dim in composer.classes), "Cause")
    composer.add("cause", f"Categorical({shares}{at})", states=3, gaps=0.25)
    chances = composer.param("chances", "probability", [0.25, 0.5, 0.7], "Cause")
    composer.add("flag", f"Bernoulli({chances}[cause[i]])", states=2, gaps=0.25)
    parents = [("flag[i]", "Flag"), ("cause[i]", "Cause")][: 1 + composer.chance(0.5)]
    composer.scalar_response("y", parents, [], ["Normal", "Poisson", "Gamma", "Binomial"])


def computed_index(composer):
    composer.recipe.sizes |= {"J": 5, "Shift": 3, "Place": 5 if (guarded := composer.chance(0.5)) else 7}
    composer.add("shift", f"Categorical({composer.simplex('shifts', 'Shift')})", latent=True, states=3)
    profile = composer.param("profile", "real", 4 * np.sin(2.0 * np.arange(5 if guarded else 7) + 1), "Place")
    level = composer.by_class("level", "real", 0.0, 2.0, composer.classes) if guarded else ""
    mean = f"{profile}[j - shift[i]] if j >= shift[i] else {level}" if guarded else f"{profile}[j + shift[i]]"
    law = f"Normal({mean}, {composer.param('sd', 'positive', 1)})"
    composer.add("trace", law, axis="j in J", gaps=composer.gaps())


def longer_lags(composer):
    lag, level = composer.one_of([2, 2, 3]), composer.by_class("level", "real", 0.0, 3.0, composer.classes)
    near, far = composer.param("near", "real", 0.4), composer.param("far", "real", -0.3)
    past = f"(0 if first(i) else {near} * y[i-1]) + (0 if first(i, {lag}) else {far} * y[i-{lag}])"
    composer.add("y", f"Normal({level} + {past}, {composer.param('sd', 'positive', 0.7)})")


KINDS = {
    "count latent": count_latent,
    "gaps in parents": gaps_in_parents,
    "computed index": computed_index,
    "longer lags": longer_lags,
}
