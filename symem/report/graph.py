"""A model as a directed graph, whose nodes lie in plates."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..algebra.nodes import Index, Previous, Ref
from ..model.checked import CheckedModel
from ..render.formulas.greek import GREEK
from ..runtime.domains.registry import DOMAINS
from ..runtime.schema import Schema, Variable
from .structure import reads

Key = tuple[str, bool]  # a variable's name, and whether this is its value on the row before


@dataclass(frozen=True)
class Node:
    key: Key
    role: str
    symbol: str
    subscript: str
    plates: tuple[str, ...]  # outermost first


@dataclass(frozen=True)
class Graph:
    nodes: dict[Key, Node]
    edges: list[tuple[Key, Key]]


def graph_of(model: CheckedModel) -> Graph:
    """The factors that nest the rows in groups are shown by the plates, and have no nodes."""
    schema, edges = model.schema, []
    repeated: dict[str, set[int]] = {}  # the axes along which a draw picks an entry, and does not take them all
    for draw in (*model.draws, *model.priors):
        for ref in (draw.target, *reads(draw)):
            picked = (n for n, at in enumerate(ref.positions) if not isinstance(at, Index) or at in draw.plates)
            repeated.setdefault(ref.var.name, set()).update(picked)
        sources = [
            (ref.var.name, _is_lagged(ref)) for ref in reads(draw) if ref.var.name not in _shown_by_plates(schema)
        ]
        edges += [(source, (draw.var.name, False)) for source in sources]
    for event in model.events:  # what a condition reads of the data tells of its latents
        refs = [ref for ref in reads(event) if ref.var.name not in schema.nesting]
        for ref in refs:
            repeated.setdefault(ref.var.name, set()).update(range(len(ref.positions)))
        latents, data = ([ref.var.name for ref in refs if (ref.var.role == "latent") == own] for own in (True, False))
        edges += [
            ((latent, False), (name, False))
            for latent in latents
            for name in data
            if schema.variables[name].role != "const"
        ]
    keys = {(draw.var.name, False) for draw in model.draws} | {key for edge in edges for key in edge}
    keys |= {(name, False) for name, _ in keys}
    nodes = [
        _node(model, variable, repeated[variable.name], lagged)
        for variable in schema.variables.values()
        for lagged in (True, False)
        if (variable.name, lagged) in keys
    ]
    return Graph({node.key: node for node in nodes}, [edge for edge in dict.fromkeys(edges) if edge[0] != edge[1]])


def _shown_by_plates(schema: Schema) -> tuple[str, ...]:
    """Crossed plates are drawn side by side, so their factors are nodes."""
    return () if schema.is_crossed else schema.factors


def _is_lagged(ref: Ref) -> bool:
    return any(isinstance(at, Previous) for at in ref.positions)


def _node(model: CheckedModel, variable: Variable, repeated: set[int], lagged: bool) -> Node:
    schema = model.schema
    whole = DOMAINS[variable.domain].rank if variable.domain in DOMAINS else 0
    own = variable.dims[: len(variable.dims) - whole]
    dims = [dim for n, dim in enumerate(own) if n in repeated and not dim.startswith("#")]
    letters = [model.index_names.get(dim) or dim[0].lower() for dim in dims]
    if lagged:
        letters[0] += "−1"
    on_data = variable.role not in ("param", "const") and bool(dims) and dims[0] in schema.plates
    plates = (*_above(schema, dims[0]), *dims) if on_data else (" × ".join(dims),) * bool(dims)
    subscript = ("" if all(len(letter) == 1 for letter in letters) else ",").join(letters)
    return Node((variable.name, lagged), variable.role, GREEK.get(variable.name, variable.name), subscript, plates)


def _above(schema: Schema, plate: str) -> Iterator[str]:
    """The plates that hold this one, outermost first."""
    chain = (schema.rows, *schema.groups)
    yield from () if schema.is_crossed else chain[: chain.index(plate) : -1]
    if plate == schema.rows and schema.by and schema.by not in _shown_by_plates(schema):
        yield f"each {schema.by}"
