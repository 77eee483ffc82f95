"""Gathering the coefficients of a linear form that is written out by hand, a + b·x + c·w, into one vector.

Algebra and arithmetic then take the same time for thirty covariates as for one, and the result is a normal equation.
"""

import math
from collections.abc import Callable, Collection, Iterable

from sympy import Add, Expr, Mul, S

from ...algebra.nodes import (
    Choose,
    Index,
    Ref,
    Total,
    Var,
    fresh,
    has_role,
    map_arguments,
    parts_of,
    replace_entries,
    total,
    variables,
)
from ..derivation import Stack
from ..groups import connected

LONGEST_WRITTEN_FORM = 4  # terms of a linear form; a longer one is printed as an inner product


def find_stacks(exprs: Iterable[Expr], estimated: Collection[Var]) -> tuple[Stack, ...]:
    """The sets of real parameters that stand side by side, at the same positions, in linear forms."""
    links: list[set[Var]] = []
    for part in (part for expr in exprs for part in parts_of(expr) if part.is_Add):
        forms: dict[tuple[object, ...], set[Var]] = {}
        for ref, _ in filter(None, (_linear(term, estimated) for term in part.args)):
            if ref.var.domain == "real":
                forms.setdefault((ref.var.dims, ref.positions), set()).add(ref.var)
        links += [form for form in forms.values() if len(form) > 1]
    groups = [group for group in connected(list(estimated), links) if len(group) > 1]
    return tuple(
        Stack(Var(f"#stack{n}", "param", (*group[0].dims, f"#stack{n}")), tuple(group))
        for n, group in enumerate(groups)
    )


def _linear(term: Expr, among: Collection[Var]) -> tuple[Ref, Expr] | None:
    factors = Mul.make_args(term)
    holding = [factor for factor in factors if has_role(factor, "param")]
    if len(holding) == 1 and isinstance(holding[0], Ref) and holding[0].var in among:
        return holding[0], Mul(*(factor for factor in factors if factor != holding[0]))
    return None


def stacked(expr: Expr, stacks: Iterable[Stack]) -> Expr:
    """An expression in terms of the stacks."""
    for stack in stacks:
        expr = _collected(
            replace_entries(expr, dict(_member_entry(stack, n) for n in range(len(stack.members)))), stack
        )
    return expr


def _member_entry(stack: Stack, n: int) -> tuple[Var, Callable[..., Expr]]:
    return stack.members[n], lambda *positions: stack.var.at(*positions, n)


def _collected(expr: Expr, stack: Stack) -> Expr:
    if stack.var not in variables(expr) or isinstance(expr, Ref):
        return expr
    expr = map_arguments(expr, lambda part: _collected(part, stack))
    if not expr.is_Add:
        return expr
    forms: dict[tuple[Expr, ...], list[Expr]] = {}
    others = []
    for term in expr.args:
        linear = _linear(term, [stack.var])
        if linear is None:
            others.append(term)
        else:
            *leading, member = linear[0].positions
            forms.setdefault(tuple(leading), [S.Zero] * len(stack.members))[member] += linear[1]
    return Add(*others, *(_form(stack, leading, covariates) for leading, covariates in forms.items()))


def _form(stack: Stack, leading: tuple[Expr, ...], covariates: list[Expr]) -> Expr:
    used = [n for n, covariate in enumerate(covariates) if covariate != 0]
    if len(used) < 2:
        return Add(*(stack.var.at(*leading, n) * covariates[n] for n in used))
    scale = covariates[used[0]].as_coeff_Mul()[0]
    m = fresh(stack.var.dims[-1])
    return scale * total(stack.var.at(*leading, m) * Choose(m, *(covariate / scale for covariate in covariates)), m)


def is_stack_index(position: Expr) -> bool:
    """Whether a position runs over the members of a stack."""
    return isinstance(position, Index) and position.dim.startswith("#stack")


def unstacked(expr: Expr, stacks: Iterable[Stack], most: float = math.inf) -> Expr:
    """With each member whose position is known by its name, and each sum over a stack written out.

    A sum stays if it has more than `most` terms that are not 0, or holds a vector that has been given a name.
    """
    by_dim = {stack.var.dims[-1]: stack for stack in stacks}

    def visit(part: Expr) -> Expr:
        if isinstance(part, Total):
            body, indices = part.opened()
            for index in (index for index in indices if index.dim in by_dim):
                if any(ref.var.role == "shown" and index in ref.positions for ref in body.atoms(Ref)):
                    continue
                terms = [body.xreplace({index: S(n)}) for n in range(len(by_dim[index.dim].members))]
                if sum(term != 0 for term in terms) <= most:
                    return visit(total(Add(*terms), *(other for other in indices if other != index)))
            return total(visit(body), *indices)
        if isinstance(part, Ref) and part.var.name in by_dim and part.positions[-1].is_Integer:
            return by_dim[part.var.name].members[part.positions[-1]].at(*part.positions[:-1])
        return map_arguments(part, visit)

    return visit(expr) if by_dim else expr
