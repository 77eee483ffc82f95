import os
import stat

import pytest

import symem
from symem import OptionError
from symem.api import files


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    target = tmp_path / "fit.json"
    target.write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OptionError, match="fit.json: No space left"):
        files.write_text(target, "new")
    assert target.read_text() == "old" and list(tmp_path.iterdir()) == [target]


def test_links_and_permissions_survive(tmp_path):
    target, link = tmp_path / "real", tmp_path / "link"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)
    files.write_text(link, "μ")
    assert link.is_symlink() and target.read_text(encoding="utf-8") == "μ"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@pytest.mark.parametrize(("name", "words"), [("", "folder"), ("absent/fit.json", "folder does not exist")])
def test_an_unusable_place_is_refused_beforehand(tmp_path, name, words):
    with pytest.raises(OptionError, match=words):
        files.check_writable(tmp_path / name)


def test_no_output_replaces_an_input(tmp_path):
    (tmp_path / "data").mkdir()
    source, data, init, saved = (tmp_path / name for name in ("m.em", "data/a.csv", "init.json", "fit.json"))
    contents = {source: "dim N\nparam m : real\nobserved x[i in N] ~ Normal(m, 1)", data: "x\n1\n3\n", init: '{"m": 0}'}
    for path, text in contents.items():
        path.write_text(text)
    (tmp_path / "link").symlink_to(data)
    model = symem.load(source)
    fit, selection = model.fit(data.parent, init=init, output=saved), symem.select(source, data, init=init)
    writers = [fit.save, selection.save, selection.best.save, lambda path: fit.report(data, path)]
    writers.append(lambda path: model.fit(tmp_path / "data/*.csv", init=init, output=path))
    attempts = [(write, path) for write in writers for path in (*contents, tmp_path / "link")]
    for write, path in [*attempts, (model.compile, source), (lambda p: symem.load_fit(saved).report(data, p), saved)]:
        with pytest.raises(OptionError, match="overwrite"):
            write(path)
    assert {path: path.read_text() for path in contents} == contents
    assert model.fit(data, init=saved, output=saved).params["m"] == pytest.approx(2)  # resuming is no loss
