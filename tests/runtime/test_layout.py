from types import SimpleNamespace

import numpy as np
import pytest

from symem.runtime.errors import ModelError, OptionError
from symem.runtime.parameters.layout import Layout
from symem.runtime.schema import Fix, Schema, Variable

VARIABLES = [
    Variable("A", "param", ("K", "K"), "simplex"),
    Variable("mu", "param", ("K", "D"), "real"),
    Variable("sigma", "param", (), "positive"),
    Variable("p", "param", ("K",), "probability"),
    Variable("S", "param", ("D", "D"), "covariance"),
    Variable("x", "observed", ("N", "D"), "real"),
]


def layout_with(*fixes, declared=()):
    schema = Schema("m", "N", {}, {variable.name: variable for variable in VARIABLES}, fixes=declared)
    sizes, levels = {"N": 5, "K": 3, "D": 2}, {"K": ["a", "b", "c"], "D": ["height", "mass"]}
    arrays = {"two": np.array(2.0)}
    return Layout(SimpleNamespace(schema=schema, sizes=sizes, levels=levels, arrays=arrays), fixes)


def test_entries_are_named_by_level_and_column():
    assert layout_with().entry_name("mu", (2, 1)) == "mu[c, mass]"
    assert layout_with().entry_name("sigma", ()) == "sigma"


def test_the_free_scale_keeps_boundaries_and_fixed_entries():
    layout = layout_with(Fix("A", ("b", 0), 0.25), Fix("S", (0, 1), 0.5), Fix("sigma", (), "two"))
    values = {"A": [[1, 0, 0], [0.25, 0.75, 0], [0.2, 0.3, 0.5]], "mu": [1, -2], "sigma": 9, "p": [0, 1, 0.3]}
    theta = layout.check_init(values | {"S": [[2, 0], [0, 3]]})
    again = layout.from_free(layout.to_free(theta))
    np.testing.assert_allclose(layout.flatten(again), layout.flatten(theta), rtol=1e-14, atol=0)
    np.testing.assert_allclose(again["S"][0], [[2, 0.5], [0.5, 3]])
    assert again["sigma"][0] == 2 and list(again["p"][0, :2]) == [0, 1]


def test_free_entries_of_a_simplex_share_what_is_left():
    layout = layout_with(Fix("A", (None, 0), 0.4))
    held = layout.hold({"A": np.array([[[0.6, 0.1, 0.3], [1, 0, 0], [0, 1, 0]]])})
    np.testing.assert_allclose(held["A"][0], [[0.4, 0.15, 0.45], [0.4, 0.3, 0.3], [0.4, 0.6, 0]])


def test_a_default_covariance_makes_room_for_its_fixed_entries():
    matrix = layout_with(Fix("S", (0, 1), 7.0), Fix("S", (0, 0), 0.1)).default(1)["S"][0]
    assert matrix[1, 0] == 7 and np.linalg.eigvalsh(matrix).min() > 0


def test_a_simplex_is_renormalised_only_within_rounding():
    np.testing.assert_allclose(layout_with().check_init({"A": [0.33, 0.33, 0.33]})["A"], 1 / 3)
    for row in ([0.3, 0.3, 0.3], [0.3301, 0.3301, 0.3301]):
        with pytest.raises(OptionError, match=r"A\[a\] is a simplex"):
            layout_with().check_init({"A": row})


def test_an_option_overrides_the_model_but_the_model_must_agree_with_itself():
    assert layout_with(Fix("sigma", (), 3), declared=(Fix("sigma", (), 1, 4),)).fixed_values["sigma"] == 3
    with pytest.raises(ModelError, match="line 5.*two different"):
        layout_with(declared=(Fix("sigma", (), 1, 4), Fix("sigma", (), 2, 5)))


@pytest.mark.parametrize(
    ("init", "words"),
    [
        ({"sigm": 1}, "did you mean 'sigma'"),
        ({"sigma": -1}, "sigma is -1, but must be positive"),
        ({"sigma": [1, 2]}, "sigma needs one number"),
        ({"mu": [1, 2, 3]}, "K = 3 by D = 2, but is given 3"),
        ({"mu": [[1, 2], [3]]}, "mu needs a number"),
        ({"mu": None}, "finite"),
        ({"p": [0, 1.5, 0]}, r"p\[b\] is 1.5"),
        ({"S": [[1, 2], [2, 1]]}, "S is a covariance, but is not positive definite"),
        ({"S": [[1, 0.2], [0, 1]]}, "not symmetric"),
    ],
)
def test_bad_starts_name_the_parameter(init, words):
    with pytest.raises(OptionError, match=words):
        layout_with().check_init(init)


@pytest.mark.parametrize(
    ("fixes", "words"),
    [
        ([Fix("A", (0, 0), 0.7), Fix("A", (0, 1), 0.7)], r"A\[a\].*sum to 1.4"),
        ([Fix("A", (1,), 0.2)], r"A\[b\].*sum to 0.6"),
        ([Fix("A", (3,), 0.2)], "no position 3"),
        ([Fix("p", ("d",), 0.2)], "no level 'd'"),
        ([Fix("sigma", (), 0)], "must be positive"),
        ([Fix("S", (), 1)], "positive definite"),
    ],
)
def test_bad_fixes_name_the_parameter(fixes, words):
    with pytest.raises(OptionError, match=words):
        layout_with(*fixes)
