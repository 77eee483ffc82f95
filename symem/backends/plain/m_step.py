"""Each update of the M-step as statements: a formula, a linear solve, or a call to scipy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from sympy import Add, Expr, Mul, S, Tuple

from ...algebra.logs import is_nonnegative
from ...algebra.nodes import Index, Indicator, Ref, Var, addends, free_indices, has_role, replace_entries, variables
from ...algebra.products import monomials
from ...derive.derivation import Update
from ...derive.mstep.bounds import within_sums
from ...lower.stability import finite_slope
from ...runtime.domains.registry import DOMAINS
from .arrays import Code, tuple_text
from .layout import Assign, Statement, Suite, marked, names_assigned, names_read, needed
from .printed import unweighted
from .printer import ArrayPrinter
from .reading import fixed_entries, holding, stacking
from .scope import Scope

# To unconstrained values and back. Any other domain lends the script its own two methods.
_TRANSFORMS = {
    "real": ("{}", "{}"),
    "positive": ("np.log({})", "np.exp({})"),
    "probability": ("logit({})", "expit({})"),
    "simplex": ("np.log({})", "softmax({}, axis=-1)"),
    "ordered": ("log_gaps({})", "from_log_gaps({})"),
    "generator": ("np.log(np.abs({}))", "with_diagonal(np.exp({}))"),
    "covariance": ("log_cholesky({})", "from_log_cholesky({})"),
}


def update_statements(scope: Scope, update: Update) -> Iterator[Statement]:
    """Statements that give a block's parameters their new values."""
    block = [entry.var for entry in update.entries]
    if update.bound and len(update.bound.old) > 1 and block[0] == next(iter(update.bound.old.values())):
        yield from (Assign(scope.array(old), scope.array(var)) for old, var in update.bound.old.items())
    # A solution that is printed with an inverse is found by a solve, which also serves where the matrix is singular.
    if update.value is not None and not (
        update.rule == "linear" and set(update.entries[0].positions) - {*update.batch}
    ):
        yield from _formula(scope, update, update.value)
    elif update.rule == "linear" and all(DOMAINS[var.domain].is_unconstrained for var in block):
        fit = _least_squares(scope, update)
        yield from [fit] if fit else [*_checks(scope, update, 10**5), _linear(scope, update)]
    else:
        yield from _checks(scope, update, 10**3)
        yield from _numeric(scope, update)
    yield from _members(scope, _moved(update))


def _moved(update: Update) -> list[Var]:
    return [entry.var for part in (update, *update.profiled) for entry in part.entries]


def _members(scope: Scope, block: list[Var]) -> Iterator[Statement]:
    """The members of each stack that has moved, and the stack of any members that have."""
    for var, members in scope.stacks.items():
        if var in block:
            value = scope.array(var) if len(var.dims) == 1 else f"np.moveaxis({scope.array(var)}, -1, 0)"
            yield Assign(", ".join(map(scope.array, members)), value)
        elif not set(members).isdisjoint(block):
            yield stacking(scope, var)


def _formula(scope: Scope, update: Update, value: Expr) -> Iterator[Statement]:
    (entry,) = update.entries
    var, domain, value = entry.var, DOMAINS[entry.var.domain], unweighted(value)
    finite = within_sums(value, finite_slope) if update.bound else value  # a row of zeros can make a sum 0
    text = ArrayPrinter(scope).code(finite, entry.positions).text
    if not domain.rank and (math.isfinite(domain.high) or (math.isfinite(domain.low) and not is_nonnegative(value))):
        text = f"np.clip({text}, {domain.low:g}, {f'{domain.high:g}' if math.isfinite(domain.high) else None})"
    if update.bound or any(
        has_role(part.base, "posterior", "shown", "input", "observed", "seen") for part in _divisors(value)
    ):
        text = f"np.nan_to_num({text}, nan={scope.array(var)})"  # an entry that no row bears on keeps its value
    name, last = scope.array(var), entry.positions[-2:]
    yield Assign(name, holding(scope, var, text), scope.printed.update(update))
    if domain.is_symmetric and value.xreplace(dict(zip(last, last[::-1], strict=True))) != value:
        yield Assign(name, f"({name} + {name}.mT) / 2")


def _divisors(expr: Expr) -> Iterator[Expr]:
    if expr.is_Pow and expr.exp.is_negative:
        yield expr
    for part in expr.args if expr.is_Mul or expr.is_Pow or expr.is_Function else ():
        yield from _divisors(part)


def _checks(scope: Scope, update: Update, most: int) -> Iterator[Statement]:
    """A refusal of each covariate of an update whose mean is over `most` times its spread."""
    read = set(variables(Tuple(*itertools.chain(*update.hessian or [update.gradients]))))
    for var in reversed(scope.printed.named):
        read |= variables(scope.printed.named[var].value) if var in read else set()
    for given in scope.schema.having("input", "observed"):
        var, is_covariate = scope.derivation.model.variables[given.name], given.role == "input" or given.read
        if var in read and is_covariate and not given.bound and var.of is None:
            yield Suite(f'check_centred("{var.name}", {scope.array(var)}, {most})')


def _least_squares(scope: Scope, update: Update) -> Assign | None:
    """Normal equations of the form (Σᵢ wᵢ xᵢxᵢᵀ) β = Σᵢ wᵢ yᵢ xᵢ, solved from the rows themselves."""
    entry, batch, terms = update.entries[0], update.batch, monomials(-update.hessian[0][0])
    axes = [pair for pair in zip(entry.positions, update.twins[0].positions, strict=True) if pair[0] not in batch]
    if len(update.entries) * len(axes) * len(terms) != 1 or len(terms[0].over) != 1 or fixed_entries(scope, entry.var):
        return None
    ((axis, twin),), (gram,) = axes, terms
    (row,), (along, others) = gram.over, gram.split(lambda factor: not free_indices(factor).isdisjoint((axis, twin)))
    x = Mul(*(factor for factor in along if twin not in free_indices(factor)))
    if Mul(*along) != x * x.xreplace({axis: twin}):
        return None
    guards, targets = [factor for factor in others if isinstance(factor, Indicator)], []
    for term in monomials(_constant(scope, update, update.equations[0])):
        if [index.dim for index in term.over] != [row.dim]:
            return None
        target = Mul(term.coefficient, *term.factors).xreplace({term.over[0]: row}) / x
        if axis in free_indices(target) or not set(guards) <= set(Mul.make_args(target)):
            return None
        targets.append(target)
    printer, name = ArrayPrinter(scope), scope.array(entry.var)
    design = printer.code(x, (*(index for index in batch if index in free_indices(x)), row, axis))
    weights = (unweighted(Mul(gram.coefficient, *others)), unweighted(Add(*targets)))
    arguments = [design.along((*batch, row, axis)), *(printer.code(one, (*batch, row)).text for one in weights)]
    start = printer.at(Code(name), entry.positions).along((*batch, axis))
    solved = Code(f"least_squares({', '.join(arguments)}, {start})", (*batch, axis))
    return Assign(name, solved.along(entry.positions), scope.printed.update(update))


def _constant(scope: Scope, update: Update, equation: Expr) -> Expr:
    """A linear equation where its unknowns are 0."""
    unknowns = [var for entry in update.entries for var in (entry.var, *scope.stacks.get(entry.var, ()))]
    return replace_entries(equation, dict.fromkeys(unknowns, lambda *_: S.Zero))


def _linear(scope: Scope, update: Update) -> Assign:
    """The normal equations, with one system for each member of the batch."""
    printer, batch = ArrayPrinter(scope), update.batch

    def own(ref: Ref) -> tuple[Index, ...]:
        return tuple(index for index in ref.positions if index not in batch)

    def array(hint: str, expr: Expr, *refs: Ref) -> str:
        axes = (*batch, *(index for ref in refs for index in own(ref)))
        return marked(hint, printer.code(unweighted(expr), axes).text)

    def moved(name: str, ref: Ref) -> str:
        return printer.at(Code(name), ref.positions).along((*batch, *own(ref)))

    rows = list(zip(update.entries, update.equations, update.hessian, strict=True))
    matrices = [
        [array("matrix", -s, row, twin) for s, twin in zip(line, update.twins, strict=True)] for row, _, line in rows
    ]
    rights = [array("right", _constant(scope, update, equation), row) for row, equation, _ in rows]
    starts = [moved(scope.array(row.var), row) for row in update.entries]
    fixed = [(fixed_entries(scope, row.var), row) for row in update.entries]
    free = [f"np.isnan({moved(name, row)})" if name else "True" for name, row in fixed]
    is_fixed, comment = any(name for name, _ in fixed), scope.printed.update(update)
    first = update.entries[0]
    if len(rows) == 1 and len(own(first)) == 1:
        text = f"solve({matrices[0][0]}, {rights[0]}, {starts[0]}{f', {free[0]}' * is_fixed})"
        return Assign(scope.array(first.var), Code(text, (*batch, *own(first))).along(first.positions), comment)
    lists = [[_list(line) for line in matrices], rights, [scope.array(row.var) for row in update.entries]]
    batches = [tuple_text([str(row.positions.index(index)) for index in batch]) for row in update.entries]
    free = [f"np.isnan({name})" if name else "True" for name, _ in fixed]
    names = ", ".join(scope.array(row.var) for row in update.entries)
    arguments = ", ".join(map(_list, [*lists, batches, free]))
    return Assign(names if len(rows) > 1 else f"({names},)", f"solve_blocks({arguments})", comment)


def _list(items: list[str]) -> str:
    return f"[{', '.join(items)}]"


def _numeric(scope: Scope, update: Update) -> Iterator[Statement]:
    """Q as a function of unconstrained values, with the closed forms made again inside it, and its maximum."""
    block, moved = [entry.var for entry in update.entries], _moved(update)
    objective = scope.derivation.log_prior if update.rule == "likelihood" else update.objective
    if objective is None:
        objective = Add(*(term for term in addends(scope.derivation.q) if not variables(term).isdisjoint(block)))
    arguments, starts = [], []
    body: list[Statement] = []
    for var in block:
        name = scope.array(var)
        forth, back = _TRANSFORMS.get(var.domain, (f"unconstrain_{var.domain}({{}})", f"constrain_{var.domain}({{}})"))
        arguments.append(name if back == "{}" else scope.names.of(("free", var), f"free_{name}"))
        starts.append(forth.format(name))
        if (value := holding(scope, var, back.format(arguments[-1]))) != name:
            body.append(Assign(name, value))
    body += [*_members(scope, block), *(line for inner in update.profiled for line in update_statements(scope, inner))]
    names = [scope.array(var) for var in moved]
    value = ArrayPrinter(scope).code(scope.printed.expression(objective)).text
    if update.rule == "likelihood":
        params = (var for var in scope.derivation.model.variables.values() if var.role == "param")
        given = ", ".join(f'"{var.name}": {scope.array(var)}' for var in params)
        value = f"loglik(data, {{{given}}})" + f" + {value}" * (objective != 0)
    body += [Assign(scope.own("value"), value)]
    body += [Assign("return", ", ".join([scope.own("value"), *names]))]
    # What it both reads and assigns comes in as a default, or Python would take it for a local with no value.
    body = needed(body)
    assigned = names_assigned(body)
    arguments += [f"{name}={name}" for name in names_read(body) if name in assigned and name not in arguments]
    function = scope.own("Q")
    yield Suite(f"def {function}({', '.join(arguments)}):", body)
    target = ", ".join(names) if len(names) > 1 else f"({names[0]},)"
    yield Assign(target, f"maximise({', '.join([function, *starts])})", scope.printed.update(update))
