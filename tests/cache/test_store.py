"""The cache folder: bounded, private, and never the cause of a wrong value."""

import os

import pytest

from symem import store
from symem.store import stored


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMEM_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_value_is_made_once_for_each_key(folder):
    assert [stored("a", lambda: 1), stored("a", lambda: 2), stored("b", lambda: 3)] == [1, 1, 3]
    assert {path.stat().st_mode & 0o077 for path in [folder, *folder.iterdir()]} == {0}


def test_a_value_that_is_not_to_be_kept_is_made_again(folder):
    assert [stored("a", lambda n=n: n, keep=lambda value: value > 1) for n in (1, 2, 3)] == [1, 2, 2]


def test_another_source_has_other_entries(folder, monkeypatch):
    stored("a", lambda: 1)
    monkeypatch.setattr(store, "_fingerprint", lambda: b"edited")
    assert stored("a", lambda: 2) == 2


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b.replace(b"right", b"wrong")])
def test_a_damaged_entry_is_replaced(folder, damage):
    stored("a", lambda: "right")
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert [stored("a", lambda: "anew"), stored("a", lambda: "again")] == ["anew", "anew"]


def test_it_can_be_off_or_impossible_to_write(folder, monkeypatch):
    folder.write_text("a file is in the way")
    assert [stored("a", lambda: 1), stored("a", lambda: 2)] == [1, 2]
    monkeypatch.setenv("SYMEM_CACHE", "off")
    monkeypatch.chdir(folder.parent)
    assert [stored("a", lambda: 1), stored("a", lambda: 2)] == [1, 2]
    assert os.listdir() == ["cache"]


def test_a_folder_that_others_can_write_to_is_not_read(folder):
    stored("a", lambda: 1)
    folder.chmod(0o777)
    assert stored("a", lambda: 2) == 2


def test_the_oldest_entries_make_room_and_other_files_stay(folder, monkeypatch):
    monkeypatch.setattr(store, "MOST_BYTES", 20_000)
    folder.mkdir(0o700)
    (folder / "notes.txt").write_text("mine")
    for n in range(60):
        stored(n, lambda: bytes(1000))
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 20_000
    assert stored(59, lambda: None) and stored(0, lambda: None) is None
    assert (folder / "notes.txt").read_text() == "mine"
