"""Groups, sequences and tiles."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from symem.runtime.data.binding import bind_arrays
from symem.runtime.data.grouping import unit_order
from symem.runtime.errors import DataError
from symem.runtime.schema import Dim, Schema, Variable

X = Variable("x", "observed", ("N",), "real")
ROOM = Variable("room", "input", ("N",), "level", of="Room")
SCHOOL = Variable("school", "input", ("Room",), "level", of="School")
AREA = Variable("area", "input", ("Room",), "real")


def schema(*parts, **fields):
    variables = {part.name: part for part in parts if isinstance(part, Variable)}
    dims = {dim: Dim(dim) for v in variables.values() for dim in (*v.dims, v.of) if dim}
    return Schema("m", "N", dims | {part.name: part for part in parts if isinstance(part, Dim)}, variables, **fields)


ROOMS = schema(X, ROOM, AREA, factors=("room",))


@pytest.mark.parametrize("tile", [1, 3, 100])
def test_tiles_of_nested_sequences_give_back_the_table(tile):
    random = np.random.default_rng(0)
    pupil = random.integers(60, size=300)
    room = random.integers(25, size=60)[pupil]
    table = {"pupil": pupil, "room": room, "school": room * 5 % 7, "area": room / 2, "x": random.normal(size=300)}
    table["x"][::9] = np.nan
    weights = table["school"] % 3
    model = schema(X, ROOM, SCHOOL, AREA, factors=("room", "school"), sequential=True, by="pupil")
    data = bind_arrays(model, table, weights=weights)

    covered = []
    for start in range(0, data.n_units, tile):
        part = data.take(start, start + tile)
        rows, rooms = part.members["N"], part.arrays["room"]
        schools = part.arrays["school"][rooms]
        for plate, codes, name in (("Room", rooms, "room"), ("School", schools, "school")):
            assert set(codes) == set(range(part.sizes[plate]))
            assert_array_equal(np.array(data.levels[plate], dtype=int)[part.members[plate]][codes], table[name][rows])
            assert_array_equal(part.weights[plate][codes], weights[rows])
        assert_array_equal(part.arrays["area"][rooms], table["area"][rows])
        assert_array_equal(np.where(part.seen["x"], part.arrays["x"], np.nan), table["x"][rows])
        assert_array_equal(schools, np.repeat(np.arange(part.n_units), np.diff(part.unit_starts)))
        for sequence in np.split(rows, np.flatnonzero(part.first)[1:]):
            assert_array_equal(sequence, np.flatnonzero(pupil == pupil[sequence[0]]))
        assert np.shares_memory(part.arrays["x"], data.arrays["x"])
        covered += rows.tolist()
    assert sorted(covered) == np.flatnonzero(weights).tolist()


def test_the_order_is_a_stable_sort_for_codes_of_any_size():
    random = np.random.default_rng(1)
    outer, inner = random.integers(4, size=2000) * 70_001, random.integers(50, size=2000) * 9_001
    assert_array_equal(unit_order([outer, inner]), np.lexsort([inner, outer]))


def test_sequences_need_not_be_adjacent():
    data = bind_arrays(schema(X, sequential=True, by="id"), {"x": [1, 2, 3, 4], "id": ["b", "a", "b", "a"]})
    assert (data.arrays["x"].tolist(), data.first.tolist()) == ([2, 4, 1, 3], [1, 0, 1, 0])
    assert data.unit_starts.tolist() == [0, 2, 4]
    assert data.take(1, 2).describe_cell("x", (1,)) == "column 'x', row 3: 3"
    assert bind_arrays(schema(X, sequential=True), {"x": [1, 2, 3]}).unit_starts.tolist() == [0, 3]


def test_a_declared_level_with_no_rows_is_an_empty_group():
    model = schema(X, ROOM, AREA, Dim("Room", levels=("c", "b", "a")), factors=("room",))
    data = bind_arrays(model, {"x": [1, 2], "room": ["a", "c"], "area": [5, 6]})
    assert (data.unit_starts.tolist(), data.weights["Room"].tolist()) == ([0, 1, 1, 2], [1, 0, 1])
    assert data.take(1, 3).describe_cell("area", (1,)) == "column 'area', Room 'a': 5"


def test_an_input_of_a_group_with_no_latent_is_not_tiled():
    data = bind_arrays(schema(X, ROOM, AREA), {"x": [1, 2, 3], "room": ["b", "a", "b"], "area": [5, 6, 5]})
    part = data.take(2, 3)
    assert (part.arrays["area"].tolist(), part.arrays["room"].tolist(), data.n_units) == ([6, 5], [1], 3)


def test_one_filled_cell_labels_a_group():
    model = schema(X, ROOM, Dim("K", size=2), Variable("z", "latent", ("Room",), "level", of="K"), factors=("room",))
    table = {"x": [1, 2, 3, 4], "room": [1, 2, 1, 3], "z": ["", "", "on", "off"]}
    data = bind_arrays(model, table, labelled=["z"])
    assert (data.arrays["z"].tolist(), data.seen["z"].tolist()) == ([1, 0, 0], [1, 0, 1])
    with pytest.raises(DataError, match="row 3: 'on' differs from 'off' in row 1"):
        bind_arrays(model, table | {"z": ["off", "", "on", "off"]}, labelled=["z"])


@pytest.mark.parametrize(
    ("model", "changes", "message"),
    [
        (ROOMS, {"area": [5, 6, 7]}, "'area', row 3: 7 differs from 5 in row 1.*within room 'b'"),
        (ROOMS, {"weights": [1, 2, 0]}, "row 3: 0 differs from 1 in row 1.*within room 'b'"),
        (ROOMS, {"room": ["b", None, "b"]}, "'room', row 2 is missing"),
        (schema(X, sequential=True, by="room"), {"room": [1, np.nan, 1]}, "'room', row 2 is missing"),
        (schema(X, sequential=True), {"weights": [1, 2, 1]}, "one sequence"),
        (replace(ROOMS, sequential=True), {}, "dim N by room"),
        (replace(ROOMS, sequential=True, by="id"), {"id": [1, 1, 2]}, "inside one group"),
        (schema(X, ROOM, SCHOOL, factors=("room", "school")), {"school": [1, 1, 2]}, "'school', row 3.*nest"),
        (schema(X, ROOM, replace(ROOM, name="next"), factors=("room",)), {"next": list("bba")}, "row 2.*another Room"),
    ],
)
def test_refusals(model, changes, message):
    table = {"x": [1, 2, 3], "room": ["b", "a", "b"], "area": [5, 6, 5]} | changes
    with pytest.raises(DataError, match=message):
        bind_arrays(model, table, weights=changes.get("weights"))


def test_new_groups_are_welcome_unless_a_parameter_is_indexed_by_them():
    table = {"x": [1], "room": ["new"], "area": [5]}
    fit = {"known_levels": {"Room": ["a", "b"]}, "known_sizes": {"N": 3, "Room": 2}}
    assert bind_arrays(ROOMS, table, **fit).levels["Room"] == ["new"]
    with pytest.raises(DataError, match="never saw"):
        bind_arrays(schema(X, ROOM, Variable("s", "param", ("Room",), "real"), factors=("room",)), table, **fit)


def test_crossed_groups_are_one_unit_whose_weights_repeat_rows():
    rater = Variable("rater", "input", ("N",), "level", of="Rater")
    model = schema(X, ROOM, rater, factors=("room", "rater"), repeats_rows=True)
    table = {"room": list("babac"), "rater": list("xyyxx"), "x": np.arange(5.0)}
    data = bind_arrays(model, table, weights=[1, 2, 3, 4, 0])
    assert (data.n_units, data.levels["Room"]) == (1, ["a", "b"])
    assert_array_equal(data.arrays["x"], [0, 1, 2, 3])
    assert [data.weights[plate].tolist() for plate in model.plates] == [[1, 2, 3, 4], [1, 1], [1, 1], [1]]
    assert [data.lying_in("N", plate).tolist() for plate in model.plates[1:]] == [[1, 0, 1, 0], [0, 1, 1, 0], [0] * 4]


def test_with_a_shared_latent_weights_still_repeat_nested_groups():
    model = schema(X, ROOM, Variable("mean", "latent", (), "real"), factors=("room",))
    table = {"room": list("bab"), "x": np.arange(3.0)}
    data = bind_arrays(model, table, weights=[2, 3, 2])
    assert [data.weights[plate].tolist() for plate in model.plates] == [[3, 2, 2], [3, 2], [1]]
    with pytest.raises(DataError, match="constant within room 'b'"):
        bind_arrays(model, table, weights=[2, 3, 1])
