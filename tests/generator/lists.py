"""Models with lists in a cell. A recipe holds each list padded with NaN, and `ragged` gives what symem reads."""

import numpy as np

LONGEST, ITEMS = 4, 5

# Each law, from a positive {r} and a real {b} for each item, a slope {c} that may differ by class, and an {effect}.
LAWS = {
    "summed rates": "Poisson({effect}sum({r}[items[i, l]] * price[i, l] for l in Hit))",
    "averaged effects": "Normal({c} + sum({b}[items[i, l]] for l in Hit) / Hit, 0.5)",
    "choice set": "Categorical(softmax({c} * price[i]))",
}


def ragged(padded):
    return np.fromiter((row[~np.isnan(row)] for row in padded), object, len(padded))


def among(states, count, rng):
    """For each state, a list that holds it and some others at random, with repeats."""
    lists = np.where(rng.random((len(states), count)) < 0.4, rng.integers(count, size=(len(states), count)), np.nan)
    lists[np.arange(len(states)), rng.integers(count, size=len(states))] = states
    return np.take_along_axis(lists, np.argsort(np.isnan(lists), axis=1, kind="stable"), axis=1)


def compose(composer):
    """Any discrete latents, or a frailty, above one response that reads lists. A row's class may be in a list too."""
    rng, recipe, kind = composer.rng, composer.recipe, composer.feature(LAWS)
    law = LAWS[kind]
    above = composer.feature(
        ["no class", "mixture", "mixture", "chain", "group class", *["frailty"] * ("effect" in law)]
    )
    composer.table(grouped=above in ("chain", "group class", "frailty"))
    rows, recipe.sizes["Item"] = recipe.sizes["N"], ITEMS
    is_listed = np.arange(LONGEST) < rng.integers(1, LONGEST + 1, (rows, 1))
    recipe.inputs["items"] = np.where(is_listed, rng.integers(ITEMS, size=(rows, LONGEST)), np.nan)
    recipe.inputs["price"] = np.where(is_listed, rng.uniform(0.2, 3, (rows, LONGEST)), np.nan)
    recipe.lists |= {"items": ("Hit", "Item"), "price": ("Hit", "positive")}
    if above == "frailty":
        composer.add("u", "Gamma({0}, {0})".format(composer.param("nu", "positive", 3)), latent=True, plate="G")
    elif above != "no class":
        getattr(composer, above.replace(" ", "_"))()
    if above in ("mixture", "chain") and composer.chance(0.7, "partial labels"):
        recipe.lists["z_among"] = ("Label", "K")
    fill = {"effect": "u[g[i]] * " * (above == "frailty")}
    if "{r}" in law:
        fill["r"] = composer.param("r", "positive", rng.uniform(0.5, 3, ITEMS), "Item")
    else:
        fill["c"] = composer.by_class("slope", "real", 0.3, 2.0, composer.classes)
    if "{b}" in law:
        fill["b"] = composer.param("b", "real", np.arange(ITEMS) / 2, "Item", fixed=(0,))
    composer.add("y", law.format(**fill), gaps=composer.gaps())
    if composer.classes:  # one response alone seldom tells the classes apart
        composer.direct_response("v", composer.classes)
