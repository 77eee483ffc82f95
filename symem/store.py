"""Values in the user's cache folder, one to a file. Whatever goes wrong with a file, its value is made again.

A file's name is a digest of its key, of symem's own source and of the libraries that write code. It holds a checksum
and a pickle, and appears whole, by renaming. A pickle can run code, so a folder that others can write to is not used.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from platformdirs import user_cache_path

Value = TypeVar("Value")

MOST_BYTES = 100_000_000
_SUFFIX = ".symem"  # no other file in the folder is ever removed
_CHECKSUM_BYTES = 32
_written: dict[Path, int] = {}  # the bytes that this process has put in each folder since it last pruned it


def stored(key: object, make: Callable[[], Value], keep: Callable[[Value], bool] = lambda _: True) -> Value:
    """The value that is under the `repr` of this key; or else `make()`, which is put there if it is one to `keep`."""
    folder = _folder()
    if folder is None:
        return make()
    path = folder / (hashlib.sha256(_fingerprint() + ascii(key).encode()).hexdigest()[:40] + _SUFFIX)
    with suppress(OSError):
        content = path.read_bytes()
        if content[:_CHECKSUM_BYTES] == _checksum(path, body := content[_CHECKSUM_BYTES:]):
            with suppress(OSError):
                os.utime(path)
            return pickle.loads(body)
    value = make()
    with suppress(OSError):
        if keep(value) and _is_unedited(len(sys.modules)):
            _write(path, pickle.dumps(value))
    return value


def _folder() -> Path | None:
    """That of `SYMEM_CACHE`, or the system's usual one. None if it is off, or is not private."""
    asked = os.environ.get("SYMEM_CACHE")
    if asked == "off":
        return None
    try:
        folder = Path(asked) if asked else user_cache_path("symem", appauthor=False)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):  # the latter, where the user has no home
        return None
    is_private = os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)
    return folder if is_private else None


def _checksum(path: Path, body: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + body).digest()


def _write(path: Path, body: bytes) -> None:
    folder, room = path.parent, MOST_BYTES // 8
    if len(body) > room:
        return
    if _written.get(folder, room) + len(body) > room:
        _prune(folder, MOST_BYTES - room)
        _written[folder] = 0
    _written[folder] += _CHECKSUM_BYTES + len(body)
    draft = folder / (os.urandom(8).hex() + _SUFFIX)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(_checksum(path, body) + body)
    os.replace(draft, path)


def _prune(folder: Path, most: int) -> None:
    """Remove the entries that were used longest ago, until the rest hold at most so many bytes."""
    entries = []
    for entry in os.scandir(folder):
        with suppress(OSError):  # another process may be pruning too
            if entry.name.endswith(_SUFFIX):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    for _, size, name in sorted(entries, reverse=True):
        most -= size
        if most < 0:
            with suppress(OSError):
                os.remove(name)


def _source_files() -> list[str]:
    package = Path(__file__).parent
    roots = [package] if (package / "grammars").is_dir() else [package, package.parent / "grammars"]
    folders = (found for root in roots for found in os.walk(root))
    return sorted(os.path.join(at, n) for at, _, names in folders for n in names if n.endswith((".py", ".em", ".lark")))


def _versions(files: list[str]) -> list[tuple[str, int, int]]:
    return [(name, (status := os.stat(name)).st_mtime_ns, status.st_size) for name in files]


_FIRST_VERSIONS = _versions(_source_files())


@cache
def _fingerprint() -> bytes:
    """A library is known by the date and size of its first file, as importing it would take longer than a fit."""
    libraries = [spec.origin for spec in map(find_spec, ("lark", "llvmlite", "numpy", "sympy")) if spec and spec.origin]
    digest = hashlib.sha256(ascii((sys.version, sys.flags.optimize, _versions(libraries))).encode())
    for name, *_ in _FIRST_VERSIONS:
        with suppress(OSError), open(name, "rb") as file:
            digest.update(file.read() + b"\0")
    return digest.digest()


@lru_cache(maxsize=1)
def _is_unedited(modules: int) -> bool:
    """Whether the source is as it was. If not, the `modules` that are loaded may be a mixture of two versions."""
    return _versions([name for name, *_ in _FIRST_VERSIONS]) == _FIRST_VERSIONS
