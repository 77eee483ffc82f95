"""Data drawn from a fit, as the columns of a table that can be fitted again with the same options."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..data import ReadOptions, load_dataset
from ..inference.lasting_latents import loaded_latents
from ..model.checked import CheckedModel
from ..runtime.data.binding import bind_arrays
from ..runtime.data.cells import some_names
from ..runtime.data.dataset import Dataset
from ..runtime.data.grouping import leading_factors
from ..runtime.data.lists import list_cell
from ..runtime.errors import OptionError
from ..runtime.parameters.layout import Layout
from ..runtime.schema import TABLE, Array, Arrays, Dim, Fix, Schema, Variable
from ..runtime.search.options import require_whole
from ..simulation.ancestral import draw_variables
from ..simulation.censoring import needs_recorded_values
from ..simulation.evaluator import as_declared
from ..simulation.units import MOST_ROWS, unweighted
from .raised_warnings import SymemWarning
from .result_file import Result

_SEQUENCES, _TIMES = "the sequences", "the times"  # dims, whose names no model can take


def template(
    model: CheckedModel,
    result: Result,
    n: int | None,
    like: Any,
    total: int | None,
    bind: Mapping[str, Any] | None,
    read: ReadOptions,
) -> Dataset:
    """The rows to fill: `n` of them, or those of `like`."""
    require_whole("n", n, least=1, most=MOST_ROWS)
    require_whole("total", total, least=0, most=2**53)
    if (n is None) == (like is None):
        raise OptionError("give either the number of rows (-n), or data whose layout to copy (--like)")
    counted = any(branch.name == "Multinomial" for draw in model.draws for branch in draw.branches)
    if total is not None and not counted:
        raise OptionError("--total is for a Multinomial, and the model has none")
    schema = _with_sequences_declared(model.schema)
    known = {"settings": result["set"], "known_levels": result["levels"], "known_sizes": result["dims"]}
    if n is not None:
        return _blank(model.schema, schema, n, known)
    data = load_dataset(
        schema,
        like,
        bind=bind,
        read=read,
        saved_bind=result["bind"],
        saved_weights=result["weights"],
        observed=(counted and total is None) or any(map(needs_recorded_values, model.draws)),
        **known,
    )
    for _, message in data.cautions:
        warnings.warn(message, SymemWarning, stacklevel=3)
    # A copy of a sequence needs a name of its own, which a dim that has parameters cannot give.
    tied = {dim for variable in schema.having("param", "const") for dim in (*variable.dims, variable.of)}
    return data if tied & _unit_dims(schema) else unweighted(data)


def simulated_columns(
    model: CheckedModel,
    result: Result,
    fixes: tuple[Fix, ...],
    data: Dataset,
    seed: int | None,
    total: int | None,
    latents: bool,
) -> dict[str, Array]:
    """A column for each that the fit read, in the order of the template's rows; with `latents`, theirs too."""
    require_whole("seed", seed, least=0)
    schema, theta = data.schema, Layout(data, fixes).check_init(result["params"])
    flat = [latent.name for latent in schema.having("latent") if latent.family == "Flat"]
    if flat and not set(flat) <= (saved := loaded_latents(schema, result)).keys():
        raise OptionError(f"the flat latent '{flat[0]}' has no law to draw it from, and this fit holds no value of it")
    theta |= {name: saved[name]["mean"][None] for name in flat}
    values = draw_variables(model, data, theta, np.random.default_rng(seed or 0), total)
    copies = _copy_numbers(data)
    order, members = np.lexsort((data.members[schema.rows], copies * (data.unit_starts is not None))), _members(data)
    columns: dict[str, Array] = {}
    for variable in schema.having("input", "observed", "latent"):
        name = variable.name
        if variable.role == "latent" and not latents and name not in result["bind"]:
            continue
        cells = _labelled(data, variable, values[name])
        if schema.is_list(variable):
            rows = zip(cells.tolist(), data.arrays[variable.dims[1]].astype(int), strict=True)
            cells = np.fromiter((list_cell(row[:length]) for row, length in rows), object, len(cells))
        if name in data.seen and variable.role == "latent" and not latents:
            cells = np.where(as_declared(data, name, data.seen[name]) > 0, cells.astype(object), np.array(None))
        shared = variable.role == "latent" and schema.plate_of(variable) == TABLE
        cells = np.broadcast_to(cells, (len(order), *cells.shape)) if shared else cells[members[variable.dims[0]]]
        if variable.of in _unit_dims(schema) and copies.any():
            cells = np.array([f"{label} #{copy + 1}" for label, copy in zip(cells, copies, strict=True)], dtype=object)
        for heading, column in _columns_of(data, variable, cells[order], result["bind"].get(name)):
            _add(columns, heading, column, variable)
    if result["weights"] is not None:
        columns.setdefault(result["weights"], data.weights[schema.rows][order])
    return columns


def _with_sequences_declared(schema: Schema) -> Schema:
    """With the columns that split and order the sequences as inputs, so that a dataset keeps them."""
    for column, dim in ((schema.along, _TIMES), (schema.by, _SEQUENCES)):
        if column is not None and column not in schema.variables:
            factor = Variable(column, "input", (schema.rows,), "level", dim)
            schema = replace(schema, dims=schema.dims | {dim: Dim(dim)}, variables={column: factor} | schema.variables)
    return schema


def _blank(declared: Schema, schema: Schema, n: int, known: dict[str, Any]) -> Dataset:
    inputs = [variable.name for variable in declared.having("input")]
    if inputs:
        raise OptionError(
            f"the model does not say how to draw its inputs ({some_names(inputs)}). "
            "Give data that hold them, with --like in place of -n"
        )
    one_sequence = {schema.by: np.ones(n)} if schema.by else {}
    one_sequence |= {schema.along: np.arange(1.0, n + 1)} if schema.along else {}
    return bind_arrays(schema, one_sequence, observed=False, n_rows=n, **known)


def _unit_dims(schema: Schema) -> set[str]:
    groups = () if schema.repeats_rows else schema.groups
    return {*groups, *([str(schema.variables[schema.by].of)] if schema.by else [])}


def _copy_numbers(data: Dataset) -> Array:
    """For each row, how many earlier rows came from the same one."""
    sources = data.members[data.schema.rows]
    order, numbers = np.argsort(sources, kind="stable"), np.empty(len(sources), np.intp)
    numbers[order] = np.arange(len(sources)) - np.searchsorted(sources[order], sources[order])
    return numbers


def _members(data: Dataset) -> Arrays:
    """For the rows and each dim of groups, the member that each row belongs to."""
    schema = data.schema
    members = {schema.rows: np.arange(data.sizes[schema.rows])}
    for dim, factor in leading_factors(schema).items():
        members[dim] = data.arrays[factor][members[schema.variables[factor].dims[0]]]
    return members


def _labelled(data: Dataset, variable: Variable, values: Array) -> Array:
    """Levels by name, and counts as integers."""
    if variable.of in data.members:
        values = data.members[variable.of][values]
    if variable.of in data.levels:
        return np.array(data.levels[variable.of], dtype=object)[values]
    whole = variable.domain in ("count", "binary") and np.abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values


def _columns_of(
    data: Dataset, variable: Variable, cells: Array, bound: list[str] | None
) -> Iterator[tuple[str, Array]]:
    flat = cells.reshape(len(cells), -1).T
    if bound is not None and len(bound) == len(flat):
        yield from zip(bound, flat, strict=True)
    elif bound is not None and len(bound) == 1:  # it was one array, in a dict
        yield bound[0], cells
    else:
        for place, column in zip(np.ndindex(cells.shape[1:]), flat, strict=True):
            pairs = zip(variable.dims[len(variable.dims) - len(place) :], place, strict=True)
            labels = [data.levels[dim][at] if dim in data.levels else str(at) for dim, at in pairs]
            yield "_".join([variable.name, *labels]), column


def _add(columns: dict[str, Array], heading: str, column: Array, variable: Variable) -> None:
    if heading in columns and not np.array_equal(columns[heading], column):
        raise OptionError(
            f"'{variable.name}' and another variable would both be written to the column {heading!r}, with different "
            "values. Fit again with a column for each"
        )
    columns[heading] = column


def as_table(columns: Mapping[str, Array]) -> dict[str, Array]:
    """With each array of several axes as numbered columns, which the pattern `NAME_*` binds."""
    pairs = [
        ("_".join([name, *map(str, place)]), cells[:, *place])
        for name, cells in columns.items()
        for place in np.ndindex(cells.shape[1:])
    ]
    repeated = [name for name, count in Counter(name for name, _ in pairs).items() if count > 1]
    if repeated:
        raise OptionError(f"two columns would both be called {repeated[0]!r}")
    return dict(pairs)
