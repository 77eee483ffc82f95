"""Settling each dim's size and levels, from the declarations, `--set`, a saved fit and the data."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import DataError, ModelError, OptionError
from ..schema import Arrays, Schema, SizeRule
from .cells import label_positions, nearest_name_hint, number_words, some_names, sorted_labels

MAX_DIM_SIZE = 1_000_000
MAX_PARAM_ENTRIES = 20_000_000


def checked_settings(schema: Schema, settings: Mapping[str, Any] | None) -> dict[str, float]:
    """The values of `--set`: an int for each dim, and a float for each const."""
    settable = [dim.name for dim in schema.dims.values() if dim.name[0] != "#" and dim.name != schema.rows]
    settable += [const.name for const in schema.having("const")]
    checked: dict[str, float] = {}
    for name, given in (settings or {}).items():
        if name == schema.rows:
            raise OptionError(f"--set {name}: that is the number of rows, which the data gives")
        if name not in settable:
            raise OptionError(
                f"--set {name}: the model has no such dim or const.{_setting_hint(schema, name, settable)}"
            )
        if name in schema.lists:
            raise OptionError(f"--set {name}: that is the length of a list, which each row gives")
        try:
            value = float(given)
        except (TypeError, ValueError, OverflowError):
            value = math.nan
        if not math.isfinite(value):
            raise OptionError(f"--set {name}={given}: the value must be a finite number")
        if name in schema.dims:
            value = _checked_set_size(schema, name, value)
        elif schema.variables[name].dims:
            raise OptionError(f"--set {name}: that const is a table, and only a single number can be set")
        checked[name] = value
    return checked


def _setting_hint(schema: Schema, name: str, settable: list[str]) -> str:
    if name in schema.variables and schema.variables[name].role == "param":
        return f" '{name}' is a parameter: hold it with --fix, or start it with --init."
    return nearest_name_hint(str(name), settable) or (f" It has {some_names(settable)}." if settable else "")


def _checked_set_size(schema: Schema, name: str, value: float) -> int:
    option, levels = f"--set {name}={number_words(value)}", schema.dims[name].levels
    if not (value.is_integer() and 1 <= value <= MAX_DIM_SIZE):
        raise OptionError(f"{option}: a dim's size must be a whole number from 1 to {MAX_DIM_SIZE:,}")
    if levels is not None and value != len(levels):
        raise OptionError(f"{option}: the model names the {len(levels)} levels of {name}, so its size cannot be set")
    return int(value)


def const_arrays(schema: Schema, settings: Mapping[str, float]) -> Arrays:
    return {
        const.name: np.array(settings.get(const.name, const.value), dtype=np.intp if const.of else np.float64)
        for const in schema.having("const")
    }


class DimBook:
    """The sizes and levels that are settled so far, and what settled each."""

    def __init__(
        self,
        schema: Schema,
        settings: Mapping[str, float],
        known_levels: Mapping[str, Sequence[str]],
        known_sizes: Mapping[str, int],
    ) -> None:
        self.schema = schema
        self.sizes: dict[str, int] = {}
        self.levels: dict[str, list[str]] = {}
        self._causes: dict[str, str] = {}
        self._closed: set[str] = set()  # dims whose levels the data cannot add to
        self._saved: set[str] = set()
        self._known_sizes = known_sizes
        self._fresh = self._fresh_dims() if known_levels or known_sizes else set()
        for name, dim in schema.dims.items():
            if name == schema.rows or name in self._fresh or dim.top or dim.per:
                continue
            if dim.levels is not None:
                self._close(name, len(dim.levels), dim.levels, "the model names its levels")
            elif name in known_levels or name in known_sizes:
                size = len(known_levels[name]) if name in known_levels else int(known_sizes[name])
                self._close(name, size, known_levels.get(name), "that is its size in the fit")
                self._saved.add(name)
            elif dim.size is not None:
                cause = "--set says so" if name in settings else f"that is its default, which --set {name}=... changes"
                size = int(settings.get(name, dim.size))
                self._close(name, size, None, "the model fixes it" if name[0] == "#" else cause)
            elif name in settings:
                self.settle(name, int(settings[name]), "--set says so")

    def _fresh_dims(self) -> set[str]:
        """The group dims on which a fit holds nothing, so that new data may bring levels of its own."""
        schema = self.schema
        groups = {*schema.groups, schema.variables[schema.by].of if schema.by in schema.variables else None}
        held = {dim for variable in schema.having("param", "const") for dim in (*variable.dims, variable.of)}
        held |= {dim for latent in schema.having("latent") if latent.family == "Flat" for dim in latent.dims}
        return {dim for dim in groups - held if dim and schema.dims[dim].size is None and not schema.dims[dim].levels}

    def _close(self, dim: str, size: int, levels: Sequence[str] | None, cause: str) -> None:
        self.settle(dim, size, cause)
        self._closed.add(dim)
        if levels is not None:
            self.levels[dim] = list(levels)

    def names(self, dim: str) -> list[str]:
        """A dim's levels, which are 0, 1, ... where it has no others."""
        return self.levels[dim] if dim in self.levels else [str(place) for place in range(self.sizes[dim])]

    def settle(self, dim: str, size: int, cause: str) -> None:
        if self.sizes.setdefault(dim, size) != size:
            raise DataError(f"{cause}, but {dim} has size {self.sizes[dim]} ({self._causes[dim]})")
        self._causes.setdefault(dim, cause)

    def settle_axis(self, dim: str, size: int, name: str, columns: Sequence[str]) -> None:
        """An axis of a variable's data. The columns become its levels, unless the model relies on its numbering."""
        if size == 0:
            raise DataError(f"'{name}' has no columns")
        self.settle(dim, size, f"'{name}' has {size} column{'s' * (size != 1)}")
        numbered = dim in self._closed and (
            any(variable.of == dim for variable in self.schema.variables.values()) or dim in dict(self.schema.quoted)
        )
        if len(columns) == size and not numbered and dim[0] != "#":
            self.levels.setdefault(dim, list(columns))
        self._closed.add(dim)

    def settle_top(self, dim: str, largest: float) -> None:
        if not (largest.is_integer() and 0 <= largest < MAX_DIM_SIZE):
            raise DataError(
                f"'{self.schema.dims[dim].top}' is a latent's number of trials, so it must be a whole number from 0 "
                f"to {MAX_DIM_SIZE - 1:,}, not {number_words(largest)}"
            )
        size = int(largest) + 1
        if self.schema.variables[str(self.schema.dims[dim].top)].role == "input":
            size = max(size, self._known_sizes.get(dim, 0))
        self._close(dim, size, None, f"'{self.schema.dims[dim].top}' reaches {int(largest)}")

    def settle_values(self, dim: str, labels: set[str], source: str) -> None:
        """The distinct values of the factors and observations over a dim."""
        if dim in self._closed:
            return
        levels = sorted_labels(labels)
        if dim in self._fresh:
            quoted = sorted({level for of, level in self.schema.quoted if of == dim})
            places = label_positions(quoted, levels)
            levels += [level for level, place in zip(quoted, places, strict=True) if place < 0]
        self._close(dim, len(levels), levels, f"{len(levels)} distinct values occur in {source}")

    def settle_labels(self, dim: str, labels: set[str], source: str) -> None:
        """The labels of a latent, which name its dim's first levels where nothing else does."""
        if dim in self.levels or dim in self._saved or dim[0] == "#" or not labels:
            return
        levels = sorted_labels(labels)
        size = self.sizes.get(dim, len(levels))
        if len(levels) > size:
            raise DataError(
                f"{len(levels)} distinct labels occur in {source} ({some_names(levels)}), but {dim} has size {size}. "
                f"Mend the labels, or use --set {dim}={len(levels)}."
            )
        spare = (f"unlabelled {number}" for number in range(1, size + 1))
        self._close(dim, size, [*levels, *(name for name in spare if name not in labels)][:size], "the labels say so")

    def unknown_level_words(self, dim: str) -> str:
        if dim in self._saved and dim in self.levels:
            return f"is a level of {dim} that the fit never saw. It knows {some_names(self.levels[dim])}."
        if dim in self.levels:
            return f"is not a level of {dim}, which has {some_names(self.levels[dim])}."
        numbers = f"a whole number from 0 to {self.sizes[dim] - 1}"
        if dim[0] == "#":
            return f"is not {numbers}."
        return f"is not a level of {dim}, so not {numbers}. To take its levels from the data, declare `dim {dim}`."

    def finish(self, consts: Arrays) -> None:
        """Size what only the model's tables and lists can size, then check all that the model asks of the sizes."""
        for name, table in consts.items():
            self._check_table(name, table.shape)
        equalities = [rule for rule in self.schema.size_rules if rule.relation == "=="]
        for rule in equalities * len(equalities):
            if isinstance(rule.other, str) and rule.dim in self.sizes:
                self.sizes.setdefault(rule.other, self.sizes[rule.dim])
            elif isinstance(rule.other, int) or rule.other in self.sizes:
                self.sizes.setdefault(rule.dim, self._other_size(rule))
        for dim in self.schema.dims.values():
            if dim.top is not None and dim.top in self.schema.dims and dim.top in self.sizes:
                self.settle(dim.name, self.sizes[dim.top] + 1, f"{dim.top} has {self.sizes[dim.top]} cuts")
        self._check_all_sized()
        for rule in self.schema.size_rules:
            self._check_rule(rule)
        for name, level in self.schema.quoted:
            self._check_quoted(name, level)
        for const in self.schema.having("const"):
            table = consts[const.name]
            if const.of and table.size and not 0 <= table.min() <= table.max() < self.sizes[const.of]:
                raise DataError(
                    f"the const '{const.name}' holds a level beyond the {self.sizes[const.of]} of {const.of}"
                )
        self._check_param_entries()

    def _check_table(self, name: str, shape: tuple[int, ...]) -> None:
        const = self.schema.variables[name]
        if len(shape) != len(const.dims):
            raise ModelError(f"the const '{name}' on line {const.line} has {len(shape)} axes, not {len(const.dims)}")
        for dim, size in zip(const.dims, shape, strict=True):
            self.settle(dim, size, f"the const '{name}' on line {const.line} has {size} entries along {dim}")

    def _check_all_sized(self) -> None:
        used = {dim for variable in self.schema.variables.values() for dim in (*variable.dims, variable.of)}
        for dim in self.schema.dims:
            if dim not in self.sizes and (dim in used or dim[0] != "#"):
                raise OptionError(
                    f"nothing gives the size of {dim}. Declare it as `dim {dim} = 2`, say, or use --set {dim}=2."
                )

    def _other_size(self, rule: SizeRule) -> int:
        return self.sizes[rule.other] if isinstance(rule.other, str) else rule.other

    def _check_rule(self, rule: SizeRule) -> None:
        size, other = self.sizes[rule.dim], self._other_size(rule)
        if size == other if rule.relation == "==" else size > other:
            return
        wanted = other if rule.relation == "==" else f"at least {other + 1}"
        subject = "an axis" if rule.dim[0] == "#" else rule.dim
        cause = f" ({self._causes[rule.dim]})" if rule.dim in self._causes else ""
        raise DataError(f"{subject} has size {size}{cause}, but must have size {wanted}: {rule.reason}")

    def _check_quoted(self, dim: str, level: str) -> None:
        names = self.names(dim)
        place = int(label_positions([level], names)[0])
        if place < 0 or (names[place] != level and (dim, names[place]) in self.schema.quoted):
            raise DataError(
                f"the model quotes the level {level!r} of {dim}, whose levels are {some_names(names)}."
                + nearest_name_hint(level, names[:1000])
            )
        if names[place] != level:  # the same number, spelt another way: the model's spelling is the one looked up
            self.levels[dim] = [*names[:place], level, *names[place + 1 :]]

    def _check_param_entries(self) -> None:
        entries = {p.name: math.prod(self.sizes[dim] for dim in p.dims) for p in self.schema.having("param")}
        if sum(entries.values()) > MAX_PARAM_ENTRIES:
            largest = self.schema.variables[max(entries, key=entries.__getitem__)]
            shape = ", ".join(f"{dim}={self.sizes[dim]}" for dim in largest.dims)
            raise OptionError(
                f"'{largest.name}' would have {entries[largest.name]:,} entries ({shape}). "
                f"The limit for all the parameters together is {MAX_PARAM_ENTRIES:,}."
            )
