"""The first generated models that are quick to fit. `make generated` tries a thousand of every kind."""

from itertools import count, islice

import pytest

from tests.generator.models import random_recipe
from tests.generator.trial import Trial


def is_quick(seed):
    """Quadrature is slow within classes, and under the tails of a count."""
    recipe = random_recipe(seed)
    if recipe.effect:  # the oracle's own bound is slow
        return False
    latents = [variable for variable in recipe.variables if variable.latent]
    has_nodes = not (recipe.gaussian or "mean field" in recipe.features or all(latent.states for latent in latents))
    return not has_nodes or (len(latents) == 1 and not any(v.censored or v.truncated for v in recipe.variables))


GUMBELS_FAR_FROM_0, LARGE_SLOPE_BESIDE_A_LOADING = 358, 873


@pytest.mark.parametrize(
    "seed", [*islice(filter(is_quick, count()), 24), GUMBELS_FAR_FROM_0, LARGE_SLOPE_BESIDE_A_LOADING]
)
def test_a_generated_model_agrees_with_brute_force(seed):
    Trial(seed).run()


def test_no_start_wins_by_the_rounding_far_out_on_a_ridge():
    trial = Trial(1235)  # a + extra, in a Gumbel whose first Newton steps are wild
    trial.check_loglik()
    assert trial.fit.n_params == 6 and abs(trial.fit.params["a"]) < 1e12


def test_a_normal_bound_settles_on_a_predictor_far_from_0():
    trial = Trial(1209)  # times of about 1e5, with a smooth trend in their log
    assert not trial.fit.warnings and trial.fit.loglik == pytest.approx(trial.fitted(init=trial.recipe.truth).loglik)
