"""What a model declares, and what its expressions turn out to need of the dims."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sympy import Expr

from ..algebra.nodes import Index, Level, Var, fresh, variables
from ..runtime.errors import ModelError
from ..runtime.schema import Dim, SizeRule
from ..syntax import tree
from ..syntax.mistakes import did_you_mean
from ..syntax.source import Source, Span
from .arithmetic import MAX_EXPANSION, Unusable, count_parts
from .values import Value, is_list, is_made_up, shape_in_words

Bound = dict[str, Expr]  # the indices in reach, or a density's arguments, by name


@dataclass
class Scope:
    """The state of one reading of a model's expressions."""

    source: Source
    rows: str = ""  # none in a density or a constant
    dims: dict[str, Dim] = field(default_factory=dict)
    variables: dict[str, Var] = field(default_factory=dict)
    lets: dict[str, Value] = field(default_factory=dict)
    unknown_hint: str = "declare it with param, input, const or let"
    trusts_defaults: bool = True  # a dim's default size is held against what is needed of it

    size_rules: dict[tuple[str, str, int | str], SizeRule] = field(default_factory=dict)
    quoted: dict[tuple[str, str], None] = field(default_factory=dict)
    indexing_counts: dict[tuple[Var, str], None] = field(default_factory=dict)  # each, with the dim that it indexes
    bindings: dict[int, tree.Binding] = field(default_factory=dict)  # by their place in the text
    places: dict[Span, Expr] = field(default_factory=dict)  # what each name and subscript came to
    expansion: int = 0

    def error(self, message: str, *nodes: tree.Node, hint: str = "") -> ModelError:
        """An error that points at these nodes."""
        return self.source.error(message, *(node.span for node in nodes), hint=hint)

    @contextmanager
    def blaming(self, node: tree.Node) -> Iterator[None]:
        """Report a value that cannot be formed as a mistake at this node."""
        try:
            yield
        except Unusable as problem:
            raise self.error(str(problem), node) from None

    def text_of(self, node: tree.Node) -> str:
        """A node as it was written, shortened to suit a message."""
        text = " ".join(self.source.text[node.span.start : node.span.end].split())
        return text if len(text) <= 40 else text[:37] + "..."

    def locate(self, within: Span, test: Callable[[Expr], bool]) -> Span:
        """The shortest name or subscript in a span whose value passes a test; failing that, the whole span."""
        inside = (span for span in self.places if within.start <= span.start and span.end <= within.end)
        found = [span for span in inside if test(self.places[span])]
        return min(found, key=lambda span: span.end - span.start, default=within)

    def place_of(self, var: Var, within: Span) -> Span:
        """Where, in a span, an array is read."""
        return self.locate(within, lambda expr: var in variables(expr))

    def expand(self, name: str) -> Value:
        """A let, written out along axes of its own."""
        self.expansion += count_parts(self.lets[name].expr)
        if self.expansion > MAX_EXPANSION:
            raise Unusable(f"with its lets written out, the model has more than {MAX_EXPANSION:,} parts")
        return self.lets[name].part()

    def dim_named(self, node: tree.Node) -> str:
        """The declared dim that a node names."""
        if isinstance(node, tree.Name) and node.text in self.dims:
            return node.text
        text = self.text_of(node)
        if not isinstance(node, tree.Name) or text in self.variables:
            raise self.error(f"'{text}' is not a dim", node, hint="an axis is the name of a dim, such as K")
        raise self.error(f"unknown dim '{text}'", node, hint=did_you_mean(text, self.dims, f"add 'dim {text}'"))

    def bind(self, binding: tree.Binding, bound: Bound) -> Index:
        """Bring a new index into reach."""
        name = binding.index.text
        if name in bound:
            raise self.error(f"the index '{name}' is already in use here", binding.index, hint="choose another name")
        bound[name] = index = fresh(self.dim_named(binding.dim))
        self.bindings[binding.span.start] = binding
        return index

    def list_dim(self, length: int) -> str:
        """The dim of any list of this length, until it meets another."""
        return self.dims.setdefault(f"#{length}", Dim(f"#{length}", length)).name

    def size_of(self, dim: str) -> int | None:
        """A dim's size, as far as the text tells."""
        declared = self.dims[dim]
        if declared.levels is not None:
            return len(declared.levels)
        return declared.size if self.trusts_defaults or is_made_up(dim) else None

    def is_rows(self, dim: str | None) -> bool:
        """Whether a dim is that of the table's rows."""
        return bool(dim) and dim == self.rows

    def is_numbered(self, dim: str) -> bool:
        """Whether a dim's levels are 0, 1, ..."""
        declared = self.dims[dim]
        return declared.levels is None and (declared.size is not None or declared.top is not None or declared.per)

    def require_size(self, dim: str, relation: str, other: int | str, node: tree.Node, clause: str) -> None:
        """Check a dim's size now if it is known, and again once it is final. `clause` has a {} for the line."""
        if self.rows in (dim, other):
            message = f"the rows of '{self.rows}' can be reached only by a statement's own index"
            raise self.error(message, node, hint="data that differs from row to row is an input")
        for name in (name for name in (dim, other) if relation == "==" and name in self.dims):
            if self.dims[str(name)].per:
                message = f"{clause.replace('{}', 'here')}, but '{name}' has another size in each row"
                raise self.error(message, node)
        reason = clause.replace("{}", f"on line {self.source.line_of(node.span)}")
        size, wanted = self.size_of(dim), self.size_of(other) if isinstance(other, str) else other
        if size is not None and wanted is not None and not (size == wanted if relation == "==" else size > wanted):
            other_list = "the list" if relation == ">" else "the one that it meets"
            holder = other_list if is_list(dim) else f"'{dim.removeprefix('#')}'"
            hint = "positions count from 0" if relation == ">" else ""
            raise self.error(f"{reason}, but {holder} has size {size}", node, hint=hint)
        if isinstance(other, str) and is_made_up(other) and wanted is not None:
            other = wanted
        if not (is_made_up(dim) and size is not None and isinstance(other, int)):
            self.size_rules.setdefault((dim, relation, other), SizeRule(dim, relation, other, reason))

    def meet(self, a: tuple[str, ...], b: tuple[str, ...], node: tree.Node) -> tuple[str, ...]:
        """The one shape that two must share. A list takes the dim of what it meets."""
        pairs = list(zip(a, b, strict=False))
        if len(a) != len(b) or any(x != y and not (is_made_up(x) or is_made_up(y)) for x, y in pairs):
            message = f"the shapes differ: {shape_in_words(b)} meets {shape_in_words(a)}"
            raise self.error(message, node, hint="is an index missing, or in the wrong place?")
        shared = []
        for x, y in pairs:
            kept, other = (y, x) if is_made_up(x) and not is_made_up(y) else (x, y)
            if kept != other:
                self.require_size(kept, "==", other, node, f"the list {{}} has {self.size_of(other)} entries")
            shared.append(kept)
        return tuple(shared)

    def level(self, dim: str, label: str, node: tree.Node) -> Level:
        """A quoted level of a dim."""
        levels = self.dims[dim].levels
        if dim == self.rows or is_made_up(dim):
            raise self.error(f'"{label}" is quoted, but the levels here have no names', node, hint="write a number")
        if levels is not None and label not in levels:
            hint = did_you_mean(
                label, levels, f"its levels are {', '.join(levels[:12])}" + ", ..." * (len(levels) > 12)
            )
            raise self.error(f"\"{label}\" is not a level of '{dim}'", node, hint=hint)
        self.quoted[dim, label] = None
        return Level(dim, label)

    def refuse_sum_over_rows(self, dims: tuple[str, ...], node: tree.Node) -> None:
        """Rows are independent, and are never all at hand."""
        if self.rows in dims:
            message = f"an expression cannot sum over the rows, '{self.rows}'"
            raise self.error(message, node, hint="work the sum out beforehand, and give it as a const or an input")
