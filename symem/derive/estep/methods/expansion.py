"""When a coupled normal posterior may be moved before the M-step, and the blocks that the moves need.

`runtime.solvers.coupled.expansion` has the two moves. The coefficients are those parameters in which the log joint is
quadratic jointly with the latents. A latent may be scaled if its law is normal about 0, with a spread that can follow.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from sympy import Add, Expr, Mul, S

from ....algebra.calculus import degree, gradient
from ....algebra.nodes import Ref, Select, Var, fresh, has_role, total, variables
from ...joint.latents import Latent
from ...plates import array
from ...stage import Acceleration, Definition, Solve
from ..buckets import Potential
from .coupling import Coupling


def expansion(
    coupling: Coupling,
    wholes: Sequence[Ref],
    others: Sequence[Potential],
    linear: Sequence[Var],
    scales: Collection[Var],
) -> Acceleration | None:
    """`others` is the rest of the log joint. The M-step solves for the `linear` parameters before any that they meet,
    and each of the `scales` is free, has no prior and is read by one statement."""
    potentials = [*coupling.bucket.potentials, *others]
    unknowns, coefficients = [var for latent in coupling.latents for var in latent.unknowns], list[Var]()
    for var in linear:
        is_coupled = any(var in variables(potential.expr) for potential in coupling.bucket.potentials)
        if is_coupled and all(degree(p.expr, [*unknowns, *coefficients, var]) <= 2 for p in potentials):
            coefficients.append(var)
    scalings = {latent: _scaling(latent, scales) for latent in coupling.latents}
    scaled = [latent for latent, kind in scalings.items() if kind != "none"]
    if not coefficients and not scaled:
        return None

    given = [_without_prior(coupling, latent) for latent in scaled]
    for var in coefficients:
        given += _coefficient_blocks(coupling, potentials, var, coefficients)
    moments = [*coupling.means.values(), *coupling.covariances.values()]
    moved = {ref.var: Var(f"moved_{ref.var.name}", "posterior", ref.var.dims, ref.var.domain) for ref in moments}
    solve = Solve(
        "coupled_expansion",
        tuple(ref.xreplace(moved) for ref in moments),
        (coupling.solution, *(one.target for one in given)),
        (len(coefficients), *scalings.values()),
        prepared=tuple(given),
    )
    kinds = {latent.var: scalings[latent] for latent in scaled}
    return Acceleration(tuple(coefficients), kinds, moved, solve, tuple(ref.var for ref in wholes))


def _scaling(latent: Latent, scales: Collection[Var]) -> str:
    """By what a latent can be multiplied, with its law staying in the model: see `coupled_expansion`."""
    branch, *more = latent.draw.branches
    if more or latent.var.role != "latent" or branch.name not in ("Normal", "MultivariateNormal"):
        return "none"
    mean, spread = branch.arguments
    value = S(spread.value)
    params = [var for var in variables(value) if var.role == "param"]
    is_centred = mean.value == 0
    if not is_centred or len(params) != 1 or params[0] not in scales or has_role(value, "latent") or not _power(value):
        return "none"
    entries = latent.draw.target.positions[not latent.shared :]
    if isinstance(value, Ref) and value.var.domain == "covariance" and not latent.shared and len(entries) == 1:
        return "matrix" if set(value.positions) == set(spread.axes) else "one"
    own = all(ref.positions == entries for ref in value.atoms(Ref) if ref.var == params[0])
    return "each" if entries and own and not spread.axes else "one"


def _power(expr: Expr) -> Expr | None:
    """k, if multiplying the parameters by c multiplies the expression by c to the power k."""
    if not has_role(expr, "param"):
        return S.Zero
    if isinstance(expr, Ref):
        return S.One
    if expr.is_Pow and expr.exp.is_Number:
        return None if (power := _power(expr.base)) is None else power * expr.exp
    if isinstance(expr, Mul):
        powers = [_power(factor) for factor in expr.args]
        return None if None in powers else Add(*powers)
    if isinstance(expr, Select) and not has_role(expr.args[0], "param"):
        options = {_power(option) for option in expr.args[1:] if option != 0}
        return options.pop() if len(options) == 1 else None
    return None


def _without_prior(coupling: Coupling, latent: Latent) -> Definition:
    block = coupling.own_blocks()[latent]
    value = coupling.precision(lambda p: S.Zero if p.origin is latent.draw else p.expr, [block])[block]
    return Definition(coupling.matrix("rest", block), value)


def _coefficient_blocks(
    coupling: Coupling, potentials: Sequence[Potential], var: Var, coefficients: Sequence[Var]
) -> list[Definition]:
    """Where a coefficient is free, the gradient at u = 0, and minus its derivative by each latent and coefficient."""
    axes = tuple(map(fresh, var.dims))
    slopes = {id(p): gradient(p.expr, var.at(*axes)) for p in potentials}

    def over_data(values: Sequence[Expr]) -> Expr:
        pairs = zip(potentials, values, strict=True)
        return Add(*(total(coupling.plates.weight(p.place) * v, *coupling.plates.members(p.place)) for p, v in pairs))

    blocks = [
        Definition(array(f"free_{var.name}", *axes), Var(f"#free {var.name}", "const", var.dims).at(*axes)),
        Definition(
            array(f"slope_{var.name}", *axes), over_data([coupling.at_zero(slope) for slope in slopes.values()])
        ),
    ]
    for latent in coupling.latents:
        target = coupling.array(f"link_{latent.var.name}_{var.name}", latent.place[-1], *latent.axes, *axes)
        blocks.append(Definition(target, coupling.shift(latent, lambda p: -slopes[id(p)])))
    for other in coefficients:
        twins = tuple(map(fresh, other.dims))
        bends = [-gradient(slope, other.at(*twins)) for slope in slopes.values()]
        blocks.append(Definition(array(f"bend_{var.name}_{other.name}", *axes, *twins), over_data(bends)))
    return blocks
