"""The sizes of the dims that a derivation adds to a model's own, the constants that go with them, and their limits."""

import math

import numpy as np

from ..data.dataset import Dataset
from ..errors import ModelError, OptionError
from ..program import Outline
from ..schema import Arrays

MOST_JOINT_STATES = 1 << 20
MOST_NODES = 200
DEFAULT_NODES = {1: 21, 2: 11}


def quadrature_dimensions(outline: Outline, data: Dataset) -> dict[str, int]:
    """For each latent that is integrated by quadrature, how many numbers it holds."""
    return {name: math.prod(data.sizes[dim] for dim in dims) for name, dims in outline.nodes.items()}


def node_count(outline: Outline, data: Dataset, asked: int | None) -> int:
    """The nodes along each latent dimension."""
    dimensions = quadrature_dimensions(outline, data)
    deepest = 1
    for dims in outline.states:
        names = [dim.removeprefix("#nodes:") for dim in dims if dim.startswith("#nodes:")]
        deepest = max(deepest, sum(dimensions[name] for name in names))
        if deepest not in DEFAULT_NODES:
            latents = " and ".join(f"'{name}' (line {data.schema.variables[name].line})" for name in names)
            raise ModelError(
                f"there is no exact E-step: the posterior of {latents} is not conjugate and has {deepest} dimensions, "
                f"but quadrature covers at most {max(DEFAULT_NODES)}"
            )
    if asked is not None and dimensions and not 2 <= asked <= MOST_NODES:
        raise OptionError(f"nodes must be from 2 to {MOST_NODES}, not {asked}")
    return asked or DEFAULT_NODES[deepest]


def all_sizes(outline: Outline, data: Dataset, nodes: int) -> dict[str, int]:
    """The size of every dim that generated code names."""
    sizes, variables = dict(data.sizes), data.schema.variables
    sizes |= {name: len(members) for name, members in outline.stacks.items()}
    sizes |= {f"#nodes:{name}": nodes**count for name, count in quadrature_dimensions(outline, data).items()}
    for name, dims in outline.joint_states.items():
        entries = min(math.prod(sizes[dim] for dim in dims), 64)
        sizes[f"#states:{name}"] = sizes[str(variables[name].of)] ** entries
    for dims in outline.states:
        if math.prod(sizes[dim] for dim in dims) > MOST_JOINT_STATES:
            latents = [
                v for v in data.schema.having("latent") if {v.of, f"#states:{v.name}", f"#nodes:{v.name}"} & set(dims)
            ]
            named = ", ".join(f"'{latent.name}' (line {latent.line})" for latent in latents)
            raise ModelError(f"the E-step would sum over more than {MOST_JOINT_STATES:,} joint states of {named}")
    return sizes


def known_arrays(outline: Outline, data: Dataset, sizes: dict[str, int]) -> Arrays:
    """What generated code reads that is neither a parameter nor a part of the table."""
    schema = data.schema
    known = {f"size:{dim}": np.array(float(size)) for dim, size in sizes.items()}
    known |= {f"const:{const.name}": np.asarray(data.arrays[const.name]) for const in schema.having("const")}
    for dim, label in schema.quoted:
        known[f"level:{dim}={label}"] = np.array(data.levels[dim].index(label) if dim in data.levels else int(label))
    for name, dims in outline.joint_states.items():
        shape = tuple(sizes[dim] for dim in dims)
        digits = np.unravel_index(
            np.arange(sizes[f"#states:{name}"]), (sizes[str(schema.variables[name].of)],) * math.prod(shape)
        )
        known[f"digits:{name}"] = np.stack(digits, axis=-1).reshape(-1, *shape)
    return known


def width_of(outline: Outline, sizes: dict[str, int], stored: bool = False) -> int:
    """How many numbers a sweep's largest array has for each row; or the largest that is usually `stored`."""
    widths = outline.stored_widths if stored else outline.widths
    return max((math.prod(sizes[dim] for dim in dims) for dims in widths), default=1)
