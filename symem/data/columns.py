"""Which columns each variable reads: `--bind`, names and patterns."""

import fnmatch
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..runtime.data.cells import nearest_name_hint, some_names, unguarded
from ..runtime.errors import DataError, OptionError
from ..runtime.schema import Schema, Variable
from .table import Columns

Bind = Mapping[str, str | Sequence[Any]]
Found = list[tuple[str, int]]  # columns, each with the name to call it by and its position in the header


def column_key(name: str) -> str:
    """What the spellings of one column's name share."""
    return unguarded(unicodedata.normalize("NFC", name.strip())).casefold()


class Header:
    """Finds a table's columns by name, whatever their letter case."""

    def __init__(self, table: Columns) -> None:
        self.table = table
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(table.header):
            if name:
                self._places[column_key(name)].append(place)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._places

    def find(self, name: str, remedy: str = "") -> int:
        header, name = self.table.header, name.strip()
        if name not in self:
            names = [column for column in header if column]
            hint = self.table.advice(name) or nearest_name_hint(name, names) + remedy
            raise DataError(f"{self.table.name} has no column {name!r}. Its columns are {some_names(names)}.{hint}")
        places = self._places[column_key(name)]
        places = [place for place in places if header[place] == name] or places
        if len(places) > 1:
            raise DataError(
                f"{self.table.name} has {len(places)} columns named {name!r}, so it is not clear which to read. "
                "The first row must be a header that gives each its own name."
            )
        return places[0]

    def matching(self, pattern: str) -> Found:
        literal_brackets = column_key(pattern).replace("[", "[[]")
        names = [name for at, name in enumerate(self.table.header) if name and at not in self.table.index_columns]
        names = [name for name in names if fnmatch.fnmatchcase(column_key(name), literal_brackets)]
        if not names:
            raise DataError(
                f"no column of {self.table.name} matches {pattern!r}. "
                f"Its columns are {some_names(self.table.header)}.{self.table.advice(pattern)}"
            )
        return [(name, self.find(name)) for name in names]


def check_bound_names(schema: Schema, bind: Bind) -> None:
    readable = [variable.name for variable in schema.having("input", "observed", "latent")]
    readable += [column for column in (schema.by, schema.along) if column and column not in readable]
    for name in bind:
        if name not in readable:
            hint = nearest_name_hint(str(name), readable) or f" It has {some_names(readable)}."
            raise OptionError(f"--bind {name}: the model has no input, observed variable or latent of that name.{hint}")


def resolve_columns(header: Header, variables: Mapping[str, Variable], bind: Bind, taken: set[int]) -> dict[str, Found]:
    """The columns of each variable. `taken` holds those that have another use, which `*` leaves alone."""
    items = {name: _items(header, name, bind.get(name, [name])) for name in variables}
    greedy = [name for name in variables if items[name] == ["*"]]
    if len(greedy) > 1:
        raise OptionError(f"--bind: only one variable can take '*', but {some_names(greedy)} do")
    found = {name: _named(header, variables[name], items[name], name in bind) for name in items if name not in greedy}
    taken = taken | {place for columns in found.values() for _, place in columns}
    for name in greedy:
        found[name] = [(column, place) for column, place in header.matching("*") if place not in taken]
        if not found[name]:
            raise DataError(f"--bind '{name}=*': every column of {header.table.name} already has another use")
    for name, variable in variables.items():
        _check_count(variable, found[name])
    return {name: found[name] for name in variables}


def _items(header: Header, name: str, given: Any) -> list[str]:
    if isinstance(given, str):
        given = [given] if given in header else given.split(",")
    items = [str(item).strip() for item in (given if hasattr(given, "__iter__") else [given])]
    if not items or not all(items):
        raise OptionError(f"--bind {name}: a column's name is empty")
    return items


def _named(header: Header, variable: Variable, items: list[str], bound: bool) -> Found:
    example = (
        f"{variable.name}=COLUMN" if len(variable.dims) < 2 else f"{variable.name}=A,B,C or --bind '{variable.name}=*'"
    )
    remedy = "" if bound else f" To read '{variable.name}' from elsewhere, use --bind {example}."
    found: Found = []
    for item in items:
        is_pattern = item not in header and ("*" in item or "?" in item)
        found += header.matching(item) if is_pattern else [(item, header.find(item, remedy))]
    return found


def _check_count(variable: Variable, found: Found) -> None:
    names = [name for name, _ in found]
    if len({place for _, place in found}) < len(found):
        raise OptionError(f"--bind {variable.name}: a column is named twice in {some_names(names)}")
    if len(found) > 1 and len(variable.dims) != 2:
        remedy = "Name just one." if len(variable.dims) < 2 else "Give it as one array, in a dict, from Python."
        raise OptionError(
            f"--bind {variable.name}: '{variable.name}' has the axes [{', '.join(variable.dims)}], so it cannot read "
            f"{len(found)} columns ({some_names(names)}). {remedy}"
        )


def in_level_order(found: Found, levels: Sequence[str]) -> Found:
    """Columns that are an axis's own levels go in the levels' order. Any others stay as given."""
    for spelling in (str, column_key):
        by_name = {spelling(column[0]): column for column in found}
        if len(by_name) == len(found) and sorted(by_name) == sorted(map(spelling, levels)):
            return [by_name[spelling(level)] for level in levels]
    return found
