"""Statements as readable lines: what is repeated or too long gets a name, and each equation stands as a comment.

In a value's text, `{("hint", part)}` marks a part that may be given a name like the hint.
"""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ..quoting import printable

WIDTH = 120
_SHORTEST_SHARED = 12  # a shorter part is repeated


@dataclass
class Assign:
    """`target = value`. With the target "return", it is a return."""

    target: str
    value: str
    comment: str = ""


@dataclass
class Suite:
    """A header such as `for t in range(T):` with its body, or else one line that is written as it stands."""

    header: str
    body: list[Statement] = field(default_factory=list)
    comment: str = ""


Statement = Assign | Suite


def marked(hint: str, text: str) -> str:
    """A part of a value that may be given a name."""
    return f"{{({hint!r}, {text})}}"


def _tree(item: Statement) -> ast.AST:
    if isinstance(item, Assign):
        return ast.parse(item.value if item.target == "return" else f"{item.target} = {item.value}")
    return ast.parse(item.header + " pass" * item.header.endswith(":"))


def names_read(statements: Sequence[Statement]) -> dict[str, None]:
    """The names that some statements read before they assign them, in order."""
    read: dict[str, None] = {}
    assigned: set[str] = set()
    for item in statements:
        tree, inner = _tree(item), names_read(item.body) if isinstance(item, Suite) else ()
        own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
        read |= dict.fromkeys(
            name for name in (*_names(tree), *(n for n in inner if n not in own)) if name not in assigned
        )
        assigned.update(_names(tree, ast.Store))
    return read


def names_assigned(statements: Sequence[Statement]) -> dict[str, None]:
    """The names that some statements assign, outside their bodies, in order."""
    return dict.fromkeys(name for item in statements for name in _names(_tree(item), ast.Store))


def needed(statements: Sequence[Statement], wanted: Iterable[str] = ()) -> list[Statement]:
    """Without the assignments on which no wanted name depends."""
    kept: list[Statement] = []
    names = set(wanted)
    for item in reversed(statements):
        if not (assigned := names_assigned([item])) or not names.isdisjoint(assigned):
            kept.append(item)
            names.update(names_read([item]))
    return kept[::-1]


def joined(statements: Sequence[Statement]) -> list[Statement]:
    """With neighbouring look-ups that have no comment, such as `a = m[:, 0]`, on one line."""
    result: list[Statement] = []
    for item in statements:
        last = result[-1] if result else None
        if isinstance(item, Assign) and isinstance(last, Assign) and _is_look_up(item) and _is_look_up(last):
            both = Assign(f"{last.target}, {item.target}", f"{last.value}, {item.value}")
            if len(both.target + both.value) < WIDTH - 12 and names_read([item]).keys().isdisjoint(
                names_assigned([last])
            ):
                result[-1] = both
                continue
        result.append(item)
    return result


def _is_look_up(item: Assign) -> bool:
    value = ast.parse(item.value, mode="eval").body
    parts = value.elts if isinstance(value, ast.Tuple) else [value]
    return not item.comment and all(isinstance(part, ast.Subscript) for part in parts)


def dict_lines(target: str, values: Mapping[str, str]) -> list[Statement]:
    """`target = {name: value, …}`."""
    return [Assign(target, "{" + "".join(f"{name!r}: {value}, " for name, value in values.items()) + "}")]


def lines_of(statements: Sequence[Statement], new_name: Callable[[str], str], depth: int = 0) -> Iterator[str]:
    """The lines of a block. `new_name` gives an unused name like a hint."""
    indent = "    " * depth
    values = [_Value(item.target, item.value) if isinstance(item, Assign) else None for item in statements]
    for n, (item, value) in enumerate(zip(statements, values, strict=True)):
        if isinstance(item, Suite):
            is_function = item.header.startswith("def ")
            yield from [""] * (is_function and n > 0)
            yield from _commented(_folded(item.header, indent), item.comment, indent)
            yield from lines_of(item.body, new_name, depth + 1)
            yield from [""] * is_function
        else:
            assert value is not None
            yield from _commented(list(value.lines(values[n + 1 :], new_name, indent)), item.comment, indent)


class _Value:
    """One assignment, whose parts can be replaced by names."""

    def __init__(self, target: str, value: str | ast.expr) -> None:
        self.target = target if "[" not in target else _text(ast.parse(target))
        self.tree = _Marks().visit(ast.parse(value, mode="eval")) if isinstance(value, str) else ast.Expression(value)

    def lines(self, later: Sequence[_Value | None], new_name: Callable[[str], str], indent: str) -> Iterator[str]:
        while (part := self._shared_part(later) or self._long_part(WIDTH - len(indent) - 6)) is not None:
            name, text = new_name(getattr(part, "hint", "part")), _text(part)
            for value in self._while_valid(part, later):
                _Renamer(text, name).visit(value.tree)
            yield from _Value(name, part).lines([self, *later], new_name, indent)
        opening = "return " if self.target == "return" else f"{self.target} = "
        line = opening + _text(self.tree)
        body = self.tree.body
        if isinstance(body, ast.Tuple) and len(body.elts) > 1 and len(indent + line) <= WIDTH + 2:
            line = opening + _text(body)[1:-1]
        if len(indent + line) > WIDTH and isinstance(body, ast.IfExp):
            first, *rest = _term_texts(body.orelse)
            pieces = [*_term_texts(body.body), f"if {_text(body.test)}", f"else {first}", *rest]
        else:
            pieces = _term_texts(body)
        if len(indent + line) > WIDTH and isinstance(body, ast.GeneratorExp):
            yield from (f"{indent}{opening}(", *_packed(_text(body)[1:].split(" "), indent + "    "))
        elif len(indent + line) <= WIDTH or len(pieces) == 1:
            yield from _folded(line, indent)
        else:
            yield from (f"{indent}{opening}(", *_packed(pieces, indent + "    "), f"{indent})")

    def _while_valid(self, part: ast.expr, later: Sequence[_Value | None]) -> Iterator[_Value]:
        """This assignment and the next ones, until one changes what the part reads."""
        for value in (self, *later):
            if value is None:
                return
            yield value
            if not set(_names(part)).isdisjoint(re.findall(r"\w+", value.target)):
                return

    def _marks(self) -> list[ast.expr]:
        return [part for part in _parts(self.tree.body) if hasattr(part, "hint")]

    def _shared_part(self, later: Sequence[_Value | None]) -> ast.expr | None:
        for part in self._marks():
            if len(text := _text(part)) >= _SHORTEST_SHARED:
                uses = (other for value in self._while_valid(part, later) for other in value._marks())
                if sum(_text(other) == text for other in uses) > 1:
                    return part
        return None

    def _long_part(self, room: int) -> ast.expr | None:
        """The longest part of a term that would not fit on a line, a marked one if that helps."""
        terms = [term for _, term in _terms(self.tree.body)]
        room -= len(self.target) - 3 if len(terms) == 1 else 0
        for term in terms:
            if (length := len(_text(term))) > room and not isinstance(term, ast.List | ast.Tuple):
                operands = (part for part in _parts(term) if isinstance(part, ast.Call | ast.BinOp))
                if fit := [(part, size) for part in operands if 20 < (size := len(_text(part))) < length - 20]:
                    return max(fit, key=lambda pair: (hasattr(pair[0], "hint"), pair[1]))[0]
        return None


class _Marks(ast.NodeTransformer):
    def visit_Set(self, node: ast.Set) -> ast.AST:
        (pair,) = node.elts
        assert isinstance(pair, ast.Tuple)
        part = self.visit(pair.elts[1])
        part.hint = ast.literal_eval(pair.elts[0])
        return part


class _Renamer(ast.NodeTransformer):
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name

    def visit(self, node: ast.AST) -> ast.AST:
        is_match = isinstance(node, ast.expr) and _text(node) == self.text
        return ast.Name(self.name, ast.Load()) if is_match else super().visit(node)


def _names(tree: ast.AST, use: type = ast.Load) -> list[str]:
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, use)]


def _parts(node: ast.AST) -> Iterator[ast.expr]:
    """The proper parts that are always evaluated, outermost first."""
    for child in () if isinstance(node, ast.IfExp | ast.Lambda | ast.GeneratorExp) else ast.iter_child_nodes(node):
        yield from [child] if isinstance(child, ast.expr) else ()
        yield from _parts(child)


def _terms(node: ast.expr) -> Iterator[tuple[ast.operator | None, ast.expr]]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        yield from _terms(node.left)
        yield node.op, node.right
    else:
        yield None, node


def _term_texts(node: ast.expr) -> list[str]:
    """Each term of a sum, with its sign."""
    texts = (_text(ast.BinOp(ast.Name("_"), sign or ast.Add(), term)) for sign, term in _terms(node))
    return [text[2 if n else 4 :] for n, text in enumerate(texts)]


def _text(node: ast.AST) -> str:
    """With no more brackets than it needs. The only strings in a value are subscripts for einsum, and names."""
    return re.sub(r"((?<![\w.])[\w.]+) \*\* (\d)", r"\1**\2", ast.unparse(node).replace("'", '"'))


def _packed(pieces: Sequence[str], indent: str) -> Iterator[str]:
    line = indent + pieces[0]
    for piece in pieces[1:]:
        if len(line) + len(piece) < WIDTH:
            line += " " + piece
        else:
            yield line
            line = indent + piece
    yield line


def _folded(line: str, indent: str) -> list[str]:
    """A line that is too long, broken after the commas that are inside its first brackets and outside strings."""
    if len(indent + line) <= WIDTH:
        return [indent + line]
    line = re.sub(r"^(\w+(?:, \w+)+) = ", r"(\1) = ", line)
    pieces, depth = [""], 0
    for token in re.findall(r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|, |.)""", line):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        pieces[-1] += token.rstrip() if token == ", " and depth == 1 else token
        pieces += [""] * (token == ", " and depth == 1)
    first, *rest = _packed([pieces[0], *pieces[1:]], indent + "    ")
    return [first[4:], *rest]


def _commented(lines: list[str], comment: str, indent: str) -> list[str]:
    """With the comment at the end of the last line if it fits there, and else above."""
    comment = printable(comment)
    if not comment:
        return lines
    if len(lines[-1]) + len(comment) + 4 <= WIDTH and lines[-1].strip() != ")":
        return [*lines[:-1], f"{lines[-1]}  # {comment}"]
    above = textwrap.wrap(comment, WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}#     ")
    return [*above, *lines]
