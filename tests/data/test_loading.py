"""One table in many forms gives one Dataset, or a message with the cause and its cure."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest

from symem.data import ReadOptions, load_dataset, table
from symem.runtime.errors import DataError, OptionError
from symem.runtime.schema import Dim, Schema, Variable


def schema(*parts, **fields):
    variables = {part.name: part for part in parts if isinstance(part, Variable)}
    dims = {dim: Dim(dim) for v in variables.values() for dim in (*v.dims, v.of) if dim}
    return Schema("m", "N", dims | {part.name: part for part in parts if isinstance(part, Dim)}, variables, **fields)


X = Variable("x", "observed", ("N",), "real")
SITE = Variable("site", "input", ("N",), "level", of="Site")
MATRIX = Variable("x", "observed", ("N", "D"), "real")
ONE = schema(X)
MIXED = schema(
    X, SITE, Variable("ok", "observed", ("N",), "binary"), Variable("grade", "observed", ("N",), "level", of="Grade")
)
PLAIN = "x,site,ok,grade\n1.5,None,1,10\n,é,0,\n-2.5,None,,9\n"
COLUMNS = {"x": [1.5, None, -2.5], "site": ["None", "é", "None"], "ok": [True, False, None], "grade": [10, None, 9]}


@pytest.fixture
def write(tmp_path):
    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def assert_is_the_table(data):
    assert data.levels == {"Site": ["None", "é"], "Grade": ["9", "10"]}
    arrays = {"x": [1.5, -0.5, -2.5], "site": [0, 1, 0], "ok": [1, 0, 0], "grade": [1, 0, 0]}
    assert {name: array.tolist() for name, array in data.arrays.items()} == arrays
    assert {name: seen.tolist() for name, seen in data.seen.items()} == {
        "x": [1, 0, 1],
        "ok": [1, 1, 0],
        "grade": [1, 0, 1],
    }


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (PLAIN, {}),
        (PLAIN.rstrip(), {}),
        *[(PLAIN.replace(",", sep), {}) for sep in (";", "\t", "|", " , ")],
        *[(PLAIN.replace("\n", end), {}) for end in ("\r\n", "\r", "\n\n", "\n  \n", "\n,,,\n", ",\n")],
        (PLAIN.replace("\n", "\r\n", 2), {}),
        ("\ufeff" + PLAIN, {}),
        ("\n,,,\n" + PLAIN, {}),
        (PLAIN.replace("x,site", '"X", SITE'), {}),
        ('x,site,ok,grade\n1.5e0,  "None" ,TRUE,10.0\nNA,"é",false,NaN\n-2.5,None,nan,9.0\n', {}),
        ('x,"a\nnote",site,ok,grade,,\n1.5,"#,\n""",None,1,10,,\n,,é,0,,,\n-2.5,,None,,9,,\n', {}),
        (PLAIN.replace(",", ":"), {"sep": ":"}),
        (PLAIN.replace(",", "\t"), {"sep": "tab"}),
        (PLAIN.replace(",", ";").replace(".", ","), {"decimal": ","}),
        (PLAIN.replace("1.5", '"1,5"').replace("-2.5", '"-2,5"'), {"decimal": ","}),
        ('A "title\n\n' + PLAIN, {"skip_rows": 1}),
        *[(PLAIN.encode(encoding), {"encoding": encoding}) for encoding in ("cp1252", "utf-16")],
    ],
)
def test_forms_of_a_text_file(write, content, options):
    assert_is_the_table(load_dataset(MIXED, write(content), read=ReadOptions(**options)))


@pytest.mark.parametrize(
    "make",
    [
        dict,
        pd.DataFrame,
        lambda columns: pd.DataFrame(columns).convert_dtypes(),
        lambda columns: pd.DataFrame(columns, index=[7, 7, 3]).astype({"site": "category", "grade": "category"}),
        lambda columns: dict(pd.DataFrame(columns).convert_dtypes().items()),
        pl.DataFrame,
        pl.LazyFrame,
        lambda columns: pl.DataFrame(columns).to_dict(),
    ],
)
def test_frames_and_dicts(make):
    assert_is_the_table(load_dataset(MIXED, make(COLUMNS)))


def test_parquet_and_gzip_under_awkward_names(write, tmp_path):
    path = tmp_path / "it's [a]*.parquet"
    path.write_bytes(pd.DataFrame(COLUMNS).to_parquet())
    write(b"", "it's a.parquet")
    assert_is_the_table(load_dataset(MIXED, path))
    assert_is_the_table(load_dataset(MIXED, write(gzip.compress(PLAIN.encode()), "it's [a].csv.gz")))


def test_a_folder_or_glob_is_its_files_in_order(write, tmp_path):
    write("grade;ok;site;X\n9;;None;-2.5\n", "part-10.csv")
    pl.read_csv(write(PLAIN.rsplit("-", 1)[0], "_all.csv")).write_parquet(tmp_path / "part-2.parquet")
    assert_is_the_table(load_dataset(MIXED, tmp_path))
    assert_is_the_table(load_dataset(MIXED, tmp_path / "part-*"))
    write("x,site,ok,mark\n1,a,1,1\n", "part-11.csv")
    with pytest.raises(DataError, match="same columns.*'grade', 'mark'"):
        load_dataset(MIXED, tmp_path)


def test_every_digit_is_read(write):
    x = np.random.default_rng(0).normal(size=500) * 10.0 ** np.arange(-250, 250)
    assert load_dataset(ONE, write("x\n" + "\n".join(map(str, x)))).arrays["x"].tolist() == x.tolist()


def test_an_empty_line_is_a_gap_only_in_a_file_of_one_column(write):
    assert load_dataset(ONE, write("x\n\n1\n\n \n3\n\n")).seen["x"].tolist() == [0, 1, 0, 0, 1, 0]
    assert load_dataset(ONE, write("x,y\n\n1,2\n\n,\n3,4\n\n")).seen["x"].tolist() == [1, 0, 1]


def test_one_column_with_decimal_commas(write):
    assert load_dataset(ONE, write("x\n1,5\n2\n"), read=ReadOptions(decimal=",")).arrays["x"].tolist() == [1.5, 2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x\n1,5\n2,5\n", "line 2 .*--decimal"),
        ("x;y\n1;2\n1,5;2\n", "column 'x', row 2: '1,5'.*--decimal"),
        ("x,y\n1,2\n\n3\n4,5\n", "line 4 .*fewer cells"),
        ("x,y\n1,2\n3,4,5\n", "line 3 .*more cells"),
        ("x,y\n1,2\n3,4,,5\n", "line 3 .*more cells"),
        ("x,y\n1,2\n3,4,5", "line 3 .*more cells"),
        ("x,y\n1,2\n3", "line 3 .*fewer cells"),
        ('x,y\n1,"2\n3,4\n5,6\n', "quote"),
        ('x,y\n1,2\n"3,4\n5,6', "quote"),
        ('x\n1\n"3\n5\n', "quote"),
        ('x,"y\n1,2\n3,4\n', "quote"),
        ("x,y\n1,2\n#N/A,3\n", "column 'x', row 2: '#N/A'"),
        ("x\n1\nNone\n", "row 2: 'None'"),
        ("x\n1\n1_0\n", "row 2: '1_0'"),
        ("x\n1\n-inf\n", "row 2: '-inf'"),
        ("x\n1\n1e999\n", "row 2: inf"),
        ("x,x\n1,2\n", "2 columns named 'x'"),
        ("Results\n\nx,y\n1,2\n", "--skip-rows 2"),
        ("x y\n1 2\n", "--sep"),
        ("x,y\n1,é\n".encode("latin-1"), "--encoding"),
        ("x\n1\n".encode("utf-16-le"), "--encoding"),
        ("xx\n1\n", "no column 'x'.*Did you mean 'xx'.*--bind x="),
        ("x\n", "no rows"),
        ("", "empty"),
    ],
)
def test_nothing_is_misread_in_silence(write, content, message):
    with pytest.raises(DataError, match=message):
        load_dataset(ONE, write(content))


def test_a_fault_far_down_a_file_is_found(write):
    rows = "x,y\n" + "1,2\n" * 30_000
    with pytest.raises(DataError, match="line 30002"):
        load_dataset(ONE, write(rows + "3\n"))
    with pytest.raises(DataError, match="row 30001: 'oops'"):
        load_dataset(ONE, write(rows + "oops,2\n"))


def test_a_point_under_a_decimal_comma_is_refused(write):
    with pytest.raises(DataError, match="'1.234'"):
        load_dataset(ONE, write("x\n1.234\n"), read=ReadOptions(decimal=","))


def test_what_is_not_a_table(write, tmp_path):
    twice = pd.DataFrame([[1, 2]], columns=["x", "x"])
    for data in (tmp_path / "absent.csv", tmp_path / "*.csv", tmp_path, np.ones(3), None, twice, {}):
        with pytest.raises(DataError):
            load_dataset(ONE, data)
    for name in ("bad.parquet", "bad.csv.gz"):
        with pytest.raises(DataError, match=name):
            load_dataset(ONE, write("x\n1\n", name))


@pytest.mark.parametrize("options", [{"sep": ";;"}, {"decimal": "x"}, {"encoding": "hex"}, {"skip_rows": -1}])
def test_bad_read_options(options):
    with pytest.raises(OptionError):
        ReadOptions(**options)


WIDE = ',q2,site,q1,n,"a\'""); --[b]"\n0,1,s,2,3,4\n'
VALUES = {"q2": 1, "q1": 2, "Q1": 2, "a'\"); --[b]": 4}


@pytest.mark.parametrize(
    ("bind", "columns"),
    [
        ("q1, q2", ["q1", "q2"]),
        (["Q1", "q2"], ["Q1", "q2"]),
        ("q*", ["q2", "q1"]),
        ("*[b],q1", ["a'\"); --[b]", "q1"]),
        ("*", ["q2", "q1", "a'\"); --[b]"]),
    ],
)
def test_bind(write, bind, columns):
    data = load_dataset(schema(MATRIX, SITE), write(WIDE), bind={"x": bind}, weights="n")
    assert data.columns == {"x": columns, "site": ["site"]} and data.levels["D"] == columns
    assert data.arrays["x"][:, 0].tolist() == [VALUES[column] for column in columns]
    assert data.weights["N"].tolist() == [3]


@pytest.mark.parametrize(
    ("model", "bind", "message"),
    [
        (ONE, {"xx": "q1"}, "Did you mean 'x'"),
        (ONE, {"x": "q*"}, "cannot read 2 columns"),
        (schema(MATRIX), {"x": "q1,q*"}, "twice"),
        (schema(MATRIX), {"x": "r*"}, "no column .* matches"),
        (schema(MATRIX), {"x": ""}, "empty"),
        (schema(MATRIX, SITE), {"x": "*", "site": "*"}, "only one"),
        (schema(MATRIX, Dim("D", size=3)), {"x": "q*"}, "2 columns, but D has size 3"),
        (schema(X, Variable("u", "latent", ("N",), "real")), {"x": "q1", "u": "q2"}, "continuous"),
    ],
)
def test_bad_bind(write, model, bind, message):
    with pytest.raises(ValueError, match=message):
        load_dataset(model, write(WIDE), bind=bind)


def test_a_row_of_data_is_not_taken_for_a_header(write):
    with pytest.raises(DataError, match="looks like data"):
        load_dataset(schema(MATRIX), write("5.1,3.5\n4.9,3.0\n"), bind={"x": "*"})


def test_a_latent_is_bound_only_on_request(write):
    model, path = schema(X, Variable("z", "latent", ("N",), "level", of="K"), Dim("K", size=2)), write("x,z\n1,a\n2,\n")
    assert "z" not in load_dataset(model, path).arrays
    assert load_dataset(model, path, bind={"z": "z"}).seen["z"].tolist() == [1, 0]
    assert "z" not in load_dataset(model, {"x": [1]}, saved_bind={"x": ["length"], "z": ["label"]}).arrays


def test_columns_follow_the_order_of_a_fit(write):
    data = load_dataset(schema(MATRIX), write("b,a\n1,2\n"), bind={"x": "*"}, known_levels={"D": ["a", "b"]})
    assert data.arrays["x"].tolist() == [[2], [1]]


def test_a_dict_holds_a_matrix_or_its_columns():
    x = np.arange(6.0).reshape(3, 2)
    whole = load_dataset(schema(MATRIX), {"x": x}, weights=np.array([1, 2, 3]))
    parts = load_dataset(schema(MATRIX), {"a": x[:, 0], "b": x[:, 1], "n": [1, 2, 3]}, bind={"x": "*"}, weights="n")
    for data in (whole, parts):
        assert (data.arrays["x"].tolist(), data.weights["N"].tolist()) == (x.T.tolist(), [1, 2, 3])


def test_a_text_file_needs_no_frame_library(write):
    script = (
        "import sys; from symem.data import load_dataset; from symem.runtime.schema import *\n"
        f"load_dataset({MIXED!r}, sys.argv[1]); print({{'pandas', 'polars', 'narwhals'}} & set(sys.modules))"
    )
    run = subprocess.run([sys.executable, "-c", script, write(PLAIN)], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"


def test_cells_keep_their_places_when_threads_share_a_file(tmp_path):
    x = np.arange(900_000.0).reshape(-1, 3)
    pl.DataFrame(x).write_parquet(tmp_path / "many.parquet", row_group_size=20_000)
    assert np.array_equal(load_dataset(schema(MATRIX), tmp_path / "many.parquet", bind={"x": "*"}).arrays["x"], x.T)


@pytest.mark.parametrize("rows", [1, 2, 3])
def test_blocks_end_between_records_and_keep_count_of_rows_and_lines(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(table, "BLOCK_ROWS", rows)
    path, text = tmp_path / "d.csv", 'x,site\n1,5" pipe\n2,"two\nlines"\n\n3,plain\n'
    path.write_text(text)
    data = load_dataset(schema(X, SITE), path)
    assert data.arrays["x"].tolist() == [1, 2, 3] and data.levels["Site"] == ['5" pipe', "plain", "two\nlines"]
    for last, words in (("abc,a\n", "row 4"), ("4,a,b\n", "line 7")):
        path.write_text(text + last)
        with pytest.raises(DataError, match=words):
            load_dataset(schema(X, SITE), path)


def test_parquet_is_read_in_blocks_whatever_its_columns_are_called(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BLOCK_ROWS", 3)
    for other in ("y", "file_row_number"):
        pd.DataFrame({"x": np.arange(10.0), other: 0}).to_parquet(tmp_path / "d.parquet", row_group_size=4)
        assert load_dataset(ONE, tmp_path / "d.parquet").arrays["x"].tolist() == list(range(10))
