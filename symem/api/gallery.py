"""The examples that come with symem. Each is a folder with a model, its data, and a note on both."""

import difflib
import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from ..runtime.errors import OptionError

MODEL, DATA, NOTE = "model.em", "data.csv", "example.toml"


@dataclass(frozen=True)
class Example:
    folder: Path
    about: str
    credit: str  # where the data are from
    options: str  # of `symem fit`, as typed in a shell

    @property
    def name(self) -> str:
        return self.folder.name

    def copy_here(self) -> None:
        """Into a new folder of its own name. Nothing that exists is touched."""
        try:
            Path(self.name).mkdir()
            for file in (MODEL, DATA, NOTE):
                shutil.copyfile(self.folder / file, Path(self.name, file))
        except FileExistsError:
            raise OptionError(f"{self.name} is already here. Move it away, or run this in another folder") from None
        except OSError as error:
            raise OptionError(f"cannot copy {self.name} here: {error.strerror}") from None


def examples() -> dict[str, Example]:
    # A wheel has the folder inside the package, and a checkout has it beside the package.
    package = Path(__file__).parents[1]
    gallery = package / "examples" if (package / "examples").is_dir() else package.parent / "examples"
    return {
        note.parent.name: Example(note.parent, **tomllib.loads(note.read_text(encoding="utf-8")))
        for note in sorted(gallery.glob(f"*/{NOTE}"))
    }


def find_example(name: str) -> Example:
    known = examples()
    if name not in known:
        near = [other for other in known if name.lower() in other] or difflib.get_close_matches(name.lower(), known)
        hint = f"Did you mean {near[0]!r}?" if near else "'symem new' lists them."
        raise OptionError(f"there is no example called {name!r}. {hint}")
    return known[name]
