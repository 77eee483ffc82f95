"""The value of an expression of the language."""

from dataclasses import dataclass, replace

from sympy import Expr, S, pi

from ..algebra.nodes import Both, Choose, Level, Not, Previous, Same, Select, Size, either, fresh
from ..syntax import tree
from ..syntax.mistakes import did_you_mean
from .arithmetic import added, checked, literal, multiplied, power, sum_over
from .functions import FUNCTIONS, aligned, apply_function, matrix_product
from .kinds import as_condition, as_number, as_position, compare
from .scope import Bound, Scope
from .values import UNPLACED, Value, dim_of, shape_in_words


@dataclass(frozen=True)
class Evaluator:
    """Evaluates expressions with certain indices in reach."""

    scope: Scope
    bound: Bound

    def value(self, node: tree.Node) -> Value:
        """Whatever a node comes to."""
        with self.scope.blaming(node):
            value = self._value(node)
            value = Value(checked(value.expr), value.axes)
        if isinstance(node, tree.Name | tree.Subscript):
            self.scope.places[node.span] = value.expr
        return value

    def number(self, node: tree.Node) -> Value:
        """A number, or an array of them."""
        value = self.value(node)
        as_number(self.scope, value.expr, node)
        return value

    def condition(self, node: tree.Node) -> Value:
        """An indicator, or an array of them."""
        value = self.value(node)
        return Value(as_condition(self.scope, value.expr, node), value.axes)

    def single(self, value: Value, node: tree.Node, what: str) -> Expr:
        """The expression of a value that must be a scalar."""
        if value.axes:
            message = f"{what} must be a single value, but '{self.scope.text_of(node)}' is {shape_in_words(value.dims)}"
            raise self.scope.error(message, node, hint="is an index missing?")
        return value.expr

    def _value(self, node: tree.Node) -> Value:
        match node:
            case tree.Number():
                return Value(literal(node.text))
            case tree.Label():
                return Value(Level(UNPLACED, node.text))
            case tree.Name():
                return self._name(node)
            case tree.Listing():
                entries, axes = aligned(self.scope, [self.value(item) for item in node.items], node.items)
                position = fresh(self.scope.list_dim(len(entries)))
                return Value(Choose(position, *entries), (position, *axes))
            case tree.Unary(operator="not"):
                value = self.condition(node.operand)
                return Value(Not(value.expr), value.axes)
            case tree.Unary():
                value = self.number(node.operand)
                return Value(-value.expr, value.axes) if node.operator == "-" else value
            case tree.Conditional():
                values = [self.condition(node.condition), self.value(node.then), self.value(node.otherwise)]
                entries, axes = aligned(self.scope, values, (node.condition, node.then, node.otherwise))
                return Value(Select(*entries), axes)
            case tree.Membership():
                return self._membership(node)
            case tree.Subscript():
                return self._subscript(node)
            case tree.Call():
                return self._call(node)
            case tree.Reduction():
                return self._reduction(node)
            case tree.Operation():
                return self._operation(node)
        raise TypeError(f"not an expression: {node}")

    def _name(self, node: tree.Name) -> Value:
        scope, name = self.scope, node.text
        if name in self.bound:
            return Value(self.bound[name])
        if name in scope.variables:
            return Value.of(scope.variables[name])
        if name in scope.lets:
            return scope.expand(name)
        if name in scope.dims:
            return Value(Size(name))
        if name == "pi":
            return Value(pi)
        if any(name in (dim.levels or ()) for dim in scope.dims.values()):
            hint = f'a level is quoted: "{name}"'
        elif name.lower() in ("true", "false"):
            hint = "write 1 for true and 0 for false"
        elif len(name) == 1 and scope.rows:
            hint = f"declare it, or bind it as an index with '{name} in DIM'"
        else:
            hint = did_you_mean(name, [*scope.dims, *scope.lets, *scope.variables, *self.bound], scope.unknown_hint)
        raise scope.error(f"unknown name '{name}'", node, hint=hint)

    def _subscript(self, node: tree.Subscript) -> Value:
        base, given = self.value(node.base), len(node.indices)
        if given > len(base.axes):
            name, indices = self.scope.text_of(node.base), "1 index" if given == 1 else f"{given} indices"
            message = f"'{name}' is {shape_in_words(base.dims)}, but is given {indices}"
            shadowed = name in self.bound and name in self.scope.variables
            hint = f"the index '{name}' hides the array of that name" if shadowed else "remove this index"
            raise self.scope.error(message, node.indices[len(base.axes)], hint=hint)
        pairs = zip(node.indices, base.dims, strict=False)
        return base.part(*(self.position(index, dim) for index, dim in pairs))

    def position(self, node: tree.Node, dim: str) -> Expr:
        """A position along a dim."""
        return as_position(self.scope, self.single(self.value(node), node, "an index"), dim, node)

    def _membership(self, node: tree.Membership) -> Value:
        scope, nodes = self.scope, (node.item, node.collection)
        if isinstance(node.collection, tree.Name) and node.collection.text in scope.dims:
            hint = "an index is bound on the left of a statement, or after 'for'"
            raise scope.error(f"'{node.collection.text}' is a dim, not a list", node, hint=hint)
        item = self.single(self.value(node.item), node.item, "what stands before 'in'")
        if isinstance(node.collection, tree.Listing):
            options = [self.single(self.value(one), one, "an entry") for one in node.collection.items]
            return Value(either(*(compare(scope, "==", [item, option], nodes) for option in options)))
        collection = self.value(node.collection)
        if len(collection.axes) != 1:
            message = f"'in' needs a list, but '{scope.text_of(node.collection)}' is {shape_in_words(collection.dims)}"
            raise scope.error(message, node.collection, hint="is an index missing?" * bool(collection.axes))
        scope.refuse_sum_over_rows(collection.dims, node)
        matches = compare(scope, "==", [item, collection.expr], nodes)
        return Value(Not(Same(sum_over(matches, *collection.axes), 0)))

    def _call(self, node: tree.Call) -> Value:
        name = node.function.text
        if name in FUNCTIONS:
            return apply_function(self.scope, node, [self.value(argument) for argument in node.arguments])
        if name in self.scope.variables or name in self.scope.lets:
            raise self.scope.error(f"'{name}' is not a function", node.function, hint=f"index it as {name}[...]")
        hint = did_you_mean(name, FUNCTIONS)
        if name[0].isupper() and name.lower() not in FUNCTIONS:
            hint = "a distribution stands only after ~, alone or as a branch of if and else"
        raise self.scope.error(f"unknown function '{name}'", node.function, hint=hint)

    def _reduction(self, node: tree.Reduction) -> Value:
        if node.function.text != "sum":
            raise self.scope.error(f"only sum takes 'for', and {node.function.text} does not", node.function)
        inner = replace(self, bound=dict(self.bound))
        indices = [self.scope.bind(binding, inner.bound) for binding in node.bindings]
        self.scope.refuse_sum_over_rows(tuple(index.dim for index in indices), node)
        body = inner.number(node.body)
        return Value(sum_over(body.expr, *indices), body.axes)

    def _operation(self, node: tree.Operation) -> Value:
        operator = node.operators[0]
        if operator in ("*", "/", "@"):
            return self._product(node)
        evaluate = self.condition if operator in ("and", "or") else self.value
        entries, axes = aligned(self.scope, [evaluate(operand) for operand in node.operands], node.operands)
        if operator in ("and", "or"):
            return Value(Both(*entries) if operator == "and" else either(*entries), axes)
        if operator not in ("+", "-", "^"):
            return Value(compare(self.scope, operator, entries, node.operands), axes)
        if operator != "^" and self.scope.is_rows(dim_of(entries[0])):
            return Value(self._row_before(node, entries))
        for entry, operand in zip(entries, node.operands, strict=True):
            as_number(self.scope, entry, operand)
        if operator == "^":
            return Value(power(*entries), axes)
        signs = ("+", *node.operators)
        return Value(added([-term if sign == "-" else term for sign, term in zip(signs, entries, strict=True)]), axes)

    def _row_before(self, node: tree.Operation, entries: list[Expr]) -> Expr:
        if node.operators != ("-",) or not (entries[1].is_Integer and entries[1] >= 0):
            message = f"'{self.scope.text_of(node)}' is out of reach: a row sees only itself and the rows before"
            raise self.scope.error(message, node, hint="write an earlier row with a whole number, as in t-2")
        return Previous(*entries)

    def _product(self, node: tree.Operation) -> Value:
        """Factors are multiplied all at once where they can be, so that sympy does not spread a number over a sum."""
        factors, nodes = [self.number(node.operands[0])], [node.operands[0]]
        for operator, operand in zip(node.operators, node.operands[1:], strict=True):
            value = self.number(operand)
            if operator == "@":
                value = matrix_product(self.scope, self._multiplied(factors, nodes), value, node)
                factors, nodes = [], []
            elif operator == "/":
                value = Value(power(value.expr, S.NegativeOne), value.axes)
            factors.append(Value(checked(value.expr), value.axes))
            nodes.append(operand)
        return self._multiplied(factors, nodes)

    def _multiplied(self, factors: list[Value], nodes: list[tree.Node]) -> Value:
        entries, axes = aligned(self.scope, factors, nodes)
        return Value(multiplied(entries), axes)
