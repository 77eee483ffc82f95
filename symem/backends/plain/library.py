"""The top of a script: the imports, constants and helper functions that its own functions call."""

from __future__ import annotations

import ast
import builtins
import inspect
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ...runtime.domains.registry import DOMAINS
from ...runtime.errors import ModelError

_BUILTINS = ("abs", "dict", "int", "len", "range", "reversed", "str", "ValueError")  # those that the equations call
_SPECIAL = ("expit", "gammaln", "log_ndtr", "logit", "logsumexp", "polygamma", "softmax")
_KNOWN_AS = {
    "expm1": "np.expm1",
    "floor": "np.floor",
    "larger": "np.maximum",
    "smaller": "np.minimum",
    "log_gamma": "gammaln",
    "logistic": "expit",
    "log_normal_cdf": "log_ndtr",
    "sign": "np.sign",
}


@dataclass(frozen=True)
class _Item:
    """A definition, or with `module` a name that is imported from there."""

    text: str = ""
    module: str = ""


@cache
def _helpers() -> dict[str, _Item]:
    source = Path(__file__).with_name("helpers.py").read_text(encoding="utf-8")
    items, lines = dict.fromkeys(_SPECIAL, _Item(module="scipy.special")), source.splitlines()
    for node in ast.parse(source).body:
        text = "\n".join(lines[node.lineno - 1 : node.end_lineno])
        if isinstance(node, ast.ImportFrom):
            items |= {alias.name: _Item(module=str(node.module)) for alias in node.names}
        elif isinstance(node, ast.FunctionDef | ast.Assign):
            items[node.name if isinstance(node, ast.FunctionDef) else ast.unparse(node.targets[0])] = _Item(text)
    return items


def _transforms() -> Iterator[tuple[str, str, str]]:
    return ((f"{way}_{domain}", domain, way) for domain in DOMAINS for way in ("constrain", "unconstrain"))


def _as_function(name: str, domain: str, method: str) -> _Item:
    """A domain's method, which must need nothing but numpy and scipy."""
    node = ast.parse(textwrap.dedent(inspect.getsource(getattr(DOMAINS[domain], method)))).body[0]
    assert isinstance(node, ast.FunctionDef)
    node.name, node.returns, node.args.args = name, None, [ast.arg(node.args.args[1].arg)]
    return _Item(ast.unparse(node))


def unwritable(what: str) -> ModelError:
    return ModelError(f"this model needs {what}, which a plain script does not have. Compile it without --plain")


def function_name(routine: str) -> str:
    """What a script calls a special function or a routine of the runtime."""
    if routine not in _KNOWN_AS and routine not in _helpers():
        raise unwritable(routine)
    return _KNOWN_AS.get(routine, routine)


def library_names() -> list[str]:
    """The names that a user's own must not hide."""
    return ["np", *_BUILTINS, *_helpers(), *(name for name, _, _ in _transforms())]


def _called(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)} - vars(builtins).keys()


def preamble(code: str) -> str:
    """What must stand above some code for it to run."""
    used = _called(code)
    items = _helpers() | {name: _as_function(name, *method) for name, *method in _transforms() if name in used}
    while fresh := {name for other in used & items.keys() for name in _called(items[other].text)} - used:
        used |= fresh
    chosen = {name: item for name, item in items.items() if name in used}
    imports = ["import numpy as np"]
    for module in sorted({item.module for item in chosen.values()} - {""}):
        imports.append(f"from {module} import {', '.join(sorted(n for n, i in chosen.items() if i.module == module))}")
    constants = [item.text for item in chosen.values() if item.text and not item.text.startswith("def ")]
    top = "\n\n".join(filter(None, ["\n".join(imports), "\n".join(constants)]))
    return "\n\n\n".join([top, *(item.text for item in chosen.values() if item.text.startswith("def "))])
