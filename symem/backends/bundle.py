"""The parts of the runtime that some code can reach, joined into the text of one file.

A top-level definition is taken if taken code names it, and a method if taken code has an attribute of its name. Where
two modules define one name, the later is renamed. A branch that tests for something which the model lacks is emptied.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

from .runtime_source import Global, Module, bound_names, origin, runtime_modules, scoped_nodes

# Bases that call none of their subclasses' methods.
_INERT_BASES = {"ABC", "Generic", "NamedTuple", "Protocol"}
_CUT_FROM = (ast.If, ast.IfExp, ast.For, ast.FunctionDef, ast.Subscript, ast.AnnAssign, ast.Import, ast.ImportFrom)

Edit = tuple[int, int, str]  # a span of a module's text, and what stands in its place


def bundled_runtime(
    client: str, homes: Sequence[str], values: Mapping[str, Collection[str]], lacking: Collection[str] = ()
) -> tuple[list[str], str]:
    """The imports and the code that `client` needs of the runtime.

    A name in the client is looked up in the modules `homes`, and then in the others. `values` gives every value that
    an attribute will have, so that `{"a": f, "b": g}[x.attribute]` need keep only those entries. Under the name of
    a global dict, it gives the keys that will be read. `lacking` has each `owner.attribute` that will always be false.
    """
    bundle = _Bundle(ast.parse(client), homes, values, lacking)
    return bundle.imports(), "\n\n".join(filter(None, map(bundle.code, bundle.ordered())))


class _Bundle:
    def __init__(
        self, client: ast.Module, homes: Sequence[str], values: Mapping[str, Collection[str]], lacking: Collection[str]
    ) -> None:
        self._modules, self._values, self._lacking = runtime_modules(), values, lacking
        self._names: dict[Global, str] = {}
        self._used = {*bound_names(client.body), *dir(builtins)}
        self._attributes: set[str] = set()
        self._taken: dict[str, set[ast.stmt]] = {}
        self._left_out: set[ast.AST] = set()
        self._methods: dict[ast.FunctionDef, tuple[Module, ast.ClassDef]] = {}  # those that nothing has named yet
        self._cuts: dict[str, list[Edit]] = {}  # for each module, its imports and what cannot run
        self._references: dict[str, list[tuple[ast.expr, Global]]] = {}

        roots = []
        for node, local in scoped_nodes(client, set()):
            self._note_attribute(node)
            if isinstance(node, ast.Name) and node.id not in local and node.id not in self._used:
                found = (m for m in (*homes, *self._modules) if node.id in self._modules[m].definitions)
                if (home := next(found, None)) is not None:
                    roots.append(Global(home, node.id))
                    self._name(roots[-1])
        for root in roots:
            self._take(root)
        while named := [method for method in self._methods if method.name in self._attributes]:
            for method in named:
                self._left_out.remove(method)
                self._read(self._methods.pop(method)[0], method)

    def _name(self, item: Global) -> None:
        if item not in self._names:
            name = item.name
            while name in self._used:
                name += "_"
            self._names[item] = name
            self._used.add(name)

    def _note_attribute(self, node: ast.AST) -> None:
        if isinstance(node, ast.Attribute):
            self._attributes.add(node.attr)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id.endswith("attr"):
            self._attributes.update(arg.value for arg in node.args if isinstance(arg, ast.Constant))  # type: ignore[misc]

    def _take(self, item: Global) -> None:
        self._name(item)
        if item.is_imported:
            return
        module = self._modules[item.module]
        effects = [node for node in _effects(module) if _served_class(module, node) in (None, item.name)]
        taken = self._taken.setdefault(module.name, set())
        for node in (*module.definitions[item.name], *effects):
            if node not in taken:
                taken.add(node)
                for name in bound_names([node]):
                    self._name(Global(module.name, name))
                if isinstance(node, ast.ClassDef) and _calls_own_methods(module, node):
                    methods = [m for m in node.body[1:] if isinstance(m, ast.FunctionDef) and m.name[:2] != "__"]
                    self._methods |= dict.fromkeys(methods, (module, node))
                    self._left_out.update(methods)
                self._read(module, node)

    def _read(self, module: Module, code: ast.stmt) -> None:
        """Take all that a statement refers to."""
        for node, local in scoped_nodes(code, self._left_out):
            self._note_attribute(node)
            if isinstance(node, _CUT_FROM):
                self._cuts.setdefault(module.name, []).extend(self._cut(module, node))
            if isinstance(node, ast.Name) and node.id in local:
                self._attributes.add(node.id)  # in a class's body, this may be a method
            item = _referent(module, node, local)
            if item is not None and item.name:
                assert isinstance(node, ast.expr)
                self._references.setdefault(module.name, []).append((node, item))
                self._take(item)

    def _cut(self, module: Module, node: ast.stmt | ast.expr) -> Iterator[Edit]:
        """Leave out the parts of a node that are not needed."""
        if isinstance(node, ast.Import | ast.ImportFrom):
            yield *module.span(node), "pass"
        if dead := self._unreached(node):
            self._left_out.update(dead)
            filler = "None" if isinstance(node, ast.IfExp) else "pass  # not in this model"
            yield module.span(dead[0])[0], module.span(dead[-1])[1], filler
        for key, value in self._unchosen(node):
            self._left_out.update((key, value))
            comma = re.compile(rb",?\s*").match(module.text, module.span(value)[1])
            assert comma is not None
            yield module.span(key)[0], comma.end(), ""

    def _unchosen(self, node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
        if isinstance(node, ast.Subscript | ast.AnnAssign) and isinstance(node.value, ast.Dict):
            key_by = node.slice if isinstance(node, ast.Subscript) else node.target
            chosen = self._values.get(_last_name(key_by))
            for key, value in zip(node.value.keys, node.value.values, strict=True):
                if chosen is not None and isinstance(key, ast.Constant) and key.value not in chosen:
                    yield key, value

    def _is_false(self, test: ast.expr) -> bool:
        if isinstance(test, ast.BoolOp):
            return (any if isinstance(test.op, ast.And) else all)(map(self._is_false, test.values))
        if isinstance(test, ast.Compare):
            return len(test.ops) == 1 and isinstance(test.ops[0], ast.In) and self._is_false(test.comparators[0])
        return isinstance(test, ast.Attribute) and f"{_last_name(test.value)}.{test.attr}" in self._lacking

    def _unreached(self, node: ast.AST) -> Sequence[ast.stmt | ast.expr]:
        """The part of a branch or a loop that cannot run."""
        if isinstance(node, ast.IfExp) and self._is_false(node.test):
            return [node.body]
        if isinstance(node, ast.If | ast.For) and self._is_false(node.test if isinstance(node, ast.If) else node.iter):
            return [] if _yields(node) else node.body  # without its yield, a function would not be a generator
        # What follows `if not lacking: return`.
        for n, guard in enumerate(node.body if isinstance(node, ast.FunctionDef) else ()):
            if isinstance(guard, ast.If) and isinstance(guard.body[-1], ast.Return):
                test = guard.test
                if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) and self._is_false(test.operand):
                    return [] if _yields(node) else node.body[n + 1 :]  # type: ignore[attr-defined, no-any-return]
        return []

    def imports(self) -> list[str]:
        whole, parts = [], dict[str, list[str]]()
        for item, name in sorted(self._names.items(), key=lambda pair: pair[0].module):
            statement = item.module.partition(" as ")[0]
            if statement.rpartition(" ")[2].partition(".")[0] != name:
                statement += f" as {name}"
            if item.is_imported and statement.startswith("from "):
                source, imported = statement.split(" import ")
                parts.setdefault(source, []).append(imported)
            elif item.is_imported:
                whole.append(statement)
        return [*whole, *(f"{source} import {', '.join(names)}" for source, names in parts.items())]

    def ordered(self) -> list[Module]:
        """The modules, each after those that it imports when it is loaded."""
        seen: set[str] = set()
        order: list[Module] = []

        def visit(name: str) -> None:
            if name not in seen:
                seen.add(name)
                module = self._modules[name]
                for node in module.tree.body:
                    for alias in node.names if isinstance(node, ast.ImportFrom) and node.level else ():
                        if (item := origin(name, alias.asname or alias.name)) and not item.is_imported:
                            visit(item.module)
                order.append(module)

        for name in self._taken:
            visit(name)
        return order

    def code(self, module: Module) -> str:
        """What is taken of a module."""
        statements = [node for node in module.statements if node in self._taken.get(module.name, ())]
        edits = sorted(self._edits(module, statements), key=lambda edit: (edit[0], -edit[1]))
        text, spaced = "", True
        for node in statements:
            (start, end), pieces = module.lines(node, module.tree.body), []
            for low, high, replacement in edits:
                if start <= low < end:
                    pieces += [module.text[start:low].decode(), replacement]
                    start = high
            is_block = isinstance(node, ast.FunctionDef | ast.ClassDef)
            text += "\n\n" * (spaced or is_block) + "".join([*pieces, module.text[start:end].decode()]).lstrip("\n")
            spaced = is_block
        about = "\n".join(f"# {line}".rstrip() for line in (ast.get_docstring(module.tree) or "").splitlines())
        return text and f"# ---- {module.name.partition('runtime.')[2]} ----\n{about}\n{text}"

    def _edits(self, module: Module, statements: list[ast.stmt]) -> Iterator[Edit]:
        for reference, item in self._references.get(module.name, ()):
            yield *module.span(reference), self._names[item]
        for statement in statements:
            if isinstance(statement, ast.FunctionDef | ast.ClassDef):
                heading = re.compile(rb"\w+ +(\w+)").match(module.text, module.span(statement)[0])
                assert heading is not None
                yield *heading.span(1), self._names[Global(module.name, statement.name)]
        yield from self._cuts.get(module.name, ())
        for method, (owner, parent) in self._methods.items():
            if owner is module:
                yield *module.lines(method, parent.body), ""


def _referent(module: Module, node: ast.AST, local: frozenset[str]) -> Global | None:
    """The definition or module that a name, or `module.name`, stands for."""
    if isinstance(node, ast.Name):
        return None if node.id in local else origin(module.name, node.id)
    if isinstance(node, ast.Attribute):
        owner = _referent(module, node.value, local)
        return origin(owner.module, node.attr) if owner is not None and not owner.name else None
    return None


def _last_name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _yields(node: ast.AST) -> bool:
    return any(isinstance(part, ast.Yield | ast.YieldFrom) for part in ast.walk(node))


def _served_class(module: Module, node: ast.stmt) -> str | None:
    """The class of this module for which a function is registered, and without which it is never called."""
    kind = node.args.args[0].annotation if isinstance(node, ast.FunctionDef) and node.args.args else None
    return kind.id if isinstance(kind, ast.Name) and kind.id in module.definitions else None


@cache
def _effects(module: Module) -> list[ast.stmt]:
    return list(filter(_has_effect, module.statements))


def _has_effect(node: ast.stmt) -> bool:
    """Whether a statement does more than define names: it defines none, or it registers what it defines."""
    decorators = (part for decorator in getattr(node, "decorator_list", ()) for part in ast.walk(decorator))
    registers = any(isinstance(part, ast.Attribute) and part.attr == "register" for part in decorators)
    return registers or not any(bound_names([node]))


def _calls_own_methods(module: Module, node: ast.ClassDef) -> bool:
    """Whether only the runtime can call a class's methods, as it inherits from no other package."""
    for base in node.bases:
        item = _referent(module, base.value if isinstance(base, ast.Subscript) else base, frozenset())
        if item is None or item.is_imported:
            if item is None or item.name not in _INERT_BASES:
                return False
            continue
        home = runtime_modules()[item.module]
        if not all(isinstance(n, ast.ClassDef) and _calls_own_methods(home, n) for n in home.definitions[item.name]):
            return False
    return True
