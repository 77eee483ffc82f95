"""The source of the runtime, read as definitions and the global names that each one uses."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

from .. import runtime

_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_OWN_SCOPES = (ast.Lambda, *_COMPREHENSIONS)


@dataclass(frozen=True)
class Global:
    """A name that a module of the runtime defines. With no `name`, it is the module itself.

    For a name from another package, `module` is the statement that imports it.
    """

    module: str
    name: str = ""

    @property
    def is_imported(self) -> bool:
        return " " in self.module


class Module:
    """One file: its top-level statements, what each defines, and where each imported name comes from."""

    def __init__(self, name: str, path: Path) -> None:
        self.name, self.text = name, path.read_text(encoding="utf-8").encode()
        self.tree = ast.parse(self.text)
        self._line_starts = [0, *itertools.accumulate(map(len, self.text.splitlines(keepends=True)))]
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        imports = [node for node in _statements(self.tree) if isinstance(node, ast.Import | ast.ImportFrom)]
        self.imports = dict(pair for node in imports for pair in _imported(node, package))
        self.statements = [node for node in self.tree.body if not _is_header(node)]
        self.definitions: dict[str, list[ast.stmt]] = {}
        for node in self.statements:
            for defined in bound_names([node]):
                self.definitions.setdefault(defined, []).append(node)

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """Where a node starts and ends in the file's bytes."""
        assert node.end_lineno is not None and node.end_col_offset is not None
        starts = self._line_starts
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    def lines(self, node: ast.stmt, siblings: list[ast.stmt]) -> tuple[int, int]:
        """The span of a statement's whole lines, with its decorators and the comments above it."""
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
        before = (siblings[siblings.index(node) - 1].end_lineno or 0) if node is not siblings[0] else first
        return self._line_starts[before], self._line_starts[node.end_lineno or 0]


@cache
def runtime_modules() -> dict[str, Module]:
    """Every module of the runtime, by its dotted name."""
    root = Path(runtime.__file__).parent
    paths = {".".join([runtime.__name__, *p.relative_to(root).with_suffix("").parts]): p for p in root.rglob("*.py")}
    modules = (Module(name.removesuffix(".__init__"), paths[name]) for name in sorted(paths))
    return {module.name: module for module in modules}


@cache
def origin(module: str, name: str) -> Global | None:
    """The definition that a module means by a global name, through any chain of imports. None for a builtin."""
    modules = runtime_modules()
    if name in modules[module].definitions:
        return Global(module, name)
    source = modules[module].imports.get(name)
    if source is not None and source != Global(module, name):
        return source if source.is_imported else origin(source.module, source.name)
    return Global(f"{module}.{name}") if f"{module}.{name}" in modules else None


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """The statements within a node at any depth, found without a walk through its expressions."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for statement in getattr(node, field, ()):
            yield statement
            yield from _statements(statement)


def _imported(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[tuple[str, Global]]:
    for alias in node.names:
        local = alias.asname or alias.name.partition(".")[0]
        if isinstance(node, ast.Import):
            yield local, Global(f"import {ast.unparse(alias)}", local)
        elif node.level:
            yield local, Global(resolve_name("." * node.level + (node.module or ""), package), alias.name)
        else:
            yield local, Global(f"from {node.module} import {alias.name}", local)


def _is_header(node: ast.stmt) -> bool:
    if isinstance(node, ast.If):
        return all(map(_is_header, node.body))
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Import | ast.ImportFrom)


def bound_names(body: Iterable[ast.AST]) -> list[str]:
    """The names that some statements assign or define in their own scope."""
    names, waiting = [], list(body)[::-1]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ast.Name):
            names += [node.id] * isinstance(node.ctx, ast.Store)
        elif isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            names.append(node.name)
        elif not isinstance(node, _OWN_SCOPES):
            names += [node.name] if isinstance(node, ast.ExceptHandler) and node.name else ()
            waiting += _children_backwards(node)
    return names


def _children_backwards(node: ast.AST) -> list[ast.AST]:
    """Without operators and contexts. `ast.iter_child_nodes` takes three times as long."""
    children: list[ast.AST] = []
    for field in _inner_fields(node._fields):
        value = getattr(node, field)
        if isinstance(value, list):
            children += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            children.append(value)
    children.reverse()
    return children


@cache
def _inner_fields(fields: tuple[str, ...]) -> list[str]:
    return [field for field in fields if field not in ("ctx", "op", "ops", "attr", "arg", "type_comment")]


def scoped_nodes(root: ast.AST, skipped: set[ast.AST]) -> Iterator[tuple[ast.AST, frozenset[str]]]:
    """Each node outside the `skipped` ones, in order, with the names that are not global where it stands."""
    # `members` are the names of the enclosing class, which the functions inside it do not see.
    waiting = [(root, frozenset[str](), frozenset[str]())]
    while waiting:
        node, local, members = waiting.pop()
        if node in skipped:
            continue
        yield node, local | members if members else local
        if isinstance(node, (ast.Name, ast.Constant)):
            continue
        inner: dict[ast.AST, tuple[frozenset[str], frozenset[str]]] = {}
        if isinstance(node, _FUNCTIONS):
            body = node.body if isinstance(node.body, list) else [node.body]
            arguments = (part.arg for part in ast.iter_child_nodes(node.args) if isinstance(part, ast.arg))
            inner = dict.fromkeys(body, (local.union(arguments, bound_names(body)), frozenset()))
        elif isinstance(node, _COMPREHENSIONS):
            assigned = [part.target for part in ast.walk(node) if isinstance(part, ast.NamedExpr)]
            local = local.union(bound_names([*assigned, *(loop.target for loop in node.generators)]))
        elif isinstance(node, ast.ClassDef):
            earlier = frozenset[str]()
            for statement in node.body:
                inner[statement], earlier = (local, earlier), earlier.union(bound_names([statement]))
        elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.col_offset:
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            inner = {target: (local.union(bound_names([target])), members) for target in targets}
        waiting += [(child, *inner.get(child, (local, members))) for child in _children_backwards(node)]
