"""The modules of the runtime, joined into the text of one file."""

import ast
from importlib.resources import files
from importlib.util import resolve_name


def bundled_runtime(entry: str) -> tuple[list[str], str]:
    """The imports that a runtime module and those it needs make from outside, and their code, in order of need."""
    imports: dict[str, None] = {}
    bodies: dict[str, str] = {}

    def visit(module: str) -> None:
        text = (files("symem.runtime") / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
        tree, lines = ast.parse(text), text.splitlines()
        header = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        for node in header:
            if isinstance(node, ast.Import) or not node.level:
                imports[ast.unparse(node)] = None
                continue
            needed = resolve_name("." * node.level + str(node.module), f"runtime.{module}".rpartition(".")[0])
            if (needed := needed.removeprefix("runtime.")) not in bodies:
                visit(needed)
        about = "\n".join(f"# {line}".rstrip() for line in (ast.get_docstring(tree) or "").splitlines())
        code = "\n".join(lines[(header or tree.body[:1])[-1].end_lineno :]).strip("\n")
        bodies[module] = f"# ---- {module} ----\n{about}\n\n{code}\n"

    for module in (entry, "arrays.deviations", "solvers.primitives", "arrays.special", "arrays.tensors"):
        if module not in bodies:
            visit(module)
    return _merged(list(imports)), "\n\n".join(bodies.values())


def _merged(statements: list[str]) -> list[str]:
    names: dict[str, set[str]] = {}
    for statement in statements:
        if statement.startswith("from ") and "__future__" not in statement:
            module, imported = statement.split(" import ")
            names.setdefault(module, set()).update(imported.split(", "))
    plain = sorted(statement for statement in statements if statement.startswith("import "))
    return [*plain, *(f"{module} import {', '.join(sorted(names[module]))}" for module in sorted(names))]
