import pytest
from click.testing import CliRunner

from symem.api.gallery import examples
from symem.cli import main


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def new(*arguments):
    return CliRunner().invoke(main, ["new", *arguments], catch_exceptions=False)


def test_it_lists_each_example_and_copies_nothing(folder):
    lines = new().stdout.splitlines()
    assert [line.split(maxsplit=1) for line in lines[:-2]] == [[name, e.about] for name, e in examples().items()]
    assert not list(folder.iterdir())


def test_it_copies_the_model_with_its_data_and_their_credit(folder):
    output = new("abo").stdout
    original = examples()["abo"].folder
    assert {file.name: file.read_bytes() for file in (folder / "abo").iterdir()} == {
        file.name: file.read_bytes() for file in original.iterdir()
    }
    assert "Clarke et al. 1959" in output
    assert "symem fit abo/model.em abo/data.csv --weights count\n" in output


@pytest.mark.parametrize("mine", ["abo", "abo/model.em"])
def test_it_overwrites_nothing(folder, mine):
    (folder / mine).parent.mkdir(exist_ok=True)
    (folder / mine).write_text("mine")
    result = new("abo")
    assert result.exit_code == 2
    assert "abo is already here" in result.stderr
    assert [file.read_text() for file in folder.rglob("*") if file.is_file()] == ["mine"]


@pytest.mark.parametrize(
    ("name", "hint"),
    [("Faithful", "Did you mean 'old_faithful'?"), ("tobbit", "Did you mean 'tobit'?"), ("..", "'symem new' lists")],
)
def test_an_unknown_name_gets_a_hint(folder, name, hint):
    result = new(name)
    assert result.exit_code == 2
    assert hint in result.stderr
    assert not list(folder.iterdir())
