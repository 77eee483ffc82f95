"""Which arrays a model reads, and whether those that were given have the right shapes."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..errors import DataError, OptionError
from ..schema import Array, Arrays, Schema, Variable
from .cells import Origin, as_cells, cell_numbers, nearest_name_hint, some_names
from .grouping import check_data_axes
from .lists import list_cells


def data_variables(schema: Schema, labelled: Collection[str] = (), *, observed: bool = True) -> dict[str, Variable]:
    """What is read from the data. An undeclared `by` or `along` column appears as a factor of no dim."""
    for name in labelled:
        latent = schema.variables.get(name)
        if latent is None or latent.role != "latent":
            raise OptionError(f"labels were given for '{name}', which is not a latent of the model")
        if latent.of is None:
            why = "is continuous. Only a discrete latent takes labels."
            if latent.states:
                why = "is a count with no largest value. Declare it as observed, and leave its unknown cells empty."
            raise OptionError(f"labels were given for '{name}', which {why}")
    roles = ("input", "observed") if observed else ("input",)
    variables = {name: v for name, v in schema.variables.items() if v in schema.having(*roles) or name in labelled}
    for column in filter(None, (schema.by, schema.along)):
        variables.setdefault(column, Variable(column, "input", (schema.rows,), "level"))
    for variable in variables.values():
        check_data_axes(schema, variable)
    return variables


def listed_levels(schema: Schema, dim: str | None, known: Mapping[str, Sequence[str]] | None = None) -> tuple[str, ...]:
    """The levels of a dim that the model lists or quotes, or that are `known` from a saved fit."""
    if dim is None:
        return ()
    quoted = (level for of, level in schema.quoted if of == dim)
    return (*(schema.dims[dim].levels or (known or {}).get(dim, ())), *quoted)


def admits_truth(variable: Variable) -> bool:
    """Whether its cells may be spelt true and false."""
    return variable.domain == "binary" or variable.role == "input"


def source_cells(schema: Schema, variable: Variable, arrays: Mapping[str, ArrayLike]) -> Array:
    """A view of a variable's cells, with the first axis moved last. A list is one cell."""
    name, axes = variable.name, len(variable.dims)
    if not isinstance(arrays, Mapping):
        raise DataError(f"the data must be a dict of arrays by variable name, not {type(arrays).__name__}")
    if name not in arrays:
        keys = [str(key) for key in arrays]
        raise DataError(
            f"the data has no array '{name}'. It has {some_names(keys) or 'none'}.{nearest_name_hint(name, keys)}"
        )
    if schema.is_list(variable):
        return list_cells(name, arrays[name])
    cells = as_cells(name, arrays[name])
    if (cells.ndim, axes) == (1, 2):
        cells = cells[:, None]
    elif axes == 1 and cells.shape[1:] == (1,):
        cells = cells[:, 0]
    if cells.ndim != axes:
        raise DataError(
            f"'{name}' is declared with the axes [{', '.join(variable.dims)}], but its data has the shape {cells.shape}"
        )
    return np.moveaxis(np.atleast_1d(cells), 0, -1)


def count_rows(cells: Arrays, n_rows: int | None) -> int:
    """The one length of these arrays, or `n_rows` if there are none."""
    lengths = {name: array.shape[-1] for name, array in cells.items()}
    if not lengths:
        if not isinstance(n_rows, int | np.integer) or n_rows < 1:
            raise OptionError(f"the number of rows must be a whole number, 1 or more, not {n_rows}")
        return int(n_rows)
    (name, count), *others = lengths.items()
    for other, length in others:
        if length != count:
            raise DataError(
                f"'{name}' has {count} rows, but '{other}' has {length}. Each needs an entry for every row."
            )
    if count == 0:
        raise DataError("the data has no rows")
    return count


def row_weights(weights: ArrayLike, count: int, name: str) -> Array:
    cells = as_cells(name, weights)
    if cells.shape not in ((count,), (count, 1)):
        raise DataError(f"there must be one weight for each of the {count} rows, but their shape is {cells.shape}")
    return cell_numbers(cells.reshape(count), Origin(name))
