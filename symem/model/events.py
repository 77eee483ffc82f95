"""`known` statements: conditions on latents and data that are known to have held."""

from sympy import S

from ..algebra.nodes import Var, has_role
from ..syntax import tree
from .checked import Argument, Branch, Draw
from .expressions import Evaluator
from .reading import refuse_reading
from .scope import Bound, Scope


def event_of(scope: Scope, statement: tree.Known) -> Draw:
    """A draw of the role `event`, whose one branch has the log-density 0 and the condition as its support."""
    bound: Bound = {}
    indices = [scope.bind(binding, bound) for binding in statement.bindings]
    plates = tuple(sorted(indices, key=lambda index: index.dim != scope.rows))
    groups = {var.of for var in scope.variables.values() if var.role == "input" and len(var.dims) == 1}
    if plates[0].dim not in {scope.rows, *groups} or any(index.dim == scope.rows for index in plates[1:]):
        message = "a known condition holds once for each row, or for each group of rows"
        raise scope.error(message, *statement.bindings, hint=f"end it with 'for i in {scope.rows}'")
    reader = Evaluator(scope, bound)
    condition = S(reader.single(reader.condition(statement.condition), statement.condition, "the condition"))
    refuse_reading(scope, [condition], ("param",), statement, "a known condition")
    if not has_role(condition, "latent"):
        raise scope.error("this condition reads no latent, so it says nothing about the model", statement.condition)
    var = Var(f"known{scope.source.line_of(statement.span)}", "event", tuple(index.dim for index in plates), "binary")
    branch = Branch(S.One, "Delta", (Argument(condition),), S.Zero, condition)
    return Draw(var.at(*plates), plates, (), (branch,), statement.span)


def rows_of_events(events: list[tree.Known], arrays: list[tree.Statement]) -> str:
    """The rows of a model that observes nothing: the dim from which factors lead to that of its first event."""
    inputs = [s for s in arrays if s.keyword == "input" and s.domain and len(s.target.slots) == 1]
    slots = {s.domain.text: s.target.slots[0] for s in inputs if s.domain}
    sources = {dim: (slot.dim if isinstance(slot, tree.Binding) else slot) for dim, slot in slots.items()}
    dim = events[0].bindings[0].dim.text
    while isinstance(source := sources.pop(dim, None), tree.Name):
        dim = source.text
    return dim
