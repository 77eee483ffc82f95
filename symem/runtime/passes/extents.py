"""The sizes of the dims that a derivation adds to a model's own, the constants that go with them, and their limits."""

import math
from collections.abc import Iterable

import numpy as np

from ..data.dataset import Dataset
from ..errors import DataError, ModelError, OptionError
from ..program import Outline
from ..schema import COUNTS, PREDICTOR, TABLE, Arrays, Schema
from ..solvers.coupled.pattern import MOST_DENSE
from ..solvers.quadrature import Method, Rule

MOST_JOINT_STATES = 1 << 20
MOST_NODES = 200
_MOST_LINKS = 30_000_000
# For one and for two latent dimensions at once, each method's numbers of nodes along a dimension.
_NODES = {
    1: {Method.HERMITE: (21,), Method.TRAPEZOID: (31, 45, 65, 95, 141), Method.PANELS: (80, 140, 240, 480, 960)},
    2: {Method.HERMITE: (11,), Method.TRAPEZOID: (21, 29, 41, 57, 81, 115), Method.PANELS: (70, 110, 170, 260)},
}
_PREDICTOR_NODES = (13, 21, 31, 45, 95, 201, 401)


def quadrature_dimensions(outline: Outline, data: Dataset) -> dict[str, int]:
    """For each latent that is integrated by quadrature, how many numbers it holds."""
    return {name: math.prod(data.sizes[dim] for dim in dims) for name, dims in outline.nodes.items()}


def quadrature_rules(outline: Outline, data: Dataset, like: Rule | None = None) -> list[Rule]:
    """The rules that a model can use, from the cheapest to the most exact. Each has as many terms as `like`."""
    terms = like[2:] if like else ()
    if PREDICTOR in outline.nodes:
        return [Rule(Method.TRAPEZOID, nodes, *terms) for nodes in _PREDICTOR_NODES]
    dimensions = quadrature_dimensions(outline, data)
    deepest = 1
    for dims in outline.states:
        names = [dim.removeprefix("#nodes:") for dim in dims if dim.startswith("#nodes:")]
        deepest = max(deepest, sum(dimensions[name] for name in names))
        if deepest not in _NODES:
            latents = " and ".join(f"'{name}' (line {data.schema.variables[name].line})" for name in names)
            raise ModelError(
                f"there is no exact E-step: the posterior of {latents} is not conjugate and has {deepest} dimensions, "
                f"but quadrature covers at most {max(_NODES)}"
            )
    return [Rule(method, nodes, *terms) for method, counts in _NODES[deepest].items() for nodes in counts]


def first_rule(outline: Outline, data: Dataset, asked: int | Rule | None) -> Rule:
    """The rule that was asked for, where a number means Gauss-Hermite; or else the cheapest."""
    cheapest = quadrature_rules(outline, data)[0]
    if asked is None or isinstance(asked, Rule):
        return asked or cheapest
    if outline.nodes and not 2 <= asked <= MOST_NODES:
        raise OptionError(f"nodes must be from 2 to {MOST_NODES}, not {asked}")
    return Rule(Method.HERMITE, asked)


def all_sizes(outline: Outline, data: Dataset, rule: Rule) -> dict[str, int]:
    """The size of every dim that generated code names. The method of quadrature travels with them."""
    sizes, variables = dict(data.sizes), data.schema.variables
    sizes |= {name: len(members) for name, members in outline.stacks.items()}
    sizes |= {f"#nodes:{name}": rule.nodes**count for name, count in quadrature_dimensions(outline, data).items()}
    sizes |= {"#method": int(rule.method)} if outline.nodes else {}
    sizes |= {COUNTS + name: rule.terms for name in outline.counts}
    for name, dims in outline.joint_states.items():
        entries = min(math.prod(sizes[dim] for dim in dims), 64)
        sizes[f"#states:{name}"] = sizes[str(variables[name].of or variables[name].states)] ** entries
    for dims in outline.states:
        if math.prod(sizes[dim] for dim in dims) > MOST_JOINT_STATES:
            hidden = (v for v in variables.values() if v.role == "latent" or (v.states and v.name in data.seen))
            latents = [v for v in hidden if {v.of, v.states, f"#states:{v.name}", f"#nodes:{v.name}"} & set(dims)]
            raise too_many_states(data.schema, (latent.name for latent in latents))
    for dims in outline.coupled:
        own = [dim for dim in dims if dim not in data.schema.plates]
        count, members = (math.prod(sizes[dim] for dim in part) for part in (own, set(dims) - set(own)))
        if count > (limit := math.isqrt(MOST_DENSE**2 // max(members, 1))):
            each = f" for each of {members:,} groups" if members > 1 else ""
            raise DataError(
                f"the exact E-step would invert a dense matrix over the {count:,} entries that a latent has along "
                f"{' and '.join(own)}{each}, but the limit is {limit:,}"
                + (". For an interaction, give the pairs a factor of their own" if each else "")
            )
    return sizes


def too_many_states(schema: Schema, names: Iterable[str]) -> ModelError:
    """The refusal of a clique of these variables."""
    known = (schema.variables[name] for name in dict.fromkeys(names) if name in schema.variables)
    named = ", ".join(f"'{variable.name}' (line {variable.line})" for variable in sorted(known, key=lambda v: v.line))
    return ModelError(f"the E-step would sum over more than {MOST_JOINT_STATES:,} joint states of {named}")


def known_arrays(outline: Outline, data: Dataset, sizes: dict[str, int]) -> Arrays:
    """What generated code reads that is neither a parameter nor a part of the table."""
    schema = data.schema
    known = {f"size:{dim}": np.array(float(size)) for dim, size in sizes.items()}
    known |= {f"const:{const.name}": np.asarray(data.arrays[const.name]) for const in schema.having("const")}
    if schema.is_one_unit:  # an update may read these for a parameter that has an entry for each group
        known |= {f"place {plate}": data.members[plate] for plate in schema.groups}
    for dim, label in schema.quoted:
        known[f"level:{dim}={label}"] = np.array(data.levels[dim].index(label) if dim in data.levels else int(label))
    for name, dims in outline.joint_states.items():
        shape = tuple(sizes[dim] for dim in dims)
        values = sizes[str(schema.variables[name].of or schema.variables[name].states)]
        digits = np.unravel_index(np.arange(sizes[f"#states:{name}"]), (values,) * math.prod(shape))
        known[f"digits:{name}"] = np.stack(digits, axis=-1).reshape(-1, *shape)
    return known


def width_of(outline: Outline, sizes: dict[str, int], stored: bool = False) -> int:
    """How many numbers a sweep's largest array has for each row; or the largest that is usually `stored`."""
    widths = outline.stored_widths if stored else outline.widths
    return max((math.prod(sizes[dim] for dim in dims) for dims in widths), default=1)


def _coupled_entries(outline: Outline, sizes: dict[str, int]) -> int:
    """How many numbers the coupled latents hold."""
    return sum(math.prod(sizes[dim] for dim in dims) for dims in outline.coupled)


def dense_entries(outline: Outline, data: Dataset) -> int:
    """About how many of those are factorised densely: the shared ones, and all crossed plates but the largest."""
    on_plates = dict.fromkeys(data.schema.plates, 0)
    for dims in outline.coupled:
        on_plates[dims[0] if dims and dims[0] in on_plates else TABLE] += math.prod(data.sizes[dim] for dim in dims)
    crossed = sorted(on_plates[plate] for plate in data.schema.groups if data.schema.is_crossed)
    return min(on_plates.get(TABLE, 0) + sum(crossed[:-1] or crossed), MOST_DENSE)


def can_accelerate(outline: Outline, data: Dataset, sizes: dict[str, int]) -> bool:
    """Whether the posterior can be moved, with no dense array of latents by coefficients that is too large."""
    if outline.coefficients is None:
        return False
    names = [member for name in outline.coefficients for member in outline.stacks.get(name, (name,))]
    count = sum(math.prod(sizes[dim] for dim in data.schema.variables[name].dims) for name in names)
    return count * (count + _coupled_entries(outline, sizes)) <= _MOST_LINKS
