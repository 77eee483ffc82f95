"""The relabellings that a model's statements suggest: permuting a latent's levels, or changing the sign of a factor.

Each is a map of the parameters. It is only a candidate, since labels, a prior or a constant may tell the levels apart.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
from sympy import Expr, Mul, S, exp

from ..algebra.functions import Logistic, LogNormalCdf
from ..algebra.nodes import Binder, Choose, Index, Ref, Select, Var, fresh, parts_of, variables
from ..derive.groups import connected
from ..model.checked import Branch, CheckedModel, Draw
from ..model.ordinal import ORDINAL
from ..runtime.parameters.layout import Layout
from ..runtime.schema import Array, Arrays
from .components import Components, Labelling, ParamAxis
from .matching import Matching, Substitution

_MOST_CASES = 256  # joint values of the latents of one statement that are written out


def read_labelling(model: CheckedModel) -> Labelling:
    """From the model's formulas."""
    factors = (draw.var for draw in model.draws if draw.var.role == "latent" and draw.var.of is None)
    loadings = {latent.name: name for latent in factors if (name := _loadings_of(model, latent))}
    return Labelling(tuple(_components_of(model)), loadings)


def _components_of(model: CheckedModel) -> Iterator[Components]:
    """Latents go together where they index one axis. A confusion matrix's second axis of the same dim stays out."""
    axes: dict[Var, set[ParamAxis]] = {d.var: set() for d in model.draws if d.var.role == "latent" and d.var.of}
    for branch in (branch for draw in model.draws for branch in draw.branches):
        for ref in _refs(S(branch.log_density), "param") + _refs(S(branch.guard), "param"):
            for axis, position in enumerate(ref.positions):
                for latent in axes.keys() & set(_values_of(position)):
                    axes[latent].add((ref.var.name, axis))
    links = [[latent for latent in axes if axis in axes[latent]] for axis in set().union(*axes.values())]
    for group in connected(list(axes), links):
        names = tuple(latent.name for latent in group)
        in_formulas = any(_cases(draw, names, Matching())[1] for draw in model.draws)
        own = frozenset().union(*(axes[one] for one in group))
        yield Components(names, own, in_formulas, _shares_of(model, group[0]), _is_symmetric(model, group, own))


def _is_symmetric(model: CheckedModel, latents: Sequence[Var], axes: frozenset[ParamAxis]) -> bool:
    """Whether a level is only ever a position on these axes, which are all that have its dim, and take no other."""
    dim, exprs = latents[0].of, list[Expr]()
    for draw in (*model.draws, *model.priors, *model.events):
        draw.mapped(exprs.append)

    def is_level(part: Expr) -> bool:
        return (isinstance(part, Index) and part.dim == dim) or (isinstance(part, Ref) and part.var.of == dim)

    def is_blind(part: Expr) -> bool:
        if isinstance(part, Ref):
            places = zip(part.positions, part.var.dims, strict=True)
            return all(
                is_level(at) == (own == dim) == ((part.var.name, n) in axes) for n, (at, own) in enumerate(places)
            )
        return not any(map(is_level, part.args[:1] if isinstance(part, Binder) else part.args))

    # Beside its own statement's target, a level that stands alone is a number: an argument, a guard or a bound.
    alone = sum(isinstance(expr, Ref) and is_level(expr) for expr in exprs)
    counted = (one.value for draw in (*model.draws, *model.priors) for b in draw.branches for one in b.arguments)
    return (
        {var for var in model.variables.values() if var.of == dim} == set(latents)
        and alone == len(latents)
        and not any(map(is_level, counted))
        and all(is_blind(part) for expr in exprs for part in parts_of(expr))
    )


def _shares_of(model: CheckedModel, latent: Var) -> str | None:
    (draw,) = (draw for draw in model.draws if draw.var == latent)
    first = draw.branches[0].arguments[0]
    if len(draw.branches) > 1 or not isinstance(first.value, Ref) or first.value.var.role != "param":
        return None
    return first.value.var.name if len(first.axes) == 1 and first.value.positions == first.axes else None


def _loadings_of(model: CheckedModel, latent: Var) -> str | None:
    """The first parameter that multiplies a latent in another statement."""
    arguments = (S(a.value) for d in model.draws if d.var != latent for b in d.branches for a in b.arguments)
    products = (part for value in arguments for part in parts_of(value) if isinstance(part, Mul))
    factors = (factor for part in products if latent in variables(part) for factor in part.args)
    params = (factor.var for factor in factors if isinstance(factor, Ref) and factor.var.role == "param")
    return next((param.name for param in params), None)


def reflections(model: CheckedModel, layout: Layout, latent: Var, dim: str | None) -> Callable[[int, Arrays], Arrays]:
    """The change of parameters that goes with a change of sign in one of a latent's entries along `dim`, or in all."""
    matching = _matching(layout)
    for draw in model.draws:
        for branch in draw.branches:
            for n, argument in enumerate(branch.arguments):
                old = matching.symbolic(S(argument.value))
                new = old.xreplace({ref: -ref for ref in _refs(old, "latent") if ref.var == latent})
                matching.equate(new, -old if draw.var == latent and n == 0 else old)
    whole = matching.solved()

    def reflected(entry: int, theta: Arrays) -> Arrays:
        flipped, moved = whole.applied(layout, theta), {}
        for name, value in theta.items():
            grid: tuple[Array, ...] = np.indices(value.shape[1:], sparse=True)
            hits = [at == entry for at, each in zip(grid, layout.dims[name], strict=True) if each == dim]
            if len(hits) == 2:  # a covariance or a transition matrix
                moved[name] = np.where(hits[0] != hits[1], -value, value)
            else:
                moved[name] = np.where(hits[0] if hits else dim is None, flipped[name], value)
        return moved

    return reflected


def _matching(layout: Layout, *also_held: str) -> Matching:
    return Matching({*(name for name, fixed in layout.fixed.items() if fixed.all()), *also_held})


def _cases(draw: Draw, latents: Sequence[str], matching: Matching) -> tuple[list[list[Expr]], list[Ref]]:
    """Each branch's guard and law, and the values of the latents that these read other than as a parameter's index."""
    branches = [[matching.symbolic(S(e)) for e in (b.guard, *_law(draw, b, latents))] for b in draw.branches]
    refs = (ref for parts in branches for part in parts for ref in _refs(part, "latent") if ref.var.name in latents)
    return branches, list(dict.fromkeys(refs))


def for_new_levels(model: CheckedModel, layout: Layout, latents: Sequence[str], order: list[int]) -> Substitution:
    """What permuting axes does not do: where a latent is a number or picks a formula, as in `m if z else u`."""
    matching, place = _matching(layout), {old: new for new, old in enumerate(order)}
    for draw in model.draws:
        branches, refs = _cases(draw, latents, matching)
        if not refs or len(order) ** len(refs) > _MOST_CASES:
            continue
        for levels in product(range(len(order)), repeat=len(refs)):
            old = _applying(branches, dict(zip(refs, map(S, levels), strict=True)))
            new = _applying(branches, {ref: S(place[level]) for ref, level in zip(refs, levels, strict=True)})
            for pair in zip(new, old, strict=False):
                matching.equate(*pair)
    return matching.solved()


def rebased(
    model: CheckedModel, layout: Layout, latents: Sequence[str], axes: frozenset[ParamAxis], theta: Arrays
) -> Arrays:
    """Shift each parameter along its levels until its reference level has its fixed value again.

    A softmax does not notice. Elsewhere, as in `mean + effect[z]`, another parameter takes up the shift.
    """
    shifts: Arrays = {}
    for name, axis in sorted(axes):
        fixed = layout.fixed[name]
        if fixed.sum(axis=axis).max() == 1 and f"#{name}" not in shifts:
            gap = np.where(fixed, layout.fixed_values[name] - theta[name], 0.0)
            shifts[f"#{name}"] = gap.sum(axis=axis + 1, keepdims=True)
            theta = theta | {name: np.where(fixed, layout.fixed_values[name], theta[name] + shifts[f"#{name}"])}
    matching = _matching(layout, *shifts, *(name[1:] for name in shifts))
    for draw in model.draws:
        for value in (S(value) for branch in draw.branches for value in _law(draw, branch, latents)):
            refs = [ref for ref in _refs(value, "param") if f"#{ref.var.name}" in shifts]
            old = value.xreplace({r: r - Var(f"#{r.var.name}", "param", r.var.dims).at(*r.positions) for r in refs})
            matching.equate(matching.symbolic(value), matching.symbolic(S(old)))
    moved = matching.solved().applied(layout, theta | shifts)
    return {name: moved[name] for name in theta}


def _law(draw: Draw, branch: Branch, latents: Sequence[str]) -> list[Expr]:
    """What a relabelling must keep: the arguments; or for a relabelled latent, the probability of its value."""
    if branch.family is None and branch.name in ORDINAL:  # a shift of eta is one of the cuts
        return [S(branch.arguments[1].value) - branch.arguments[0].value]
    if draw.var.name not in latents or len(branch.arguments) != 1 or branch.name == "Delta":
        return [S(argument.value) for argument in branch.arguments]
    (argument,) = branch.arguments
    if not argument.axes:
        return [Choose(draw.target, _complement(S(argument.value)), argument.value)]
    chance = S(argument.value).xreplace({argument.axes[0]: draw.target})
    if not isinstance(chance, exp):
        return [chance]
    # The log odds against any other level, from which a softmax's normaliser cancels.
    other = draw.var.at(*(fresh(dim) for dim in draw.var.dims))
    return [chance.args[0] - chance.args[0].xreplace({draw.target: other})]


def _complement(chance: Expr) -> Expr:
    """1 − p, in the form that p has."""
    if isinstance(chance, Select):
        return Select(chance.args[0], *map(_complement, chance.args[1:]))
    if isinstance(chance, Logistic):
        return Logistic(-chance.args[0])
    if isinstance(chance, exp) and isinstance(chance.args[0], LogNormalCdf):
        return exp(LogNormalCdf(-chance.args[0].args[0]))
    return 1 - chance


def _applying(branches: list[list[Expr]], levels: dict[Ref, Expr]) -> list[Expr]:
    """The formulas of the branches that can apply at these levels. Each branch's guard comes first."""
    return [S(part.xreplace(levels)) for guard, *parts in branches if guard.xreplace(levels) != 0 for part in parts]


def _refs(expr: Expr, role: str) -> list[Ref]:
    return [part for part in parts_of(expr) if isinstance(part, Ref) and part.var.role == role]


def _values_of(position: Expr) -> Iterator[Var]:
    """The arrays whose value a position may be."""
    if isinstance(position, Ref):
        yield position.var
    elif isinstance(position, Select | Choose):
        for option in position.args[1:]:
            yield from _values_of(option)
