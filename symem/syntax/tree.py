"""The syntax tree: what a model says, before any name is resolved."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .source import Span


@dataclass(frozen=True)
class Node:
    """Base of every node."""

    span: Span

    def children(self) -> Iterator[Node]:
        """The nodes directly inside this one."""
        for field in vars(self).values():
            for part in field if isinstance(field, tuple) else (field,):
                if isinstance(part, Node):
                    yield part


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class Number(Node):
    text: str


@dataclass(frozen=True)
class Label(Node):
    """A quoted level, without its quotes."""

    text: str


@dataclass(frozen=True)
class Listing(Node):
    items: tuple[Node, ...]


@dataclass(frozen=True)
class Unary(Node):
    operator: str
    operand: Node


@dataclass(frozen=True)
class Operation(Node):
    """Operands with an operator between each pair, all of one precedence. It is flat, so a long sum is not deep."""

    operands: tuple[Node, ...]
    operators: tuple[str, ...]


@dataclass(frozen=True)
class Membership(Node):
    """`item in collection`."""

    item: Node
    collection: Node


@dataclass(frozen=True)
class Conditional(Node):
    then: Node
    condition: Node
    otherwise: Node


@dataclass(frozen=True)
class Subscript(Node):
    base: Node
    indices: tuple[Node, ...]


@dataclass(frozen=True)
class Call(Node):
    function: Name
    arguments: tuple[Node, ...]


@dataclass(frozen=True)
class Binding(Node):
    """`index in dim`."""

    index: Name
    dim: Name


@dataclass(frozen=True)
class Reduction(Node):
    """`function(body for index in dim)`."""

    function: Name
    body: Node
    bindings: tuple[Binding, ...]


@dataclass(frozen=True)
class Target(Node):
    """What a statement is about. A slot is a `Binding`, a dim's name or a position."""

    name: Name
    slots: tuple[Node, ...]


@dataclass(frozen=True)
class Typed(Node):
    """`target : domain`. In `a, b : real`, both have the domain."""

    target: Target
    domain: Name | None


@dataclass(frozen=True)
class Clause(Node):
    """`censored right if condition`, or one with bounds, such as `truncated between low and high`."""

    keyword: str
    kind: Name
    condition: Node | None
    bounds: tuple[Node, ...]


@dataclass(frozen=True)
class Known(Node):
    """`known condition for index in dim`."""

    condition: Node
    bindings: tuple[Binding, ...]


@dataclass(frozen=True)
class ModelName(Node):
    name: Name


@dataclass(frozen=True)
class DimStatement(Node):
    name: Name
    value: Node | None
    by: Name | None
    along: Name | None
    per: Name | None


@dataclass(frozen=True)
class Statement(Node):
    """A statement about an array. One that declares several arrays becomes one for each."""

    keyword: str  # const, param, input, fix, let, latent, observed or prior
    target: Target
    domain: Name | None = None
    value: Node | None = None  # `observed y = v` holds `Delta(v)`
    clauses: tuple[Clause, ...] = ()

    @property
    def name(self) -> str:
        return self.target.name.text


@dataclass(frozen=True)
class Density(Node):
    name: Name
    formals: tuple[Typed, ...]  # the value first, then the distribution's arguments
    body: Node
