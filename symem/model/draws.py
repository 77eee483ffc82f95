"""`latent`, `observed` and `prior` statements."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sympy import Expr, S

from ..algebra.nodes import Both, Index, Not, Ref, conjuncts, fresh
from ..syntax import tree
from ..syntax.mistakes import did_you_mean
from .atoms import off_atoms, vanishing_argument
from .checked import Draw, Family
from .clauses import with_clauses
from .distributions import STRUCTURED, Signature, Site, make_branch
from .domains import DISCRETE, assured, is_rate, membership
from .expressions import Evaluator
from .families import builtin_family, builtin_names
from .functions import FUNCTIONS
from .reading import refs_in as refs_in
from .reading import refuse_reading
from .scope import Bound, Scope


@dataclass(frozen=True)
class Case:
    """One distribution of a statement, and each condition that leads to it, with whether it must hold."""

    signature: Signature
    call: tree.Call
    path: tuple[tuple[tree.Node, bool], ...]


def cases_of(scope: Scope, statement: tree.Statement, densities: dict[str, Family]) -> list[Case]:
    """The distributions that a statement names."""

    def walk(node: tree.Node | None, path: tuple[tuple[tree.Node, bool], ...]) -> Iterator[Case]:
        if isinstance(node, tree.Conditional):
            yield from walk(node.then, (*path, (node.condition, True)))
            yield from walk(node.otherwise, (*path, (node.condition, False)))
        elif isinstance(node, tree.Call):
            yield Case(_signature(scope, node, densities), node, path)
        else:
            hint = "write Name(arguments), or Delta(value) for a value that is certain"
            raise scope.error("expected a distribution", node or statement, hint=hint)

    cases = list(walk(statement.value, ()))
    _check_family_mix(scope, statement, cases)
    return cases


def _signature(scope: Scope, call: tree.Call, densities: dict[str, Family]) -> Signature:
    name = call.function.text
    if name in STRUCTURED and name not in densities:
        signature = STRUCTURED[name]
    elif name in densities or name in builtin_names():
        signature = Signature.of(densities.get(name) or builtin_family(name))
    else:
        hint = "it is a function" if name in FUNCTIONS else "a 'density' statement defines a new one"
        hint = did_you_mean(name, [*builtin_names(), *STRUCTURED, *densities], hint)
        raise scope.error(f"unknown distribution '{name}'", call.function, hint=hint)
    wanted = [formal for formal, _, _ in signature.formals]
    if len(call.arguments) != len(wanted):
        message = f"{name} takes {len(wanted)} argument{'s' * (len(wanted) != 1)}, but is given {len(call.arguments)}"
        raise scope.error(message, call, hint=f"write {name}({', '.join(wanted)})")
    return signature


def _check_family_mix(scope: Scope, statement: tree.Statement, cases: list[Case]) -> None:
    """Branches may mix scalar families of numbers freely. Levels and vectors mix only with their own kind, or Delta."""
    drawn = [case for case in cases if case.signature.name != "Delta"]
    for case in drawn:
        if case.signature.name == "Flat" and (statement.keyword != "latent" or len(cases) > 1):
            message = "Flat is an improper density, which can only be the whole distribution of a latent"
            hint = "a parameter with no prior is flat already" if statement.keyword == "prior" else ""
            raise scope.error(message, case.call.function, hint=hint)
        one, other = drawn[0].signature, case.signature
        if one.name != other.name and any(each.rank or each.domain == "level" for each in (one, other)):
            message = f"{one.name} and {other.name} draw different kinds of value, so one variable cannot have both"
            raise scope.error(message, case.call.function)
        if other.name == "InverseWishart" and statement.keyword != "prior":
            raise scope.error("InverseWishart can only be a prior", case.call.function)


def site_of(scope: Scope, statement: tree.Statement, cases: list[Case]) -> Site:
    """A statement's target, with its plates apart from the axes of one draw."""
    var, slots = scope.variables[statement.name], statement.target.slots
    bound: Bound = {}
    positions = target_positions(scope, statement.target, bound)
    named = set(bound.values())
    widest = max(cases, key=lambda case: case.signature.rank).signature
    split = len(positions) - widest.rank
    axes = tuple(positions[split:])
    if split < 0 or any(axis in named or not isinstance(axis, Index) or axis.dim == scope.rows for axis in axes):
        shape = "a vector" if widest.rank == 1 else "a matrix"
        last = slots[-1] if slots else None
        dim = last.dim.text if isinstance(last, tree.Binding) and last.dim.text != scope.rows else "D"
        hint = f"end with its axis as a bare dim, as in {var.name}[..., {dim}]"
        raise scope.error(
            f"{widest.name} draws {shape}, but '{var.name}' has no axis for it", statement.target, hint=hint
        )
    plates = tuple(position for position in positions[:split] if isinstance(position, Index))
    unnamed = tuple(plate for plate in plates if plate not in named)
    return Site(Evaluator(scope, bound), var.at(*positions), plates, axes, unnamed)


def target_positions(scope: Scope, target: tree.Target, bound: Bound, diagonals: bool = False) -> list[Expr]:
    """A position for every axis of a target: an index for each that it covers, or the one that it names."""
    var = scope.variables[target.name.text]
    if len(target.slots) > len(var.dims):
        axes = "1 axis" if len(var.dims) == 1 else f"{len(var.dims)} axes"
        raise scope.error(f"'{var.name}' has {axes}", target.slots[len(var.dims)], hint="remove this index")
    positions: list[Expr] = []
    for slot, dim in zip(target.slots, var.dims, strict=False):
        if isinstance(slot, tree.Binding):
            position = scope.bind(slot, bound)
        elif isinstance(slot, tree.Name) and slot.text in bound and diagonals:
            position = bound[slot.text]
        elif isinstance(slot, tree.Name) and slot.text in scope.dims:
            position = fresh(slot.text)
        elif isinstance(slot, tree.Name):
            message = f"'{slot.text}' is not a position, a quoted level or a dim"
            quoted = slot.text in (scope.dims[dim].levels or ())
            raise scope.error(message, slot, hint=f'write "{slot.text}"' if quoted else f"write {slot.text} in {dim}")
        else:
            position = Evaluator(scope, {}).position(slot, dim)
        if isinstance(position, Index) and position.dim != dim:
            raise scope.error(f"this axis of '{var.name}' is '{dim}', not '{position.dim}'", slot)
        if not position.is_Atom:
            raise scope.error("a position here must be a whole number or a quoted level", slot)
        positions.append(position)
    return positions + [fresh(dim) for dim in var.dims[len(positions) :]]


def draw_of(scope: Scope, statement: tree.Statement, cases: list[Case]) -> Draw:
    """A statement, with a branch for each distribution that can apply."""
    site = site_of(scope, statement, cases)
    if statement.keyword == "prior":
        _check_prior_families(scope, site.target, cases)
    conditions = {
        node: _condition(site, node) for node in dict.fromkeys(node for case in cases for node, _ in case.path)
    }
    branches = []
    for case in cases:
        guard = Both(S.One, *(conditions[node] if holds else Not(conditions[node]) for node, holds in case.path))
        branches.append(make_branch(site, guard, case.signature, case.call))
        if (n := vanishing_argument(branches[-1], (domain for _, domain, _ in case.signature.formals))) is not None:
            message = f"{case.signature.name} needs this to be above 0 and finite, but it is not where a latent is 0"
            raise scope.error(
                message, case.call.arguments[n], hint="give that state a branch of its own, and use Delta"
            )
    possible = tuple(branch for branch in branches if branch.guard != 0)
    draw = with_clauses(site, statement, Draw(site.target, site.plates, site.axes, possible, statement.span))
    if statement.keyword == "observed":
        draw = replace(draw, branches=tuple(off_atoms(branch, draw.branches, site.target) for branch in draw.branches))
    if statement.keyword == "prior":
        refuse_reading(scope, inputs_of(draw), ("latent", "observed", "input"), statement, "a prior")
    return draw


def _condition(site: Site, node: tree.Node) -> Expr:
    return site.reader.single(site.reader.condition(node), node, "the condition")


def inputs_of(draw: Draw) -> list[Expr]:
    """The expressions on which a draw's distribution depends."""
    bounds = [end for case in draw.truncation for end in (case.low, case.high)]
    return [e for branch in draw.branches for e in (branch.guard, *(held.value for held in branch.arguments))] + bounds


def _check_prior_families(scope: Scope, target: Ref, cases: list[Case]) -> None:
    var = target.var
    for case in cases:
        name, domain = case.signature.name, case.signature.domain
        if domain in (*DISCRETE, "any"):
            hint = "a 'fix' statement holds a parameter at a value" if name == "Delta" else ""
            raise scope.error(f"a prior must be continuous, which {name} is not", case.call.function, hint=hint)
        if domain in ("simplex", "covariance"):
            covered = var.domain == domain
        else:
            covered = assured(target, var.domain, edges_matter=False).issuperset(conjuncts(membership(target, domain)))
        if var.domain == "generator" and not is_rate(target):
            message = f"the diagonal of the generator '{var.name}' follows from its rates, so it can have no prior"
            raise scope.error(message, case.call.function, hint=f"give one to each rate, as in {var.name}[0, 1]")
        if not covered:
            wanted = "positive" if domain == "nonnegative" else domain
            message = f"'{var.name}' is declared {var.domain}, but {name} is a prior for the domain {wanted}"
            raise scope.error(
                message, case.call.function, hint=f"declare it with ': {wanted}', or choose another prior"
            )
