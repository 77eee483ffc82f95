import os
import stat

import pytest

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
