"""A result's standard errors, intervals and covariance matrix, as users hold them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..runtime.domains.registry import DOMAINS
from ..runtime.schema import Array, Arrays, Schema, Variable
from .result_file import Result

_NO_SHARE = 1e-12


@dataclass(frozen=True)
class Covariance:
    """Of the estimated entries, which `labels` names. An entry with no standard error has a row and a column of NaN."""

    labels: list[str]
    matrix: Array


def arrays_of(result: Result, key: str) -> Arrays | None:
    return _arrays(result[key]) if key in result else None


def stderr_of(result: Result) -> Arrays | None:
    return arrays_of(result, "stderr")


def intervals_of(result: Result) -> dict[str, tuple[Array, Array]] | None:
    if "intervals" not in result:
        return None
    lower, upper = (_arrays(result["intervals"][side]) for side in ("lower", "upper"))
    # JSON has no infinity, so an unbounded end is saved as null.
    return {
        name: (low, np.where(np.isnan(upper[name]) & ~np.isnan(low), np.inf, upper[name]))
        for name, low in lower.items()
    }


def covariance_of(result: Result) -> Covariance | None:
    if "covariance" not in result:
        return None
    labels = list(result["covariance"]["labels"])
    return Covariance(labels, np.array(result["covariance"]["matrix"], dtype=float).reshape(len(labels), len(labels)))


def reported(schema: Schema) -> list[Variable]:
    """What a table of estimates shows."""
    return [*schema.having("param"), *schema.derived]


def value_of(result: Result, name: str) -> Array:
    """Of a parameter or a derived quantity."""
    return np.array(result["params" if name in result["params"] else "derived"][name], dtype=float)


def shown_value(result: Result, variable: Variable) -> Array:
    """With 0 for the entries that lie on that boundary, which EM only approaches.

    A positive entry has units, so its size does not tell. The fit's warning does.
    """
    values, domain = value_of(result, variable.name), DOMAINS[variable.domain]
    errors = np.array(result.get("stderr", {}).get(variable.name, np.nan), dtype=float)
    zero = (values < _NO_SHARE) & domain.is_share
    if domain.low == 0 and not domain.is_share:
        told = [note["message"].partition(" heading for zero") for note in result["warnings"]]
        if subjects := " ".join(f" {subject}" for subject, found, _ in told if found):
            levels = labels_of(result, variable)
            zero = np.array(values < _NO_SHARE * values.max())
            for at in np.ndindex(values.shape):
                zero[at] |= any(f" {_entry(variable, levels, at)}{end}" in subjects for end in ", ")
    return np.where(zero & np.isnan(errors), 0.0, values)


def _entry(variable: Variable, levels: list[list[str]], at: tuple[int, ...]) -> str:
    label = ", ".join(str(axis[n]) for axis, n in zip(levels, at, strict=True))
    return f"{variable.name}[{label}]" if at else variable.name


def labels_of(result: Result, variable: Variable) -> list[list[str]]:
    """Along each of its axes. That of a list is in no result, and is numbered."""
    sizes = zip(variable.dims, value_of(result, variable.name).shape, strict=True)
    return [result["levels"].get(dim) or [str(at) for at in range(size)] for dim, size in sizes]


def absent_of(result: Result, name: str) -> Array:
    """Shaped like a parameter: the answers that an item never has, which tables leave out."""
    return np.broadcast_to(np.array(result.get("absent", {}).get(name, 0), dtype=bool), value_of(result, name).shape)


def has_sound_uncertainty(result: Result) -> bool:
    """Whether those of these keys that a loaded result has are as they were written."""
    try:
        covariance_of(result)
        for name in result["params"]:
            absent_of(result, name)
        stderr, intervals = stderr_of(result), intervals_of(result)
        if stderr is None or intervals is None:
            return stderr is None and intervals is None
        values = result["params"] | result.get("derived", {})
        shapes = ({np.shape(v), stderr[name].shape, *map(np.shape, intervals[name])} for name, v in values.items())
        described = isinstance(result["intervals"]["method"], str) and 0 < result["intervals"]["level"] < 1
        return described and all(len(shape) == 1 for shape in shapes)
    except (TypeError, ValueError, KeyError, AttributeError, OverflowError):
        return False


def error_rows(result: Result, param: Variable, most: int) -> tuple[list[str], Array]:
    """The first entries' names, and a row for each entry, which for those has the numbers of its line."""
    name, stderr, intervals = param.name, stderr_of(result) or {}, intervals_of(result) or {}
    tests = (np.array(result[key][name], dtype=float) for key in ("z", "p_values"))
    columns = (shown_value(result, param), stderr[name], *intervals[name], *tests)
    places = [at for at in np.ndindex(columns[0].shape) if not DOMAINS[param.domain].is_symmetric or at[-1] <= at[-2]]
    absent = absent_of(result, name)
    places = [at for at in places if not absent[at]]
    levels = labels_of(result, param)
    rows = [_row(*(float(column[at]) for column in columns)) for at in places[:most]]
    cells = np.array(rows + [[""] * len(columns)] * (len(places) - len(rows)))
    return [_entry(param, levels, at) for at in places[:most]], cells


def _row(value: float, error: float, lower: float, upper: float, z: float, p: float) -> list[str]:
    """To the digits that the error leaves meaningful."""
    if not error > 0:
        return ["undefined" if np.isnan(value) else f"{value:.6g}", "fixed" if error == 0 else "-", *[""] * 4]
    decimals = 3 - int(np.floor(np.log10(error)))

    def shown(number: float) -> str:
        if 0 <= decimals <= 8 and abs(number) < 1e15:
            return f"{number:.{decimals}f}"
        return f"{number:.{int(np.clip(np.log10(max(abs(number), error) / error) + 4, 4, 15))}g}"

    test = ["", ""] if np.isnan(z) else [f"{z:.2f}" if abs(z) < 1e5 else f"{z:.3g}", p_words(p)]
    return [*map(shown, (value, error, lower, upper)), *test]


def p_words(p: float) -> str:
    return "<0.0001" if p < 1e-4 else f"{p:.4f}"


def _arrays(values: dict[str, Any]) -> Arrays:
    return {name: np.array(value, dtype=float) for name, value in values.items()}
