"""A file gives what its data frame gives, in every format that opens."""

import datetime as dt
import sys

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyreadstat
import pytest

import symem
from symem import DataError
from symem.data import ReadOptions, load_dataset
from symem.data.files import FilesTable
from symem.data.table import Request

LINE = symem.parse("dim N\ninput x[N] : real\nparam b : real\nobserved y[i in N] ~ Normal(b * x[i], 1)")
MEANS = symem.parse("dim N, G\ninput g[N] : G\nparam m[G] : real\nobserved y[i in N] ~ Normal(m[g[i]], 1)")
VECTOR = symem.parse("dim N, D\nparam m[D] : real\nobserved y[i in N, d in D] ~ Normal(m[d], 1)")
FRAME = pd.DataFrame({"x": [1.0, 0.1 + 0.2, -3.0], "y": [2.5, np.nan, 4.0]})


def read(model, data, bind=None, **options):
    return load_dataset(model._checked.schema, data, bind=bind, read=ReadOptions(**options))


def assert_is_the_frame(data, x=tuple(FRAME["x"])):
    assert data.arrays["x"].tolist() == list(x)
    assert data.seen["y"].tolist() == [1, 0, 1] and data.arrays["y"][[0, 2]].tolist() == [2.5, 4.0]


@pytest.fixture
def text(tmp_path):
    def write(content):
        (tmp_path / "d.txt").write_text(content, encoding="utf-8")
        return tmp_path / "d.txt"

    return write


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("   x     y\n   1   2.5\n   0    NA\n   1   4.0  \n", {"sep": " "}),
        ("x y\n1   2.5\n0 \n1 4\n", {"sep": " "}),
        ('"x" "y"\n"1" 1 2.5\n"2" 0 NA\n"3" 1 4\n', {"sep": " "}),
        ('"x","y"\n"a",1,2.5\n"b",0,NA\n"c",1,4\n', {}),
        ('"","x","y"\n"1",1,2.5\n"2",0,NA\n"3",1,4\n', {}),
        ("x\ty\na\t1\t2.5\nb\t0\tNA\nc\t1\t4\n", {}),
        *[(f"x,y\nTRUE,2.5\nFALSE,{gap}\ntrue,4\n", {}) for gap in (".", "N/A", "n/a", "-nan")],
        ("1,2.5\n0,\n1,4\n", {"names": "x,y"}),
        ("x,y\n1,2.5\n0,\n1,4\n", {"names": "x,y"}),
        (" 1 \t2.5\n 0  .\n 1  4\n", {"names": ["x", "y"], "sep": " "}),
        ("x,y\n1,2.5\n0,-99.0\n1,4\n", {"missing": -99}),
        ("x,y\n1,2.5\n0,1\n1,4\n", {"missing": "y=1"}),
        ("x,y\n1,2.5\n0,?\n1,4\n", {"missing": {"y": ["?", 9]}}),
        ("x,y\n1,2.5\nNA,7\n0,\n1,4\n", {"drop_incomplete": True}),
        ("x,y,words\n1,2.5,3 1 4\n0,,\n1,4,a b\n", {}),
        ("x|y|a, b\n1|2.5|'it', 'is'\n0||c,d\n1|4|e\n", {}),
    ],
)
def test_ordinary_text(text, content, options):
    assert_is_the_frame(read(LINE, text(content), **options), x=(1, 0, 1))


def test_quoted_text_is_kept_whole(text):
    data = read(MEANS, text('g , y\n"""a"" , b" , 1\n"two\nlines" , 2\n'))
    assert data.levels["G"] == ['"a" , b', "two\nlines"]


@pytest.mark.parametrize(
    ("content", "helps"),
    [
        ("x y\n1 2\n3 4\n", {"--sep"}),
        ("1.5,2\n3,4\n", {"--names"}),
        ("1.5  2\n3  4\n", {"--sep", "--names"}),
        ("Title\nx,y\n1,2\n", {"--skip-rows"}),
        ("x;y\n1,5;2\n", {"--decimal"}),
        ("x,y\n1,?\n", {"--missing"}),
        ("x,y\n,2\n1,2\n", {"--drop-incomplete"}),
        ("x,z\n1,2\n", {"--bind"}),
        ("x,y\n1,2 kg\n", set()),
        ("x,y\n1,2\n3\n", set()),
    ],
)
def test_a_refusal_names_only_the_options_that_help(text, content, helps):
    with pytest.raises(DataError) as refusal:
        read(LINE, text(content))
    assert {word.rstrip(".") for word in str(refusal.value).split() if word.startswith("--")} == helps


def test_a_header_that_may_be_a_row_of_counts_is_warned_of(text):
    assert "--names" in dict(read(VECTOR, text("1,2\n3,4\n0,1\n"), {"y": "*"}).cautions)["no_header"]
    assert not read(VECTOR, text("0,1\n3.5,4\n0,1\n"), {"y": "*"}).cautions


def test_names_that_do_not_fit_the_file(text):
    with pytest.raises(DataError, match=r"looks like a header.*--skip-rows 1\.$"):
        read(LINE, text("a,b\n1,2\n"), names="x,y")
    with pytest.raises(DataError, match=r"more cells than the 2 that --names gives\.$"):
        read(LINE, text("1,2,3\n"), names="x,y")


@pytest.mark.parametrize(
    ("frame", "model", "bind"),
    [
        (pd.DataFrame({"T": [9.0, 8.0], "t": [1.0, 2.0], "y": [0.5, 1.5]}), LINE, {"x": "t"}),
        (pd.DataFrame({"a": [1.0, 2.0, 4.0], "b": [3.0, 5.0, 6.0]}, index=[7, 2, 11]), VECTOR, {"y": "*"}),
        (pd.DataFrame({"a": [1.0, 2.0], "id": [5, 9]}).set_index("id"), VECTOR, {"y": "*"}),
        (pl.DataFrame({"g": [1.0, 2.0, 1.0], "y": [1.0, -np.nan, 2.0]}), MEANS, None),
        (pd.DataFrame({"g": pd.date_range("2024-03-30", periods=3, tz="Europe/Paris"), "y": 1.0}), MEANS, None),
        (pd.DataFrame({"g": pd.to_timedelta([1, 36, 1], unit="h"), "y": 1.0}), MEANS, None),
        (pl.DataFrame({"g": [dt.date(2024, 1, 2), dt.date(2023, 5, 6)], "y": 1.0}), MEANS, None),
        (pl.DataFrame({"g": [2**60, 2**60 + 1], "y": 1.0, "items": [[1, 2], []], "s": [{"a": 1}] * 2}), MEANS, None),
        (pl.DataFrame({"x": [True, False], "y": pl.Series([0.1, 0.2], dtype=pl.Float32)}), LINE, None),
    ],
)
def test_parquet_gives_what_its_frame_gives(tmp_path, frame, model, bind):
    (frame.to_parquet if isinstance(frame, pd.DataFrame) else frame.write_parquet)(tmp_path / "d.parquet")
    found, expected = read(model, tmp_path / "d.parquet", bind), read(model, frame, bind)
    assert (found.levels, found.columns) == (expected.levels, expected.columns)
    np.testing.assert_equal((found.arrays, found.seen), (expected.arrays, expected.seen))


def test_a_partitioned_folder_has_its_key_as_a_column(tmp_path):
    pd.DataFrame({"g": ["a b", "c", "a b"], "y": [1.0, 5.0, 3.0]}).to_parquet(tmp_path / "d", partition_cols=["g"])
    data = read(MEANS, tmp_path / "d")
    assert data.levels["G"] == ["a b", "c"] and data.arrays["y"].tolist() == [1, 3, 5]


def test_a_workbook_and_its_sheets(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "d.xlsx"
    for row in (["Results"], ["x", "y"], [True, 2.5], [0, None], ["1", 4]):
        book.active.append(row)
    book.create_sheet("Notes")
    book.save(path)
    assert_is_the_frame(read(LINE, path, skip_rows=1), x=(1, 0, 1))
    with pytest.raises(DataError, match="use --skip-rows 1"):
        read(LINE, path)
    book["Notes"].append([7, 8])
    book.save(path)
    with pytest.raises(DataError, match="'Sheet', 'Notes'.*--sheet"):
        read(LINE, path)
    for sheet in ("notes", 2):
        assert read(LINE, path, sheet=sheet, names="x,y").arrays["y"].tolist() == [8]


@pytest.mark.parametrize(("suffix", "writer"), [("sav", "write_sav"), ("dta", "write_dta"), ("xpt", "write_xport")])
def test_the_files_of_statistics_packages(tmp_path, monkeypatch, suffix, writer):
    path = tmp_path / f"d.{suffix}"
    getattr(pyreadstat, writer)(FRAME, str(path))
    assert_is_the_frame(read(LINE, path))
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(DataError, match="extra `stats`"):
        read(LINE, path)


def test_spss_missing_values_and_value_labels(tmp_path):
    path, frame = tmp_path / "d.sav", pd.DataFrame({"g": [1, 2, 1], "y": [2.5, -9, 4]})
    labels = {"g": {1: "placebo", 2: "drug"}}
    pyreadstat.write_sav(frame, str(path), variable_value_labels=labels, missing_ranges={"y": [-9]})
    data = read(MEANS, path)
    assert data.levels["G"] == ["1", "2"] and data.seen["y"].tolist() == [1, 0, 1]
    named = symem.parse(MEANS._checked.source.text.replace("N, G", 'N, G = ["drug", "placebo"]'))
    assert read(named, path).arrays["g"].tolist() == [1, 0, 1]


@pytest.mark.parametrize("name", ["d.xlsx", "d.xls", "d.ods", "d.sav", "d.dta", "d.sas7bdat", "d.rds"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("x,y\n1,2\n")
    with pytest.raises(DataError, match=name):
        read(LINE, tmp_path / name)


def test_na_is_a_level_where_the_model_lists_it(text):
    model = symem.parse(MEANS._checked.source.text.replace("N, G", 'N, G = ["EU", "NA"]'))
    assert read(model, text("g,y\nNA,1\nEU,2\n")).arrays["g"].tolist() == [1, 0]


def test_unicode_is_normalised_in_names_and_levels(text):
    data = read(MEANS, text("re\u0301gion,y\nOrl\u00e9ans,1\nOrle\u0301ans,2\n"), {"g": "r\u00e9gion"})
    assert data.levels["G"] == ["Orl\u00e9ans"]


def test_a_piece_is_refused_once_its_file_has_other_rows(text):
    path = text("x\n1\n2\n")
    (piece,) = FilesTable(str(path), ReadOptions()).pieces([Request(0, "x", "number")], False, 1)
    assert piece.read()[0].tolist() == [1, 2]
    text("x\n1\n2\n3\n")
    with pytest.raises(DataError, match="sees other rows"):
        piece.read()
