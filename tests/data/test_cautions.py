"""Missing codes, dropped rows and the order of dates, in a fit and in new data for it."""

import numpy as np
import pandas as pd
import pytest

import symem
from symem import DataError, OptionError

LINE = "dim N\ninput x[N] : real\nparam b : real\nobserved y[i in N] ~ Normal(b * x[i], 1)"
SHARES = "dim N, G\nparam p[G] : simplex\nobserved g[i in N] ~ Categorical(p)"
STEPS = "dim T{}\nparam d : real\nobserved y[t in T] ~ Normal(0, 1) if first(t) else Normal(y[t-1] + d, 1)"
X = np.arange(1.0, 9.0)


def said(fit):
    return {warning["code"]: warning["message"] for warning in fit.warnings}


@pytest.mark.parametrize("stream", [False, True])
def test_a_missing_code_is_warned_of_and_then_dropped(tmp_path, stream):
    model, path = symem.parse(LINE.replace(", 1)", ", 100)")), tmp_path / "d.csv"
    pd.DataFrame({"x": [*X, -99, 3], "y": [*2 * X, 5, 9999]}).to_csv(path, index=False)
    messages = [warning["message"] for warning in model.fit(path, stream=stream).warnings]
    assert [message.split("use ")[1] for message in messages] == ["--missing -99", "--missing 9999"]
    fit = model.fit(path, stream=stream, missing=[-99, 9999], drop_incomplete=True)
    assert fit.params["b"] == pytest.approx(2)
    assert said(fit) == {"dropped_rows": "dropped 1 of 10 rows for gaps in inputs"}


def test_a_round_number_among_its_like_is_no_code():
    assert not symem.parse(LINE).fit({"x": X, "y": [70, 77, 80, 88, 90, 97, 98, 99]}).warnings


@pytest.mark.parametrize("other", ["LYON", "Lyon.", "\uff2cyon"])
def test_levels_that_look_alike_are_warned_of(other):
    assert other in said(symem.parse(SHARES).fit({"g": ["Lyon", "Nice", other]}))["similar_levels"]


def test_models_that_would_drop_different_rows_are_not_compared():
    data, other = {"x": [*X, np.nan], "w": [*X, 1], "y": [*X, 0]}, LINE.replace("x[", "w[")
    with pytest.raises(OptionError, match="different rows"):
        symem.select([symem.parse(LINE), symem.parse(other)], data, drop_incomplete=True)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y %H:%M", "%d %b %Y"])
def test_along_sorts_each_sequence(tmp_path, stream, form):
    dates = pd.to_datetime(["2024-02-01", "2023-12-25", "2024-01-13"] * 2).strftime(form)
    frame = pd.DataFrame({"who": list("aaabbb"), "date": dates, "y": [4.0, 0.0, 1.0, 9.0, 1.0, 7.0]})
    frame.assign(items="1 2").to_csv(path := tmp_path / "d.csv", index=False)
    unsorted = symem.parse(STEPS.format(" by who")).fit(path, stream=stream)
    assert "`dim T by who along date`" in said(unsorted)["row_order"]
    fit = symem.parse(STEPS.format(" by who along date")).fit(path, stream=stream)
    assert fit.params["d"] == pytest.approx((4 + 8) / 4) and not fit.warnings
    assert fit.predict(path)["row"].tolist() == [1, 2, 3, 4, 5, 6]
    assert list(fit.simulate(like=path, seed=1)["who"]) == list("aaabbb")


def test_along_takes_numbers_durations_and_nanoseconds():
    for times in ([10, 2, 9], pd.to_timedelta([10, 2, 9], unit="D"), pd.to_datetime([10, 2, 9], unit="ns")):
        fit = symem.parse(STEPS.format(" along age")).fit(pd.DataFrame({"age": times, "y": [6.0, 0.0, 1.0]}))
        assert fit.params["d"] == pytest.approx(3)


def test_a_column_of_lists_is_not_checked_as_dates():
    frame = pd.DataFrame({"date": [[2, 3], [1]], "year": [np.ones(2), np.ones(1)], "y": [1.0, 3.0]})
    assert symem.parse(STEPS.format("")).fit(frame).params["d"] == pytest.approx(2)


def test_dates_whose_order_is_in_doubt_are_refused():
    with pytest.raises(DataError, match="which the month"):
        symem.parse(STEPS.format(" along date")).fit({"date": ["01/02/2024", "02/01/2024"], "y": [1, 2]})


def test_a_saved_fit_remembers_how_its_file_was_read(tmp_path):
    path, saved = tmp_path / "d.csv", tmp_path / "fit.json"
    path.write_bytes("Données\n1,5;3\n-99;1\n2;4\n".encode("cp1252"))
    options = {"decimal": ",", "encoding": "cp1252", "skip_rows": 1, "names": "x,y", "missing": -99}
    symem.parse(LINE).fit(path, output=saved, drop_incomplete=True, **options)
    fit, exact = symem.load_fit(saved), -0.5 * np.log(2 * np.pi)
    with pytest.warns(UserWarning, match="dropped 1 of 3 rows"):
        table = fit.predict(path)
    assert table["row"].tolist() == [1, 3] and table["loglik"] == pytest.approx([exact, exact])
    with pytest.warns(UserWarning, match="dropped 1 of 3 rows"):
        assert fit.simulate(like=path)["x"].tolist() == [1.5, 2]
    path.write_text("x,y\n0.5,1\n")  # as symem writes a table
    assert fit.unit_logliks(path) == pytest.approx([exact])
    path.write_text("x;y\n1.000;2\n")
    with pytest.raises(DataError, match="cannot hold a point"):
        fit.predict(path)
