"""Where a value may stand: as a number, as a condition, or as a position along an axis."""

from sympy import Expr

from ..algebra.nodes import Indicator, Less, Level, Not, Ref, Same, variables
from ..syntax import tree
from .arithmetic import substitute
from .indices import is_computed
from .scope import Scope
from .values import PENDING, UNPLACED, dim_of, domain_of, is_made_up, options_of


def is_number(scope: Scope, option: Expr) -> bool:
    """Whether a value is a number. A level is one only if nothing gives it a name."""
    dim = dim_of(option)
    if dim is None:
        return True
    if dim in (UNPLACED, scope.rows) or scope.dims[dim].levels is not None:
        return False
    read_from_data = any(var.of == dim and var.role in ("input", "observed") for var in scope.variables.values())
    return scope.is_numbered(dim) or not read_from_data


def as_number(scope: Scope, expr: Expr, node: tree.Node) -> Expr:
    """The value itself, if it is a number."""
    for option in options_of(expr):
        if is_number(scope, option):
            continue
        dim, text = dim_of(option), scope.text_of(node)
        if dim == UNPLACED:
            raise scope.error(f"{text} is a quoted level, not a number", node)
        if dim == scope.rows:
            raise scope.error(f"'{text}' is a row, not a number", node, hint="give a time or a rank as an input")
        hint = f"use it as an index, as in value[{text}], or compare it with a level"
        if dim in scope.dims and not scope.dims[dim].levels:
            hint += f". With a size, as in 'dim {dim} = 3', its levels are the numbers 0, 1, …"
        raise scope.error(f"'{text}' is a level of '{dim}', not a number", node, hint=hint)
    return expr


def as_condition(scope: Scope, expr: Expr, node: tree.Node) -> Expr:
    """The indicator that a value stands for."""
    if not all(is_zero_or_one(option) or domain_of(option) == PENDING for option in options_of(expr)):
        text = scope.text_of(node)
        raise scope.error(f"'{text}' is not a condition", node, hint=f"compare it, as in {text} == 1")
    return expr if isinstance(expr, Indicator) else Same(expr, 1)


def is_zero_or_one(option: Expr) -> bool:
    """Whether a value is a condition, or as good as one."""
    return isinstance(option, Indicator) or option in (0, 1) or domain_of(option) == "binary"


def as_position(scope: Scope, expr: Expr, dim: str, node: tree.Node) -> Expr:
    """A value as a position along a dim."""
    for option in options_of(expr):
        if dim_of(option) not in (dim, UNPLACED) and domain_of(option) != PENDING:
            _check_foreign_position(scope, option, dim, node)
    return _place_levels(scope, expr, dim, node)


def _check_foreign_position(scope: Scope, option: Expr, dim: str, node: tree.Node) -> None:
    own, text = dim_of(option), scope.text_of(node)
    if option.is_Integer and option >= 0:
        scope.require_size(dim, ">", int(option), node, f"position {option} is used {{}}")
    elif own is not None and scope.is_numbered(own):
        size = scope.size_of(own)
        values = f"has {size} values" if is_made_up(own) and size else f"runs over '{own.removeprefix('#')}'"
        scope.require_size(dim, "==", own, node, f"'{text}' {{}} {values}")
    elif own is not None and is_made_up(dim):
        scope.require_size(own, "==", dim, node, f"the list {{}} has {scope.size_of(dim)} entries")
    elif own is not None:
        raise scope.error(f"'{text}' runs over '{own}', but a level of '{dim}' is needed here", node)
    elif is_zero_or_one(option):
        scope.require_size(dim, "==", 2, node, f"'{text}' {{}} has 2 values")
    elif domain_of(option) == "count" and option.var.role == "observed":
        scope.require_size(dim, ">", 0, node, f"'{text}' is an index {{}}")
        scope.indexing_counts[option.var, dim] = None
    elif any(var.domain == PENDING for var in variables(option)):
        return
    elif is_computed(scope, option):
        if scope.dims[dim].per or dim == scope.rows:
            raise scope.error(f"a position along '{dim}' cannot be computed, as its size is not fixed", node)
    elif counts := [var for var in variables(option) if var.role == "latent" and var.domain == "count" and not var.of]:
        message = f"the count '{min(counts, key=str).name}' has no largest value, so it cannot be an index"
        raise scope.error(message, node, hint="compare it, as in 'a if n == 0 else b', or draw it from a Binomial")
    else:
        hint = "an index is a bound name, a whole number from 0, a quoted level, a factor or a discrete variable"
        if isinstance(option, Ref) and option.var.role == "input" and not is_made_up(dim):
            hint = f"to make '{option.var.name}' a factor, declare it with ': {dim}'"
        raise scope.error(f"'{text}' is not a position or a level", node, hint=hint)


def _place_levels(scope: Scope, expr: Expr, dim: str, node: tree.Node) -> Expr:
    quoted = [option for option in options_of(expr) if isinstance(option, Level) and option.dim == UNPLACED]
    return substitute(expr, {level: scope.level(dim, level.label, node) for level in quoted}) if quoted else expr


def compare(scope: Scope, operator: str, sides: list[Expr], nodes: tuple[tree.Node, ...]) -> Expr:
    """The indicator of a comparison between two numbers, or two levels of one dim."""
    options = [option for side in sides for option in options_of(side)]
    dim = next(filter(None, map(dim_of, options)), None)
    if any(domain_of(option) == PENDING for option in options):
        a, b = sides
    elif dim is None or all(is_number(scope, option) for option in options):
        a, b = (as_number(scope, side, node) for side, node in zip(sides, nodes, strict=True))
        for side, node in zip(sides, nodes, strict=True):
            if dim is not None and operator in ("==", "!=") and side.is_Integer and dim_of(a + b - side) == dim:
                as_position(scope, side, dim, node)
    else:
        a, b = (as_position(scope, side, dim, node) for side, node in zip(sides, nodes, strict=True))
    if a.is_number and b.is_number:
        a, b = (a - b).evalf(30, chop=True), a - a
    if operator in ("==", "!="):
        return Same(a, b) if operator == "==" else Not(Same(a, b))
    less = Less(a, b) if operator in ("<", ">=") else Less(b, a)
    return less if operator in ("<", ">") else Not(less)
