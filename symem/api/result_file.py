"""The result as JSON: writing it strictly, and refusing one that cannot be trusted."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.table import READ_KEYWORDS
from ..runtime.errors import DataError, OptionError, SymemError
from .files import PathLike, read_text

FORMAT = 1

Result = dict[str, Any]
Test = Callable[[Any], bool]


@dataclass(frozen=True)
class Estimate:
    """One parameter's values in a result, with the levels that say what its positions stand for."""

    values: Any
    levels: Mapping[str, list[str]]
    q: Mapping[str, Any]  # the result's, where its objective is a bound


def estimates_of(result: Mapping[str, Any]) -> dict[str, Estimate]:
    levels, q = result.get("levels", {}), result.get("q", {})
    return {name: Estimate(values, levels, q) for name, values in result["params"].items()}


def result_json(result: Result) -> str:
    """One line for each key, so that a person can find their way in it."""
    lines = [f"  {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in result.items()]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read_result(path: PathLike) -> Result:
    return _checked(_read_object(path, "the result", DataError), os.fspath(path))


def read_init(path: PathLike) -> Mapping[str, Any]:
    """Parameter values, from a JSON object of them or from a saved result."""
    content = _read_object(path, "the starting values", OptionError)
    return estimates_of(_checked(content, os.fspath(path))) if is_result(content) else content


def is_fit_of(path: PathLike, model: str) -> bool:
    """Whether a file of starting values is a saved fit of the model with this text, which a fit may resume in place."""
    content = _read_object(path, "the starting values", OptionError)
    return is_result(content) and content.get("model") == model


def is_result(content: Mapping[str, Any]) -> bool:
    """No parameter's value is a mapping, so a parameter called `params` cannot mislead this."""
    return "format" in content and isinstance(content.get("params"), Mapping)


def _read_object(path: PathLike, what: str, refusal: type[SymemError]) -> dict[str, Any]:
    text = read_text(path, what, refusal)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise refusal(f"cannot read {what} {os.fspath(path)}: it is damaged, or is not JSON ({error})") from None
    if not isinstance(content, dict):
        raise refusal(f"cannot read {what} {os.fspath(path)}: it must hold a JSON object, in braces")
    return content


def _checked(content: Result, name: str) -> Result:
    version = content.get("format")
    if type(version) is not int or version < 1:
        raise DataError(f"{name} is not a result saved by symem: it gives no format")
    if version > FORMAT:
        raise DataError(f"{name} has format {version}, which is newer than the {FORMAT} that this symem reads; upgrade")
    for key, test in _REQUIRED.items():
        if key not in content:
            raise DataError(f"{name} is damaged: it has no {key!r}")
        if not test(content[key]):
            raise DataError(f"{name} is damaged: its {key!r} is not as symem writes it")
    if not isinstance(content.get("read", {}), dict) or content.get("read", {}).keys() - set(READ_KEYWORDS):
        raise DataError(f"{name} is damaged: its 'read' is not as symem writes it")
    if not _map_of(_is_array)(content.get("q", {})):
        raise DataError(f"{name} is damaged: its 'q' is not as symem writes it")
    for key, test in _LATER.items():
        if content.get(key) is not None and not test(content[key]):
            raise DataError(f"{name} is damaged: its {key!r} is not as symem writes it")
    traces = [start.get("trace", []) for start in content["starts"]]
    if not _list_of(_list_of(lambda point: _list_of(_is_number)(point) and len(point) == 2))(traces):
        raise DataError(f"{name} is damaged: the traces of its starts are not as symem writes them")
    for dim, levels in content["levels"].items():
        if len(levels) != content["dims"].get(dim):
            raise DataError(f"{name} is damaged: the levels of {dim} do not match its size")
    return content


def _is_number(value: Any) -> bool:
    return math.isfinite(value) if type(value) is float else type(value) is int and abs(value) < 1e300


def _is_array(value: Any) -> bool:
    try:
        array = np.array(value)
    except ValueError:
        return False
    return array.dtype.kind in "if" and bool(np.isfinite(array).all())


def _of_type(*kinds: type) -> Test:
    return lambda value: type(value) in kinds


def _list_of(test: Test) -> Test:
    return lambda value: isinstance(value, list) and all(map(test, value))


def _map_of(test: Test) -> Test:
    return lambda value: isinstance(value, dict) and all(map(test, value.values()))


def _record_of(**tests: Test) -> Test:
    return lambda value: isinstance(value, dict) and all(key in value and tests[key](value[key]) for key in tests)


_is_text = _of_type(str)
_LATER: dict[str, Test] = dict.fromkeys(("n_rows", "n_units", "bic_units", "adjusted_bic"), _is_number)
_LATER["first_step"] = _record_of(held=_list_of(_is_text), n_params=_of_type(int))
_REQUIRED: dict[str, Test] = {
    "name": _is_text,
    "model": _is_text,
    "set": _map_of(_is_number),
    "fix": _list_of(_is_text),
    "bind": _map_of(_list_of(_is_text)),
    "weights": _of_type(str, type(None)),
    "nodes": _of_type(int, type(None)),
    "backend": _is_text,
    "dims": _map_of(lambda size: type(size) is int and size > 0),
    "levels": _map_of(_list_of(_is_text)),
    "params": _map_of(_is_array),
    "loglik": _is_number,
    "trace": lambda trace: bool(trace) and _list_of(_is_number)(trace),
    "n_iter": _of_type(int),
    "n_params": _of_type(int),
    "aic": _is_number,
    "bic": _is_number,
    "converged": _of_type(bool),
    "starts": _list_of(_record_of(status=_is_text, objective=lambda value: value is None or _is_number(value))),
    "warnings": _list_of(_record_of(code=_is_text, message=_is_text)),
}
