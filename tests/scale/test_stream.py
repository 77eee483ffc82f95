"""A streamed fit is the fit in memory, and refuses what that refuses in the same words."""

import gc

import numpy as np
import pandas as pd
import pytest

import symem
from symem.data import table
from symem.runtime import engine
from symem.runtime.errors import DataError, OptionError
from symem.scale import chunks

pytestmark = pytest.mark.usefixtures("small_chunks")


@pytest.fixture
def saved(tmp_path):
    def save(frame):
        frame.to_csv(tmp_path / "data.csv", index=False)
        return tmp_path / "data.csv"

    return save


@pytest.mark.parametrize(
    "name, options",
    [
        ("mixture", {}),
        ("mixture", {"weights": "count", "bind": {"z": "label"}}),
        ("sites", {"weights": "count"}),
        ("intercepts", {"weights": "count"}),
        ("chain", {}),
    ],
)
def test_iterations_are_those_in_memory(models, frame, saved, steps, assert_same, name, options):
    model, options = models[name], steps[name] | options
    assert_same(model.fit(saved(frame), stream=True, **options), model.fit(frame, **options))


def test_a_sequence_may_run_on_through_files_of_either_kind(models, frame, tmp_path, steps, assert_same):
    frame.loc[90:220, "group"] = "long"
    frame[:100].to_parquet(tmp_path / "part-1.parquet", row_group_size=30)
    frame[100:100].to_csv(tmp_path / "part-2.csv", index=False)
    frame[100:].iloc[:, ::-1].to_csv(tmp_path / "part-10.csv", index=False)
    model, options = models["chain"], steps["chain"] | {"backend": "auto"}
    assert_same(model.fit(tmp_path, stream=True, **options), model.fit(frame, **options))


def test_a_default_fit_has_the_same_optimum_criteria_and_errors(models, frame, saved):
    options = {"order_by": "mu", "stderr": True, "starts": 2, "backend": "numpy", "tol": 1e-10}
    found = models["mixture"].fit(saved(frame), stream=True, **options).to_dict()
    expected = models["mixture"].fit(frame, **options).to_dict()
    assert found["n_params"] == 5 and found["bic"] == pytest.approx(expected["bic"], abs=1e-6)
    np.testing.assert_allclose(found["stderr"]["mu"], expected["stderr"]["mu"], rtol=1e-3)


def test_a_start_from_the_sample_allows_what_the_sample_missed(saved):
    model = symem.parse(
        "dim N, A, B\ninput a[N] : A\nparam p[A, B] : simplex\nobserved b[i in N] ~ Categorical(p[a[i]])"
    )
    frame = pd.DataFrame({"a": np.arange(2000) % 2, "b": np.arange(2000) % 2})
    frame.loc[1500, "b"] = 1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(table, "BLOCK_ROWS", 700)
        fit = model.fit(saved(frame), stream=True, backend="numpy", identify=False)
    np.testing.assert_allclose(fit.params["p"], [[0.999, 0.001], [0, 1]], atol=1e-9)


def test_a_dim_as_a_number_and_an_input_for_a_level_are_the_whole_tables(frame, saved, assert_same):
    model = symem.parse(
        "dim N, Site\ninput site[N] : Site\ninput size[Site] : real\nparam a : real\n"
        "observed x[i in N] ~ Normal(a + N * size[site[i]] / sum(size[s] for s in Site), 1)"
    )
    frame["size"] = frame["site"].map({"annex": 1, "north": 2, "south": 4})
    options = {"init": {"a": 0}, "max_iter": 1, "backend": "numpy", "identify": False}
    assert_same(model.fit(saved(frame), stream=True, **options), model.fit(frame, **options))
    frame.loc[200, ["site", "size"]] = "north", 3
    with pytest.raises(DataError, match="row 201: 3 differs from 2"):
        model.fit(saved(frame), stream=True, **options)


def test_an_empty_component_is_judged_on_every_row(models, frame, saved, monkeypatch):
    monkeypatch.setattr(engine, "_PART_ROWS", 20)
    frame = frame.fillna(0)
    options = {"init": {"w": [0.9, 0.1], "mu": [2, 90], "sigma": [3, 1]}, "max_iter": 0, "identify": False}
    for outlier in (False, True):
        frame.loc[[120, 121], "x"] = [-20, 90 * outlier]
        frame.loc[122, "x"] = 200 * outlier  # the extremes are always sampled
        for stream in (False, True):
            fit = models["mixture"].fit(saved(frame), stream=stream, backend="numpy", **options)
            assert ("empty_component" in [warning["code"] for warning in fit.warnings]) != outlier


@pytest.mark.parametrize(
    "name, column, value",
    [
        ("sites", "dose", "abc"),
        ("sites", "dose", ""),
        ("sites", "ok", 2),
        ("sites", "site", "#DIV/0!"),
        ("sites", "count", -1),
        ("chain", "count", 7),
    ],
)
def test_a_bad_cell_is_named_by_its_row_in_the_file(models, frame, saved, monkeypatch, name, column, value):
    frame = frame.astype(object)
    frame.loc[230:236, ["group", "count"]] = "one", 1
    frame.loc[233, column] = value
    with pytest.raises(DataError, match="row 234") as streamed:
        models[name].fit(saved(frame), weights="count", stream=True)
    monkeypatch.undo()
    with pytest.raises(DataError) as whole:
        models[name].fit(saved(frame), weights="count")
    assert str(streamed.value) == str(whole.value)


def test_a_cell_outside_its_support_is_found_in_any_chunk(saved):
    model = symem.parse("dim N\ninput n[N] : count\nparam p : probability\nobserved y[i in N] ~ Binomial(n[i], p)")
    frame = pd.DataFrame({"n": np.tile([3, 9], 150), "y": np.tile([1, 8], 150)})
    frame.loc[200, "y"] = 5
    with pytest.raises(DataError, match="row 201: 5"):
        model.fit(saved(frame), stream=True, backend="numpy")


def test_what_only_the_whole_table_shows_is_refused(models, frame, saved):
    with pytest.raises(DataError, match="every weight in column 'count' is zero"):
        models["mixture"].fit(saved(frame.assign(count=0)), weights="count", stream=True)
    with pytest.raises(DataError, match="no filled cell"):
        models["mixture"].fit(saved(frame.assign(x=np.nan)), stream=True)
    with pytest.raises(DataError, match="no rows"):
        models["mixture"].fit(saved(frame[:0]), stream=True)


@pytest.mark.parametrize("name", ["intercepts", "chain"])
def test_a_scattered_or_huge_unit_is_refused(models, frame, saved, monkeypatch, name):
    frame.loc[[0, 299], "group"] = "split"
    with pytest.raises(DataError, match="group 'split' is in row 1 and again in row 300.*scattered"):
        models[name].fit(saved(frame), stream=True)
    monkeypatch.setattr(chunks, "MOST_UNIT_ROWS", 100)
    frame.loc[:200, "group"] = "split"
    with pytest.raises(DataError, match="group 'split' has more than 100 rows.*too large"):
        models[name].fit(saved(frame), stream=True)


def test_no_chunk_waits_for_the_garbage_collector(models, frame, saved):
    gc.collect()
    gc.disable()
    try:
        models["mixture"].fit(saved(frame), stream=True, starts=1, max_iter=1)
        assert not any(type(thing).__name__ == "ChunkBinder" for thing in gc.get_objects())
    finally:
        gc.enable()


def test_options_that_need_the_data_in_memory_are_refused(models, frame, saved):
    for data, options, words in [
        (frame, {}, "already in memory"),
        (saved(frame), {"weights": np.ones(300)}, "name of a column"),
    ]:
        with pytest.raises(OptionError, match=words):
            models["mixture"].fit(data, stream=True, **options)
