import numpy as np
import pytest

from symem.model import check_model
from symem.runtime.data.binding import bind_arrays
from symem.runtime.search.seeds import Seeder

HEAD = "dim N\ndim K = 2\nparam w[K] : simplex\nparam mu[K] : real\n"
MIXTURE = HEAD + "latent z[i in N] ~ Categorical(w)\nobserved x[i in N] ~ Normal(mu[z[i]], 1)"
TRUTH = np.tile([0, 1, 1], 20)
X = np.random.default_rng(0).normal(20.0 * TRUTH, 1.0)


def seeds(text, arrays, turns=range(8), **options):
    data = bind_arrays(check_model(text).schema, arrays, **options)
    return Seeder(data, np.random.default_rng(0)).draw(np.array(turns))


def same_split(seed, truth):
    return len(set(zip(seed.argmax(axis=0).ravel(), truth.ravel(), strict=True))) == 2


def test_seeds_are_probabilities_that_ignore_units():
    usual = seeds(MIXTURE, {"x": X})["z"]
    np.testing.assert_allclose(usual.sum(axis=1), 1)
    assert usual.min() > 0 and same_split(usual[0], TRUTH)
    np.testing.assert_array_equal(seeds(MIXTURE, {"x": 1e-9 * X + 1e-3})["z"], usual)


def test_clusters_go_to_states_in_either_order():
    assert set(seeds(MIXTURE, {"x": X}, turns=[0] * 12)["z"][:, :, 0].argmax(axis=1)) == {0, 1}


def test_large_data_with_gaps_are_split_from_a_sample():
    truth = np.tile(TRUTH, 500)
    x = np.where(np.arange(len(truth)) % 100 == 0, np.nan, np.tile(X, 500))
    assert same_split(seeds(MIXTURE, {"x": x}, turns=[0])["z"][0][:, ~np.isnan(x)], truth[~np.isnan(x)])


def test_labels_decide_the_states():
    labels = np.array([["b", "a"][state] if row < 3 else None for row, state in enumerate(TRUTH)], dtype=object)
    seed = seeds(MIXTURE, {"x": X, "z": labels}, turns=[0], labelled=["z"])["z"][0]
    np.testing.assert_array_equal(seed.argmax(axis=0), 1 - TRUTH)
    np.testing.assert_array_equal(seed[:, :3].max(axis=0), 1)


def test_groups_are_split_by_their_means():
    text = (
        HEAD + "dim G\ninput g[N] : G\nlatent z[j in G] ~ Categorical(w)\nobserved x[i in N] ~ Normal(mu[z[g[i]]], 1)"
    )
    assert same_split(seeds(text, {"x": X, "g": np.arange(60) % 6})["z"][0], TRUTH[:6])


def test_a_latent_for_each_cell_has_the_same_states_in_every_column():
    text = (
        HEAD + "dim J\nlatent z[i in N, j in J] ~ Categorical(w)\nobserved x[i in N, j in J] ~ Normal(mu[z[i, j]], 1)"
    )
    assert same_split(seeds(text, {"x": X.reshape(15, 4)})["z"][0], TRUTH.reshape(15, 4).T)


def test_two_latents_get_different_partitions():
    both = seeds(MIXTURE + "\nlatent v[i in N] ~ Categorical(w)", {"x": np.random.default_rng(1).normal(size=200)})
    assert sum(same_split(z, v.argmax(axis=0)) for z, v in zip(both["z"], both["v"], strict=True)) <= 1


@pytest.mark.parametrize(("family", "low", "high"), [("Normal(0, 1)", -np.inf, np.inf), ("Beta(2, 2)", 0, 1)])
def test_continuous_seeds_follow_the_data_inside_their_domain(family, low, high):
    text = f"dim N\nparam b : real\nlatent u[i in N] ~ {family}\nobserved x[i in N] ~ Normal(b * u[i], 1)"
    values = seeds(text, {"x": X})["u"]
    assert ((low < values) & (values < high) & (values != 0)).all()
    assert 0.8 < np.corrcoef(values[0], X)[0, 1] < 0.99
