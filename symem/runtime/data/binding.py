"""Arrays by variable name -> Dataset."""

import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError
from ..schema import TABLE, Array, Arrays, Schema, Variable
from .cautions import cautions_of, dropped_caution
from .cell_checks import check_cell_domain, check_gaps, check_new_levels, check_weight_cells, fill_gaps, harmless_value
from .cells import Coded, Origin, cell_numbers, code_cells, label_positions, number_words, short_quote, sorted_labels
from .dataset import Dataset
from .dimensions import DimBook, checked_settings, const_arrays
from .grouping import (
    by_group,
    check_constant,
    first_disagreement,
    has_row_cells,
    leading_factors,
    run_beginnings,
    unit_order,
)
from .list_binding import ListBinder
from .sources import admits_truth, count_rows, data_variables, listed_levels, row_weights, source_cells
from .times import time_ranks


def bind_arrays(
    schema: Schema,
    arrays: Mapping[str, ArrayLike],
    *,
    settings: Mapping[str, Any] | None = None,
    weights: ArrayLike | None = None,
    labelled: Collection[str] = (),
    columns: Mapping[str, Sequence[str]] | None = None,
    known_levels: Mapping[str, Sequence[str]] | None = None,
    known_sizes: Mapping[str, int] | None = None,
    keep_unweighted: bool = False,
    observed: bool = True,
    n_rows: int | None = None,
    weights_name: str = "weights",
    drop_incomplete: bool = False,
    dates: Mapping[str, Array] | None = None,
) -> Dataset:
    """Check, code and order a table. The given arrays are never written to.

    `arrays` has an entry for each row, first axis, of every input, observed variable, `labelled` latent and of the
    `by` column. `columns` and `weights_name` say where they were read from. `known_levels` and `known_sizes` are a
    saved fit's, which the codes then follow. With `observed=False` only the inputs are bound, and `n_rows` gives the
    number of rows if there are none. `drop_incomplete` leaves out the rows with a gap that cannot be integrated out.
    `dates` are columns, by name, whose order within each sequence is to be checked.
    """
    chosen = checked_settings(schema, settings)
    variables = data_variables(schema, labelled, observed=observed)
    names = {name: list(given) for name, given in (columns or {}).items()}
    cells = {name: source_cells(schema, variable, arrays) for name, variable in variables.items()}
    count = count_rows({name: cells[name] for name in cells if has_row_cells(schema, variables[name])}, n_rows)
    book = DimBook(schema, chosen, known_levels or {}, known_sizes or {})
    binder = Binder(schema, book, variables, cells, names, count, fitting=not (known_levels or known_sizes))
    if weights is not None:
        binder.weigh(row_weights(weights, count, weights_name), weights_name, keep_unweighted)
    incomplete = binder.incomplete_rows() if drop_incomplete else np.zeros(0, dtype=bool)
    dropped = dropped_caution(schema, int(incomplete.sum()), len(incomplete))
    if dropped:
        binder.keep(np.flatnonzero(~incomplete))
    binder.settle_dims(const_arrays(schema, chosen))
    binder.order_rows()
    data = binder.dataset()
    dates = {schema.along: cells[schema.along]} if schema.along else dates or {}
    in_order = {name: column[data.members[schema.rows]] for name, column in dates.items()}
    return replace(data, cautions=(*dropped, *cautions_of(data, in_order)))


def _places(count: int) -> Array:
    return np.arange(count, dtype=np.int32 if count < 2**31 else np.intp)


class Binder:
    """The steps of one binding. Until the last, every array has an entry for each kept row, on its last axis."""

    def __init__(
        self,
        schema: Schema,
        book: DimBook,
        variables: dict[str, Variable],
        cells: Arrays,
        columns: dict[str, list[str]],
        count: int,
        *,
        fitting: bool,
    ) -> None:
        listed = {name: cells[name] for name, variable in variables.items() if schema.is_list(variable)}
        binder = weakref.proxy(self)  # a cycle would keep each streamed chunk until the collector ran
        self.lists = ListBinder(schema, book, listed, lambda name: binder.origin(name))
        variables = {name: variable for name, variable in variables.items() if name not in listed}
        self.schema, self.book, self.variables, self.cells = schema, book, variables, cells
        self.columns, self.fitting = columns, fitting
        self.leading = leading_factors(schema)
        self.chain = () if schema.is_crossed else schema.factors  # of groups that lie inside one another
        self.by_row = {name for name, variable in variables.items() if has_row_cells(schema, variable)}
        self.rows: Array | None = None  # the kept rows' places in the input; None for all, in order
        self.weights: Array = np.broadcast_to(1.0, count)  # a view, which takes no memory
        self.coded = {
            name: code_cells(cells[name], listed_levels(schema, variable.of, book.levels))
            for name, variable in variables.items()
            if _is_coded(variable)
        }
        self.consts: Arrays = {}
        self.sequences: Array | None = None

    def origin(self, name: str) -> Origin:
        return Origin(
            name, self.columns.get(name, ()), self.rows if name in {*self.by_row, *self.lists.columns} else None
        )

    def keep(self, positions: Array) -> None:
        """Select or reorder the rows. Numbers wait until `numbers`, so that they are copied only once."""
        self.rows = positions if self.rows is None else self.rows[positions]
        self.weights = self.weights[positions]
        self.lists.keep(positions)
        for name in self.by_row & self.coded.keys():
            self.coded[name] = replace(self.coded[name], codes=np.take(self.coded[name].codes, positions, axis=-1))

    def numbers(self, name: str) -> Array:
        values = self._unchecked_numbers(name)
        if self.variables[name].bound:
            values = np.where(np.isinf(values), np.nan, values)
        check_cell_domain(self.variables[name], values, self.origin(name))
        return values

    def _unchecked_numbers(self, name: str) -> Array:
        origin, cells = self.origin(name), self.cells[name]
        if origin.rows is not None:
            cells = _gather_rows(cells, origin.rows)
        return cell_numbers(cells, origin, truth=admits_truth(self.variables[name]))

    def incomplete_rows(self) -> Array:
        """Whether each kept row has a gap in an input, or in an observation that another statement reads."""
        incomplete = np.zeros(len(self.weights), dtype=bool)
        for name, variable in self.variables.items():
            needed = (variable.role == "input" and not variable.bound) or (
                variable.role == "observed" and variable.read
            )
            if name in self.by_row and needed:
                gaps = self.coded[name].codes < 0 if name in self.coded else np.isnan(self._unchecked_numbers(name))
                incomplete |= gaps.any(axis=tuple(range(gaps.ndim - 1)))
        for name in self.lists.columns:
            incomplete |= self.lists.gaps(name)
        return incomplete

    def weigh(self, weights: Array, name: str, keep_unweighted: bool) -> None:
        origin = Origin(name)
        check_weight_cells(weights, origin)
        self.weights = weights
        self.check_unit_weights(origin)
        if not keep_unweighted and not weights.all():
            self.keep(np.flatnonzero(weights))

    def check_unit_weights(self, origin: Origin) -> None:
        weights = self.weights
        factor = self.leading.get(self.schema.repeated, self.schema.by)
        if factor is not None:
            units = self.coded[factor]
            check_constant(
                weights,
                units.codes >= 0,
                np.maximum(units.codes, 0),
                origin,
                show=number_words,
                rule=lambda unit: f"weights must be constant within {factor} {short_quote(units.labels[unit])}",
            )
        elif self.schema.sequential:
            rule = "all the rows are one sequence, and weights must be constant within it"
            check_constant(
                weights, None, np.zeros(len(weights), np.intp), origin, show=number_words, rule=lambda _: rule
            )

    def settle_dims(self, consts: Arrays) -> None:
        """Settle every size, and turn labels into the positions of their levels."""
        self.consts = consts
        self.book.settle(self.schema.rows, len(self.weights), f"the data has {len(self.weights)} rows")
        for name, coded in self.coded.items():
            check_gaps(self.variables[name], coded.codes < 0, self.origin(name), fitting=self.fitting)
        self.lists.settle_lengths()
        for name in self._observed_first():
            self._settle_axes(name)
        for dim in self.schema.dims.values():
            if dim.top is not None and dim.top not in self.schema.dims:
                tops = consts[dim.top] if dim.top in consts else np.nan_to_num(self.numbers(dim.top))
                self.book.settle_top(dim.name, float(tops.max()))
        for of in dict.fromkeys(self._declared(name).of for name in (*self.coded, *self.lists.columns)):
            if of is not None and of not in self.schema.lists:
                self._settle_levels(of)
        for name in self.variables.keys() - self.by_row:
            shape = np.moveaxis(self.cells[name], -1, 0).shape
            for dim_name, size in zip(self.variables[name].dims, shape, strict=False):
                self.book.settle(dim_name, size, f"'{name}' has {size} entries along {dim_name}")
        self.book.finish(consts)
        self.coded = {name: self._as_levels(name, coded, self.origin(name)) for name, coded in self.coded.items()}

    def _declared(self, name: str) -> Variable:
        return self.variables.get(name) or self.schema.variables[name]

    def _observed_first(self) -> list[str]:
        """The variables with an entry for each row, observed ones first: their columns name a shared axis."""
        names = [name for name in self.variables if name in self.by_row]
        return sorted(names, key=lambda name: self.variables[name].role != "observed")

    def _settle_axes(self, name: str) -> None:
        dims = self.variables[name].dims[1:]
        for dim, size in zip(dims, self.cells[name].shape, strict=False):
            self.book.settle_axis(dim, size, name, self.columns.get(name, ()) if len(dims) == 1 else ())

    def _settle_levels(self, dim: str) -> None:
        names = [name for name in (*self.coded, *self.lists.columns) if self._declared(name).of == dim]
        labels: set[str] = set()
        for name in names:
            coded = self.coded.get(name) or self.lists.coded(name)
            if self.schema.dims[dim].levels is None:
                check_new_levels(coded, self.origin(name) if name in self.coded else self.lists.origin(name))
            labels.update(coded.used_labels())
        source = " and ".join(self.origin(name).whole() for name in names)
        if all(self._declared(name).role == "latent" for name in names):
            self.book.settle_labels(dim, labels, source)
        else:
            self.book.settle_values(dim, labels, source)

    def _as_levels(self, name: str, coded: Coded, origin: Origin) -> Coded:
        dim = self._declared(name).of
        if dim in self.schema.lists:
            return self.lists.positions(str(dim), coded, origin)
        levels = sorted_labels(coded.used_labels()) if dim is None else self.book.names(dim)
        codes = np.append(label_positions(coded.labels, levels), -1)[coded.codes]
        unknown = (codes < 0) & (coded.codes >= 0)
        if unknown.any():
            at = origin.earliest(unknown)
            label = short_quote(coded.labels[coded.codes[at]])
            raise DataError(f"{origin.cell(at)}: {label} {self.book.unknown_level_words(str(dim))}")
        return Coded(codes, levels)

    def order_rows(self) -> None:
        schema = self.schema
        keys = [*reversed(self.chain), *([schema.by] if schema.by else [])]
        if schema.sequential and self.chain:
            self._check_sequences_are_nested()
        times = [self._time_ranks(schema.along)] if schema.along else []
        order = unit_order([*(self.coded[name].codes for name in keys), *times])
        if order is not None:
            self.keep(order)
        if schema.sequential:
            self.sequences = self.coded[schema.by].codes if schema.by else np.zeros(len(self.weights), np.intp)

    def _time_ranks(self, name: str) -> Array:
        """Each row's place in time. Levels that the model lists are in order already."""
        if name not in self.coded:
            return np.unique(self.numbers(name), return_inverse=True)[1]
        dim = self.variables[name].of
        if dim is not None and self.schema.dims[dim].levels is not None:
            return self.coded[name].codes
        return time_ranks(self.coded[name], self.origin(name))

    def _check_sequences_are_nested(self) -> None:
        factor, by = self.chain[0], self.schema.by
        groups = self.coded[factor]
        if by is not None:
            self._check_constant_within(factor, groups.codes, None, by, "each sequence must lie inside one group")
        elif first_disagreement(groups.codes, None, np.zeros_like(groups.codes), self.origin(factor)):
            raise DataError(
                f"all the rows are one sequence, so a lag would reach from one {factor} into the next. To make a "
                f"sequence of each, declare `dim {self.schema.rows} by {factor}`."
            )

    def _check_constant_within(self, name: str, values: Array, filled: Array | None, factor: str, why: str) -> None:
        groups = self.coded[factor]
        check_constant(
            values,
            filled,
            groups.codes,
            self.origin(name),
            show=lambda value: (
                short_quote(self.coded[name].labels[value]) if name in self.coded else number_words(value)
            ),
            rule=lambda group: f"it must be constant within {factor} {short_quote(groups.labels[group])}: {why}",
        )

    def dataset(self) -> Dataset:
        schema, count = self.schema, len(self.weights)
        sizes = {dim: self.book.sizes[dim] for dim in schema.dims if dim in self.book.sizes}
        sizes |= {TABLE: 1} if schema.is_one_unit else {}
        members = {plate: _places(sizes[plate]) for plate in schema.plates}
        if self.rows is not None:
            members[schema.rows] = self.rows
        self._check_other_group_factors()
        arrays, seen = self.consts | self.lists.arrays(self._as_levels), {}
        for name, variable in self.variables.items():
            if name in schema.variables:
                arrays[name], missing = self._bound(variable)
                if missing is not None:
                    seen[name] = (~missing).astype(np.float64)
        first, unit_starts = None, None
        if self.sequences is not None:
            first = run_beginnings(self.sequences).astype(np.float64)
            unit_starts = np.append(np.flatnonzero(first), count)
        if schema.is_one_unit:
            unit_starts = np.array([0, count])
        elif schema.nesting:
            lengths = np.bincount(self.coded[schema.nesting[-1]].codes, minlength=self.book.sizes[schema.plates[-1]])
            unit_starts = np.concatenate(([0], np.cumsum(lengths)))
        repeated = schema.plates[: schema.plates.index(schema.repeated) + 1]
        weights = {p: self._weights_of(p) if p in repeated else np.ones(sizes[p]) for p in schema.plates}
        levels = {dim: self.book.levels[dim] for dim in schema.dims if dim in self.book.levels}
        return Dataset(schema, sizes, levels, arrays, seen, weights, first, unit_starts, members, self.columns)

    def _weights_of(self, dim: str) -> Array:
        if dim == self.schema.rows:
            return self.weights
        weights = np.zeros(self.book.sizes[dim])
        weights[self.coded[self.leading[dim]].codes] = self.weights
        return weights

    def _check_other_group_factors(self) -> None:
        """Groups must nest, and no second factor may point outside a row's own group, as tiles hold no others."""
        for inner, outer in pairwise(self.chain):
            self._check_constant_within(outer, self.coded[outer].codes, None, inner, "groups with latents must nest")
        for name, coded in self.coded.items():
            plate = str(self.variables[name].of)
            if plate in self.schema.plates and name not in self.chain and not self.schema.is_one_unit:
                faults = coded.codes != self.coded[self.leading[plate]].codes
                if faults.any():
                    raise DataError(
                        f"{self.origin(name).cell(self.origin(name).earliest(faults))} names another {plate} than "
                        f"'{self.leading[plate]}' does, but {plate} has latents, so a row can belong to only one. "
                        f"Give '{name}' a dim of its own."
                    )

    def _bound(self, variable: Variable) -> tuple[Array, Array | None]:
        """A variable's finished array, and where it is missing if that is to be recorded."""
        name = variable.name
        values = self.coded[name].codes if name in self.coded else self.numbers(name)
        missing = values < 0 if name in self.coded else np.isnan(values)
        check_gaps(variable, missing, self.origin(name), fitting=self.fitting)
        dim = variable.dims[0] if variable.dims else ""
        if name in self.by_row and dim != self.schema.rows:
            values, missing = self._grouped(variable, values, missing)
        if missing.any():
            values = values.copy() if np.may_share_memory(values, self.cells[name]) else values
            weights = self._weights_of(dim) if name in self.by_row else np.ones(values.shape[-1])
            fill_gaps(variable, values, missing, weights)
        if variable.role == "latent":
            values = values.astype(np.intp, copy=False)
        if dim not in self.schema.plates:
            shape = tuple(self.book.sizes[axis] for axis in variable.dims)
            values, missing = (np.moveaxis(part, -1, 0).reshape(shape).copy() for part in (values, missing))
        recorded = variable.role == "latent" or ((variable.role == "observed" or variable.bound) and missing.any())
        return values, missing if recorded else None

    def _grouped(self, variable: Variable, values: Array, missing: Array) -> tuple[Array, Array]:
        dim, factor = variable.dims[0], self.leading[variable.dims[0]]
        self._check_constant_within(variable.name, values, ~missing, factor, f"it has one value for each {dim}")
        values, missing = by_group(values, missing, self.coded[factor].codes, self.book.sizes[dim])
        # A group of a chain that has no rows is never read. Another factor may reach one that is crossed.
        is_read = self.schema.is_crossed if dim in self.schema.plates else self.fitting
        if variable.role == "input" and is_read and missing.any():
            level = self.book.names(dim)[Origin(dim).earliest(missing)[-1]]
            raise DataError(f"no row has {factor} {level!r}, so the input '{variable.name}' has no value for it")
        values[missing] = harmless_value(variable, values.shape)
        return values, missing


def _is_coded(variable: Variable) -> bool:
    return variable.domain == "level" or variable.role == "latent"


def _gather_rows(cells: Array, rows: Array) -> Array:
    """`cells[..., rows]` in C order, a column at a time, so that no second copy of the whole is made."""
    gathered = np.empty((*cells.shape[:-1], len(rows)), dtype=np.float64 if cells.dtype.kind in "biuf" else cells.dtype)
    for column in np.ndindex(cells.shape[:-1]):
        gathered[column] = cells[column][rows]
    return gathered
