"""Python names for a script: the user's own, and the printed symbols spelt in ASCII."""

from __future__ import annotations

import itertools
import keyword
import unicodedata
from collections.abc import Hashable, Iterable

from ...render.formulas.boxes import Letter
from ...render.formulas.greek import GREEK

_SPELLINGS = {letter: name for name, letter in GREEK.items()} | {
    "\u0302": "_hat",
    "\u0303": "_tilde",
    "′": "",
    ",": "_",
}


class Names:
    """Gives each thing a name that is no keyword, is not reserved, and differs from every other."""

    def __init__(self, reserved: Iterable[str]) -> None:
        self._taken = set(reserved)
        self._given: dict[Hashable, str] = {}

    def of(self, key: Hashable, wish: str) -> str:
        """The name of a thing, which is like the wish that was first made for it."""
        if key not in self._given:
            self._given[key] = self.new(wish)
        return self._given[key]

    def given(self, key: Hashable) -> str | None:
        return self._given.get(key)

    def new(self, wish: str, spare: str = "_2") -> str:
        """The wish if it is free, or else the wish with the `spare` ending or a number."""
        # Python reads a name in this normal form, in which two of the user's names may be one.
        signs = unicodedata.normalize("NFKC", wish)
        stem = "".join(sign if f"_{sign}".isidentifier() else "_" for sign in signs).strip("_")
        stem = stem if stem.isidentifier() else f"v{stem}"
        endings = itertools.chain(
            ["", "_" if keyword.iskeyword(stem) else spare], map("_{}".format, itertools.count(2))
        )
        options = (stem + ending for ending in endings)
        name = next(option for option in options if option not in self._taken and not keyword.iskeyword(option))
        self._taken.add(name)
        return name

    def user(self, name: str) -> str:
        """A declared name. Where Python or the script needs it, it gains an underscore."""
        if name not in self._given:
            self._given[name] = self.new(name, spare="_")
        return self._given[name]

    def local(self) -> Names:
        """For the names that only one function has."""
        return Names(self._taken)


def spelt(letter: Letter) -> str:
    """A printed symbol, such as `gamma` for γ."""
    return "_".join("".join(_SPELLINGS.get(sign, sign) for sign in part) for part in (letter.stem, letter.tag) if part)
