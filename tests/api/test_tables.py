import csv

import numpy as np
import pyarrow.parquet as pq
import pytest

from symem import OptionError
from symem.api.table_files import write_table

COLUMNS = {
    "=name": np.array(["=1+1", "-2.5", "-x", "@a", 'a,"b"', "x\r=1", None], dtype=object),
    "value": np.array([0.1 + 0.2, -1.0, np.nan, 1e-300, 1e22, 3.0, -0.5]),
    'a "b"': np.arange(7),
}


@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.tsv", "\t")])
def test_text_stays_text_and_numbers_stay_exact(tmp_path, name, separator):
    write_table(COLUMNS, tmp_path / name)
    with open(tmp_path / name, newline="") as file:
        header, *rows = csv.reader(file, delimiter=separator)
    assert header == ["'=name", "value", 'a "b"']
    assert [row[0] for row in rows] == ["'=1+1", "-2.5", "'-x", "'@a", 'a,"b"', "x\r\n=1", ""]
    np.testing.assert_array_equal([float(row[1] or "nan") for row in rows], COLUMNS["value"])


def test_parquet_keeps_names_and_cells(tmp_path):
    write_table(COLUMNS | {"u": np.array(list("abcdefg"))}, tmp_path / "t.parquet")
    table = pq.read_table(tmp_path / "t.parquet")
    assert table.column_names == [*COLUMNS, "u"]
    assert tuple(table.to_pylist()[0].values()) == ("=1+1", 0.1 + 0.2, 0, "a")
    assert tuple(table.to_pylist()[2].values()) == ("-x", None, 2, "c")
    assert [path.name for path in tmp_path.iterdir()] == ["t.parquet"]


def test_no_path_is_standard_output(capsys):
    write_table({"x": np.array([1.0, -2.5])})
    assert capsys.readouterr().out == "x\n1\n-2.5\n"


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(OptionError, match="folder does not exist"):
        write_table(COLUMNS, tmp_path / "absent" / "t.csv")
