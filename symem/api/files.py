"""Reading and writing whole text files, with refusals that name the cause."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..runtime.errors import DataError, OptionError, SymemError

PathLike = str | os.PathLike[str]


def read_text(path: PathLike, what: str, refusal: type[SymemError]) -> str:
    if not isinstance(path, str | os.PathLike):
        raise refusal(f"cannot read {what}: a file's path is needed, not {type(path).__name__}")
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise refusal(f"cannot read {what} {os.fspath(path)}: it is not UTF-8 text") from None
    except OSError as error:
        raise refusal(f"cannot read {what} {os.fspath(path)}: {error.strerror}") from None


def write_text(path: PathLike, text: str, inputs: Iterable[Path] = ()) -> None:
    """Write UTF-8 text, but never over one of `inputs`."""
    _protect(path, inputs)
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Where to write a file's new content, which replaces the old in one step, so that nobody ever finds half of it."""
    with _refusing(path):
        if _is_stream(path):
            yield Path(path)
            return
        target = Path(path).resolve()
        with _draft_beside(target) as draft:
            yield draft
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)


def input_files(*sources: Any) -> tuple[Path, ...]:
    """The files behind each source that is a path, a folder or a glob. Frames, dicts and None have none."""
    from ..data.files import data_files

    files: list[Path] = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            with suppress(DataError):  # whatever reads the source will say that it is absent
                files += [path.absolute() for path in data_files(os.fspath(source))]
    return tuple(files)


def _protect(path: PathLike, inputs: Iterable[Path]) -> None:
    with _refusing(path):
        if os.path.isfile(path) and any(file.exists() and file.samefile(path) for file in inputs):
            raise OptionError(f"writing {os.fspath(path)} would overwrite a file that symem reads. Choose another name")


def check_writable(path: PathLike, inputs: Iterable[Path] = ()) -> None:
    """Refuse now what `write_text` would refuse after a long wait."""
    _protect(path, inputs)
    with _refusing(path):
        if not _is_stream(path):
            with _draft_beside(Path(path).resolve()):
                pass


def _is_stream(path: PathLike) -> bool:
    """Whether it is a pipe or a device, which must be written to and not replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _draft_beside(target: Path) -> Iterator[Path]:
    draft = target.with_name(f".symem-{secrets.token_hex(6)}.tmp")
    draft.touch(exist_ok=False)
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _refusing(path: PathLike) -> Iterator[None]:
    if not isinstance(path, str | os.PathLike):
        raise OptionError(f"to write a file, its path is needed, not {type(path).__name__}")
    name = os.fspath(path)
    if Path(name).is_dir() or name.endswith(os.sep):
        raise OptionError(f"cannot write {name or repr(name)}: that is a folder, and a file's name is needed")
    if os.path.exists(name) and not os.access(name, os.W_OK):
        raise OptionError(f"cannot write {name}: it is read-only")
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = "its folder does not exist" if isinstance(error, FileNotFoundError) else error.strerror
        raise OptionError(f"cannot write {name}: {cause}") from None
