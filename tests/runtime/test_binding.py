"""Cells, dims, levels and weights, for models whose units are rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from symem.runtime.data.binding import bind_arrays
from symem.runtime.errors import DataError, OptionError
from symem.runtime.schema import Dim, Schema, SizeRule, Variable

NAN = np.nan
K = Dim("K", size=2)
MU = Variable("mu", "param", ("K",), "real")
Z = Variable("z", "latent", ("N",), "level", of="K")
FACTOR = Variable("f", "input", ("N",), "level", of="L")


def observed(domain="real", dims=("N",), **fields):
    return Variable("x", "observed", dims, domain, **fields)


def schema(*parts, **fields):
    variables = {part.name: part for part in parts if isinstance(part, Variable)}
    dims = {dim: Dim(dim) for v in variables.values() for dim in ("N", *v.dims, v.of) if dim}
    return Schema("m", "N", dims | {part.name: part for part in parts if isinstance(part, Dim)}, variables, **fields)


def test_the_rows_are_moved_last_and_the_columns_name_their_axis():
    x = np.arange(6).reshape(3, 2)
    data = bind_arrays(schema(observed(dims=("N", "D"))), {"x": x}, columns={"x": ["b", "a"]})
    assert_array_equal(data.arrays["x"], x.T)
    assert data.arrays["x"].dtype == np.float64 and data.arrays["x"].flags.c_contiguous
    assert (data.sizes, data.levels, data.seen, data.n_units) == ({"N": 3, "D": 2}, {"D": ["b", "a"]}, {}, 3)
    assert data.take(1, 3).describe_cell("x", (1, 1)) == "column 'a', row 3: 5"


def test_a_third_axis():
    x = np.arange(24.0).reshape(4, 3, 2)
    data = bind_arrays(schema(observed(dims=("N", "J", "D"))), {"x": x}, weights=[1, 0, 1, 1])
    assert_array_equal(data.arrays["x"], x[[0, 2, 3]].transpose(1, 2, 0))


def test_an_input_that_is_not_by_row_keeps_its_axes():
    model = schema(observed(dims=("N", "J")), Variable("design", "input", ("J", "P"), "real"))
    design = np.arange(6.0).reshape(2, 3)
    assert_array_equal(bind_arrays(model, {"x": np.ones((5, 2)), "design": design}).arrays["design"], design)
    with pytest.raises(DataError, match="'design' has 3 entries along J"):
        bind_arrays(model, {"x": np.ones((5, 2)), "design": design.T})


@pytest.mark.parametrize(
    ("domain", "bad", "shown"),
    [
        ("real", -np.inf, "-inf"),
        ("real", "<0.5", "'<0.5'"),
        ("real", "1_0", "'1_0'"),
        ("real", "None", "'None'"),
        ("real", "true", "'true'"),
        ("positive", 0, "0"),
        ("nonnegative", -1e-9, "-1e-09"),
        ("probability", 1.5, "1.5"),
        ("count", -99, "-99"),
        ("count", 2.5, "2.5"),
        ("count", np.inf, "inf"),
        ("binary", 2, "2"),
        ("binary", 0.5, "0.5"),
        ("binary", "yes", "'yes'"),
    ],
)
def test_a_bad_cell_is_named(domain, bad, shown):
    with pytest.raises(DataError, match=f"column 'b', row 3: {shown} is not"):
        x = [[1, 1], [1, 1], [1, bad], [bad, 1]]
        bind_arrays(schema(observed(domain, ("N", "D"))), {"x": x}, columns={"x": ["a", "b"]})


@pytest.mark.parametrize("x", [[True, False, None], ["TRUE", " false", "NA"], np.ma.array([1, 0, 7], mask=[0, 0, 1])])
def test_true_false_and_gaps(x):
    data = bind_arrays(schema(observed("binary")), {"x": x})
    assert_array_equal(data.arrays["x"], [1, 0, 0])
    assert_array_equal(data.seen["x"], [1, 1, 0])


def test_a_gap_holds_the_weighted_mean_and_the_given_array_is_untouched():
    x = np.array([1.0, NAN, 5.0])
    data = bind_arrays(schema(observed()), {"x": x}, weights=[3, 1, 1])
    assert_allclose(data.arrays["x"], [1, 2, 5])
    assert np.isnan(x[1])


@pytest.mark.parametrize(
    ("variable", "x", "message"),
    [
        (Variable("x", "input", ("N",), "real"), [1, NAN], "row 2 is missing.*an input"),
        (Variable("x", "input", ("N",), "level", of="L"), ["a", ""], "row 2 is missing.*an input"),
        (observed(read=True), [1, NAN], "row 2 is missing.*another statement"),
        (observed(), [NAN, NAN], "no filled cell"),
        (observed("count", ("N", "D"), joint=True), [[1, 2], [NAN, NAN], [3, NAN]], "row 3.*wholly"),
        (observed("simplex", ("N", "D"), joint=True), [[0.5, 0.5], [0.5, 0.6]], "row 2: the shares add up to 1.1"),
        (observed("level", of="L"), [1, "#N/A"], "row 2: '#N/A' looks like a failed"),
        (observed(), [], "no rows"),
        (observed(), [[1, 2], [3, 4]], r"shape \(2, 2\)"),
        (observed(), [[1, 2], [3]], "rectangular"),
        (observed(), [1j, 2], "row 1"),
        (observed(dims=("N", "D")), np.ones((3, 0)), "no columns"),
    ],
)
def test_refusals(variable, x, message):
    with pytest.raises(DataError, match=message):
        bind_arrays(schema(variable), {"x": x})


def test_arrays_must_be_present_and_of_one_length():
    with pytest.raises(DataError, match="no array 'x'.*Did you mean 'X'"):
        bind_arrays(schema(observed()), {"X": [1]})
    with pytest.raises(DataError, match="'x' has 1 rows, but 'f' has 2"):
        bind_arrays(schema(observed(), FACTOR), {"x": [1], "f": [1, 2]})


@pytest.mark.parametrize(
    ("values", "levels", "codes"),
    [
        ([10, 9, 10], ["9", "10"], [1, 0, 1]),
        (["10", "9.5", "-1"], ["-1", "9.5", "10"], [2, 1, 0]),
        (["b", "B", "10", "9", "None"], ["10", "9", "B", "None", "b"], [4, 2, 0, 1, 3]),
        (np.array([1, 1.0, "1", "1.0", " 1 "], dtype=object), ["1"], [0] * 5),
        (["1.10", "1.1", "007", "7"], ["1.1", "1.10", "007", "7"], [1, 0, 2, 3]),
        ([2**60 + 1, 2**60], [str(2**60), str(2**60 + 1)], [1, 0]),
    ],
)
def test_levels_are_the_sorted_distinct_values(values, levels, codes):
    data = bind_arrays(schema(FACTOR), {"f": values})
    assert data.levels["L"] == levels
    assert data.arrays["f"].tolist() == codes and data.arrays["f"].dtype == np.intp


def test_declared_levels_keep_their_order_and_admit_no_others():
    named, numbered = schema(FACTOR, Dim("L", levels=("lo", "mid", "hi"))), schema(FACTOR, Dim("L", size=3))
    assert bind_arrays(named, {"f": ["hi", "lo"]}).arrays["f"].tolist() == [2, 0]
    assert bind_arrays(numbered, {"f": [2.0, 0.0]}).arrays["f"].tolist() == [2, 0]
    with pytest.raises(DataError, match="row 2: 'top' is not a level of L"):
        bind_arrays(named, {"f": ["hi", "top"]})
    for bad in (3, -1, 0.5):
        with pytest.raises(DataError, match="from 0 to 2"):
            bind_arrays(numbered, {"f": [0, bad]})


def test_labels_name_the_first_levels_of_a_latent():
    model, arrays = schema(K, Z, observed()), {"x": [1, 2, 3], "z": ["sick", None, "fit"]}
    assert "z" not in bind_arrays(model, arrays).arrays
    data = bind_arrays(model, arrays, labelled=["z"], settings={"K": 3})
    assert data.levels["K"] == ["fit", "sick", "unlabelled 1"]
    assert (data.arrays["z"].tolist(), data.seen["z"].tolist()) == ([1, 0, 0], [1, 0, 1])
    with pytest.raises(DataError, match="--set K=2"):
        bind_arrays(model, arrays, labelled=["z"], settings={"K": 1})


def test_labels_of_a_bernoulli_latent_are_its_values():
    model = schema(Dim("#2", size=2), Variable("z", "latent", ("N",), "binary", of="#2"), observed())
    data = bind_arrays(model, {"x": [1, 2, 3], "z": ["true", "", "1"]}, labelled=["z"])
    assert data.arrays["z"][data.seen["z"] == 1].tolist() == [1, 1]
    with pytest.raises(DataError, match="row 1: '2'"):
        bind_arrays(model, {"x": [1], "z": [2]}, labelled=["z"])


def test_set_changes_dims_and_consts_and_the_dims_that_follow_them():
    model = schema(K, MU, Dim("#n", top="n"), Variable("n", "const", (), "real", value=4), observed())
    data = bind_arrays(model, {"x": [1]}, settings={"K": 3.0, "n": 7})
    assert (data.sizes, data.arrays["n"]) == ({"N": 1, "K": 3, "#n": 8}, 7)
    by_input = schema(Dim("#n", top="n"), Variable("n", "input", ("N",), "count"))
    assert bind_arrays(by_input, {"n": [2, 5, 1]}).sizes["#n"] == 6


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"k": 3}, "Did you mean 'K'"),
        ({"mu": 3}, "--fix"),
        ({"N": 3}, "number of rows"),
        ({"K": 0}, "whole number"),
        ({"K": 2.5}, "whole number"),
        ({"K": 1e12}, "whole number"),
        ({"K": "many"}, "finite number"),
        ({"K": 100_000}, "'A' would have"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(OptionError, match=message):
        bind_arrays(
            schema(K, MU, Variable("A", "param", ("K", "K"), "real"), observed()), {"x": [1]}, settings=settings
        )


def test_what_the_model_needs_of_sizes_and_levels_is_checked():
    rule = SizeRule("K", "==", 2, "the list on line 7 has 2 entries")
    with pytest.raises(DataError, match="line 7"):
        bind_arrays(schema(K, MU, observed(), size_rules=(rule,)), {"x": [1]}, settings={"K": 3})
    assert bind_arrays(schema(MU, observed(), size_rules=(rule,)), {"x": [1]}).sizes["K"] == 2
    with pytest.raises(DataError, match="the const 'c' on line 0 has 2 entries"):
        table = Variable("c", "const", ("K",), "real", value=[1, 2])
        bind_arrays(schema(K, table, observed()), {"x": [1]}, settings={"K": 3})
    with pytest.raises(DataError, match="quotes the level 'drugs'.*Did you mean 'drug'"):
        bind_arrays(schema(FACTOR, quoted=(("L", "drugs"),)), {"f": ["drug", "none"]})
    with pytest.raises(OptionError, match="nothing gives the size of K"):
        bind_arrays(schema(MU, observed()), {"x": [1]})


def test_rows_of_weight_zero_are_as_if_deleted():
    model = schema(FACTOR, observed())
    arrays = {"f": np.array(["b", "a", "c", "b"]), "x": np.array([1, 1e300, NAN, 3])}
    data = bind_arrays(model, arrays, weights=[1, 0, 1, 1])
    deleted = bind_arrays(model, {name: values[[0, 2, 3]] for name, values in arrays.items()})
    assert (data.sizes, data.levels) == (deleted.sizes, deleted.levels)
    np.testing.assert_equal(data.arrays, deleted.arrays)
    assert data.members["N"].tolist() == [0, 2, 3]
    kept = bind_arrays(model, arrays, weights=[1, 0, 1, 1], keep_unweighted=True)
    assert kept.arrays["x"].tolist() == [1, 1e300, 2, 3]


@pytest.mark.parametrize("weights", [[1, -1], [1, NAN], [1, np.inf], [0, 0], [1], ["1", "two"], 3])
def test_bad_weights(weights):
    with pytest.raises(DataError, match="weight"):
        bind_arrays(schema(observed()), {"x": [1, 2]}, weights=weights)


def test_new_data_follows_the_levels_of_a_fit():
    model, fit = schema(FACTOR, observed()), {"known_levels": {"L": ["a", "b", "c"]}, "known_sizes": {"N": 9, "L": 3}}
    data = bind_arrays(model, {"f": ["c"], "x": [NAN]}, **fit)
    assert (data.arrays["f"].tolist(), data.sizes, data.seen["x"].tolist()) == ([2], {"N": 1, "L": 3}, [0])
    with pytest.raises(DataError, match="row 1: 'd' is a level of L that the fit never saw"):
        bind_arrays(model, {"f": ["d"], "x": [1]}, **fit)


def test_only_the_inputs_are_bound_for_a_simulation():
    data = bind_arrays(schema(observed(dims=("N", "D"))), {}, observed=False, n_rows=5, known_sizes={"N": 9, "D": 2})
    assert (data.sizes, data.arrays) == ({"N": 5, "D": 2}, {})
    assert list(bind_arrays(schema(FACTOR, observed()), {"f": [1, 2]}, observed=False).arrays) == ["f"]
