"""Sizes, inputs and parameters for a model that has no data. All units have one shape, and a few rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from sympy import S

from ...algebra.markov import Exponential, time_of
from ...algebra.nodes import Previous, Ref, Same
from ...model.checked import CheckedModel
from ...model.draws import inputs_of
from ...runtime.data.binding import bind_arrays
from ...runtime.data.dataset import Dataset
from ...runtime.data.grouping import leading_factors
from ...runtime.errors import OptionError
from ...runtime.parameters.layout import Layout
from ...runtime.schema import Array, Arrays, Fix, Schema, Variable
from ..coordinates import jittered

_USUAL_SIZE = 3
_ROWS, _FEW_ROWS = 60, 12
_SEQUENCE = "the sequence"  # a column, whose name no variable can take


def synthetic_inputs(
    model: CheckedModel,
    settings: Mapping[str, float],
    fixes: tuple[Fix, ...],
    rng: np.random.Generator,
    *,
    small: bool,
    tame: bool,
    few: bool = False,
) -> Dataset:
    """A dataset with no observations yet. `small` shrinks all that can be; `tame` keeps inputs between 0 and 1.

    With `few`, there are so few rows that brute force can take their latents together with those that they share.
    """
    schema = model.schema
    sizes, levels = _sizes(schema, settings, fixes, 2 if small else _USUAL_SIZE)
    members, count = _groups(schema, settings, sizes, 2 if small else 3, few)
    cells: Arrays = {}
    lengths = {dim: _lengths(schema, dim, sizes[dim], count, rng) for dim in schema.lists}
    for dim, factor in leading_factors(schema).items():
        if dim not in members:
            inner = members[schema.variables[factor].dims[0]]
            members[dim] = rng.permutation(np.arange(inner.max() + 1) % sizes[dim])[inner]
    for variable in schema.having("input"):
        of, inner = variable.of or "", members[variable.dims[0]]
        is_leading = variable.name in leading_factors(schema).values()
        if of in members and (is_leading or (of in schema.plates and not schema.is_crossed)):
            values = members[of]
        else:
            shape = (inner.max() + 1, *(sizes[dim] for dim in variable.dims[1:]))
            values = _input(model, variable, shape, sizes, rng, tame)[inner]
        cells[variable.name] = np.array(levels[of], dtype=object)[values] if of in levels else values
        if schema.is_list(variable):
            rows = zip(cells[variable.name].tolist(), lengths[variable.dims[1]], strict=True)
            cells[variable.name] = np.fromiter((row[:length] for row, length in rows), object, count)
        elif of in schema.lists:
            cells[variable.name] = values % lengths[of]
    by = schema.by or (_SEQUENCE if schema.sequential else None)
    if by is not None:
        cells.setdefault(by, members[_SEQUENCE])
    data = bind_arrays(
        replace(schema, by=by, along=None),
        cells,
        settings=settings,
        known_sizes=sizes,
        known_levels=levels,
        observed=False,
        n_rows=count,
    )
    return replace(data, schema=schema)


def _lengths(schema: Schema, dim: str, longest: int, count: int, rng: np.random.Generator) -> Array:
    """Of each row's list. Every length that the model allows turns up."""
    needed = [rule.other for rule in schema.size_rules if rule.dim == dim and isinstance(rule.other, int)]
    return rng.permutation(np.resize(np.arange(longest, max(needed, default=0), -1), count))


def _sizes(
    schema: Schema, settings: Mapping[str, float], fixes: tuple[Fix, ...], usual: int
) -> tuple[dict[str, int], dict[str, list[str]]]:
    """A size for each dim, and names for the levels of those that the model or a fix quotes."""
    exact = {name: int(settings[name]) for name in schema.dims if name in settings}
    exact |= {name: len(dim.levels) for name, dim in schema.dims.items() if dim.levels}
    exact |= {name: dim.size for name, dim in schema.dims.items() if name[0] == "#" and dim.size}
    least, quoted = dict.fromkeys(schema.dims, 1), list(schema.quoted)
    for const in schema.having("const"):
        exact |= dict(zip(const.dims, np.shape(const.value), strict=False))
        if const.of:
            least[const.of] = max(least[const.of], int(np.max(const.value)) + 1)
    for fix in (*schema.fixes, *fixes):
        dims = schema.variables[fix.param].dims
        spanned = [dim for axis, dim in enumerate(dims) if axis >= len(fix.at) or fix.at[axis] is None]
        exact = dict(zip(spanned[::-1], np.shape(fix.value)[::-1], strict=False)) | exact
        quoted += [(dim, at) for dim, at in zip(dims, fix.at, strict=False) if isinstance(at, str)]
        least |= {dim: max(least[dim], at + 1) for dim, at in zip(dims, fix.at, strict=False) if isinstance(at, int)}
    names = {dim: sorted({label for of, label in quoted if of == dim}) for dim, _ in quoted}
    for dim, labels in names.items():
        numbered = schema.dims[dim].size and all(label.isdecimal() for label in labels)
        least[dim] = max(least[dim], 1 + (max(map(int, labels)) if numbered else len(labels)))
    for rule in schema.size_rules:
        if isinstance(rule.other, int) and rule.relation == "==":
            exact.setdefault(rule.dim, rule.other)
        elif isinstance(rule.other, int):
            least[rule.dim] = max(least[rule.dim], rule.other + 1)
    sizes = {
        name: exact.get(name, max(least[name], min(dim.size or usual, usual)))
        for name, dim in schema.dims.items()
        if name != schema.rows and not dim.top
    }
    for rule in schema.size_rules * len(schema.size_rules):
        if rule.relation == "==" and rule.dim in sizes and rule.other in sizes:
            pair = rule.dim, str(rule.other)
            known = [exact[dim] for dim in pair if dim in exact]
            exact |= dict.fromkeys(pair, known[0]) if known else {}
            sizes |= dict.fromkeys(pair, known[0] if known else max(sizes[dim] for dim in pair))
    levels = {name: list(dim.levels) for name, dim in schema.dims.items() if dim.levels}
    for dim, labels in names.items():
        if dim not in levels and schema.dims[dim].size is None:
            levels[dim] = [*labels, *(f"other {n}" for n in range(sizes[dim] - len(labels)))]
    return sizes, levels


def _groups(
    schema: Schema, settings: Mapping[str, float], sizes: dict[str, int], each: int, few: bool
) -> tuple[Arrays, int]:
    """Each row's member of every plate, and its sequence; and the row count. The sizes of the groups' dims are set."""
    length = _FEW_ROWS if few else _ROWS
    if schema.is_one_unit:  # the groups keep their usual sizes, and are dealt to the rows at random
        rows = np.arange(each + 1 if few else _ROWS if not schema.sequential else 2 * each)
        return {schema.rows: rows, _SEQUENCE: rows // each}, len(rows)
    tiers = list(schema.groups)
    own = schema.variables[schema.by].of if schema.by in schema.variables else None
    if own is not None and own not in tiers:
        tiers.insert(0, own)
    tabled = {dim for const in schema.having("const") for dim in const.dims}
    given = {dim for dim in tiers if schema.dims[dim].levels or dim in settings or dim in tabled}
    held = [each if schema.sequential or len(tiers) == 1 else 2, *[2] * (len(tiers) - 1)]
    if not (tiers or schema.sequential):
        return {schema.rows: np.arange(length)}, length
    count = -(-length // math.prod(held))
    for depth, dim in enumerate(reversed(tiers)):
        if dim in given and depth and sizes[dim] % count:
            raise OptionError(f"the check needs groups of one size, so {dim} must have a multiple of {count} levels")
        count = sizes[dim] = sizes[dim] if dim in given else count * (2 if depth else 1)
    rows = np.arange(count * held[0])
    members = {dim: rows // (len(rows) // sizes[dim]) for dim in tiers}
    return members | {schema.rows: rows, _SEQUENCE: rows // held[0]}, len(rows)


def _input(
    model: CheckedModel,
    variable: Variable,
    shape: tuple[int, ...],
    sizes: dict[str, int],
    rng: np.random.Generator,
    tame: bool,
) -> Array:
    if variable.of is not None:
        return rng.integers(sizes[variable.of], size=shape)
    if variable.domain == "count":
        values = rng.integers(1, 2 if tame and rng.random() < 0.5 else 6, shape).astype(float)
    elif tame or variable.domain == "probability":
        values = rng.uniform(0.1, 0.9, shape)
    else:
        values = (
            rng.uniform(0.5, 2, shape) if variable.domain in ("positive", "nonnegative") else rng.normal(0, 0.8, shape)
        )
    draws = (S(expr) for draw in model.draws for expr in inputs_of(draw))
    times = (S(time_of(use.args[0]) or 0) for expr in draws for use in expr.atoms(Exponential))
    if reads := [ref for time in times for ref in time.atoms(Ref) if ref.var.name == variable.name]:
        is_clock = any(ref.has(Previous) for ref in reads)  # otherwise it is a gap in time
        return np.abs(values).cumsum(axis=0) if is_clock else np.abs(values)
    # A value that the model tests for must turn up, or that branch would go untested.
    exprs = [S(expr) for draw in model.draws for expr in (*inputs_of(draw), draw.censored or 0)]
    pairs = [test.args for expr in exprs for test in expr.atoms(Same)]
    tested = {
        float(b) for a, b in pairs if isinstance(a, Ref) and a.var == model.variables[variable.name] and b.is_Number
    }
    for number in sorted(tested):
        if variable.domain == "real" or number > 0 or (variable.domain == "count" and number == 0):
            values[rng.random(shape) < 0.35 / len(tested)] = number
    return values


def synthetic_theta(layout: Layout, rng: np.random.Generator, attempt: int) -> Arrays:
    """Moderate values at first. Later attempts try other signs and scales, for a model that those do not suit."""
    theta = layout.default(1)
    for name, value in theta.items():
        scale = 10 ** rng.uniform(-2, 2) if attempt > 8 else 1.0
        if (domain := layout.domains[name]).is_unconstrained:
            signed = attempt < 3 or (attempt > 8 and rng.random() < 0.3)
            theta[name] = scale * rng.uniform(0.2, 0.9, value.shape) * rng.choice([1, 1 - 2 * signed], value.shape)
        elif domain.is_scale and domain.in_logs:
            theta[name] = scale * rng.uniform(0.8, 2.0, value.shape)
    return jittered(layout, jittered(layout, theta, rng, 1.0), rng, 1.0)


def random_move(layout: Layout, theta: Arrays, name: str, rng: np.random.Generator) -> Array:
    """A change to one parameter that respects its fixes and its domain, whether it is added or taken away."""
    value, fixed = theta[name], layout.fixed[name]
    shares = np.where(fixed, 0.0, rng.choice([-1, 1], value.shape) * rng.uniform(0.1, 0.45, value.shape))
    return layout.domains[name].small_change(value, shares, fixed)
