"""What people do that the usual path does not."""

import numpy as np
import pytest

import symem
from symem.api.table_files import write_table

MEANS = "dim N, D\nparam mu[D] : real\nobserved x[i in N, d in D] ~ Normal(mu[d], 1)"
SIGNS = 'dim N\ndim Sign = ["+", "-"]\nparam p[Sign] : simplex\nobserved sign[i in N] ~ Categorical(p)'
COLUMNS = {"a": [0.0, 2.0], "b": [10.0, 12.0], "c": [20.0, 22.0], "d": [5.0, 6.0], "e": [7.0, 8.0]}


def test_a_model_with_no_parameters_has_empty_tables():
    fit = symem.parse("dim N\nobserved y[i in N] ~ Normal(0, 1)").fit({"y": [0.0, 0.0]}, stderr=True)
    assert fit.loglik == pytest.approx(-np.log(2 * np.pi))
    assert "0 parameters" in str(fit) and "0 parameters" in fit._repr_html_()
    assert fit.to_frame().shape == (0, 8)


@pytest.mark.parametrize("form", ["fit", "dict", "path"])
def test_a_saved_start_follows_its_levels(form, tmp_path):
    model = symem.parse(MEANS)
    fit = model.fit(COLUMNS, bind={"x": "a,b,c"}, output=tmp_path / "fit.json")
    init = {"fit": fit, "dict": fit.to_dict(), "path": tmp_path / "fit.json"}[form]

    def start(columns):
        return model.fit(COLUMNS, bind={"x": columns}, init=init, max_iter=0)

    assert start("c,a,b").params["mu"] == pytest.approx([21, 1, 11])
    assert start("c,a,b").loglik == pytest.approx(fit.loglik)
    assert start("a,d,e").params["mu"] == pytest.approx([1, 11, 21])
    with pytest.raises(symem.OptionError, match="levels 'a', 'b', 'c' of D, but these data have 'b', 'c', 'd'"):
        start("b,c,d")


def test_levels_that_look_like_formulas_are_read_back(tmp_path):
    model = symem.parse(SIGNS)
    drawn = model.fit({"sign": list("++-")}).simulate(30)
    write_table(drawn, tmp_path / "drawn.csv")
    assert "'+" in (tmp_path / "drawn.csv").read_text()
    assert model.fit(tmp_path / "drawn.csv").params["p"][0] == pytest.approx(np.mean(drawn["sign"] == "+"))


def test_a_table_is_not_written_under_the_name_of_another_format(tmp_path):
    with pytest.raises(symem.OptionError, match=r"as \.xlsx"):
        write_table({"x": np.ones(2)}, tmp_path / "table.xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: symem.load(MEANS), "symem.parse"),
        (lambda: symem.load(None), "path is needed"),
        (lambda: symem.load_fit({"format": 1}), "path is needed"),
        (lambda: symem.Model("means.em"), "symem.load"),
        (lambda: symem.parse(MEANS).fit(COLUMNS, output=True), "path is needed"),
        (lambda: symem.parse(MEANS).fit(COLUMNS, progress=True), "progress must be a function"),
        (lambda: symem.parse(MEANS).fit(COLUMNS, identify="no"), "identify must be"),
        (lambda: symem.select(symem.parse(MEANS), COLUMNS, over={"K": [1, 2]}), "--over K"),
        (lambda: symem.select(symem.parse(MEANS), "large.csv", scheduler="local", bootstrap=9), "--stream"),
    ],
)
def test_a_mistaken_argument_is_named(call, words):
    with pytest.raises(symem.SymemError, match=words):
        call()


def test_a_misspelt_way_to_read_is_named():
    with pytest.raises(TypeError, match="'seperator'; data are read with bind, sep"):
        symem.parse(MEANS).fit(COLUMNS, bind={"x": "a,b"}).unit_logliks(COLUMNS, seperator=";")
