import shlex
from functools import cache

import pytest
from click.testing import CliRunner

import symem
from symem.api.gallery import examples
from symem.cli import main


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """An example's fit, as saved and loaded again, and the path of its data."""

    @cache
    def fitted(name):
        found, saved = examples()[name], str(tmp_path_factory.mktemp("fits") / "fit.json")
        data = str(found.folder / "data.csv")
        options = [*shlex.split(found.options), "--starts", "3", "-o", saved]
        assert CliRunner().invoke(main, ["fit", str(found.folder / "model.em"), data, *options]).exit_code == 0
        return symem.load_fit(saved), data

    return fitted
