"""A derivation, compiled: the functions that a back end made from it, and how they fit together."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from .schema import Array, Arrays, Fix

FUSED = "fused "  # before the name of a pass, asks the native back end for a kernel, which only much work repays


@dataclass(frozen=True)
class Function:
    """Generated code, with the names of the arrays that it takes and gives."""

    code: Callable[..., tuple[Array, ...]]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    def __call__(self, sizes: dict[str, int], arrays: Arrays) -> tuple[Array, ...]:
        return self.code(sizes, *[arrays[name] for name in self.inputs])


@dataclass(frozen=True)
class Collected:
    """An array that each tile gives. Tiles' parts are to `add` up, to `join` along a plate, or are all the `same`.

    Those that are `kept` are a sweep's posterior, for the later passes of its M-step.
    """

    name: str
    source: str
    rank: int
    how: str
    plate: str = ""
    lists: str = ""  # the dim of its axis before the plate, if that runs along a list


@dataclass(frozen=True)
class Pass:
    """A computation over the data. A part that has nothing to do is None."""

    before: Function | None = None  # of the parameters alone
    fixed: Function | None = None  # of a tile's data alone, so it is kept
    tile: Function | None = None
    collected: tuple[Collected, ...] = ()
    after: Function | None = None  # of the parameters and what was collected
    ranks: tuple[int, ...] = ()  # of its results
    reach: tuple[tuple[str, int], ...] = ()  # for a dim, the highest position that the code reads by number
    follows_sweep: bool = False  # it reads no data, but the statistics of a sweep at the same parameters


@dataclass(frozen=True)
class Unknown:
    """A parameter that an update sets. `batch` lists the axes along which its system falls apart.

    The unknowns of one `group` meet each other only where they agree on their `levels`, which are further axes.
    """

    name: str
    domain: str
    batch: tuple[int, ...] = ()
    group: int | None = None
    levels: tuple[int, ...] = ()


@dataclass(frozen=True)
class Block:
    """One update of the M-step, computed by the pass of this `name`.

    By `rule`, that gives: for a formula, the value; for a linear system, each equation and then the Jacobian's
    blocks from the diagonal on, row by row, with the levels once and first within a group; for Newton's method, the
    same and last the objective. For a system, the pass `name + "_along"` gives the Jacobian times some directions. A
    step on the `likelihood` has no pass of its own.
    """

    name: str
    rule: str
    unknowns: tuple[Unknown, ...]
    late: bool = False  # it needs a pass of its own, as its sums cannot be taken before its parameters are known
    shifted: tuple[str, ...] = ()  # the parameters about whose pivots its statistics are expanded
    profiled: tuple[Block, ...] = ()
    barrier: bool = False  # the pass `name + "_barrier"` gives the same outputs for a barrier round what is valid
    beside: tuple[Block, ...] = ()  # formulas that are computed from the same values as this one


@dataclass(frozen=True)
class Check:
    """A condition on one statement: on the cell itself (no `need`), or on the distribution's arguments."""

    variable: str
    line: int
    families: str
    need: str = ""


@dataclass(frozen=True)
class CollapseCheck:
    """A branch of an observed variable that could collapse. `states` are the latents that index its components."""

    variable: str
    states: tuple[str, ...]
    params: tuple[str, ...]
    is_regression: bool  # it reads other data, so may truly be narrower than the gaps between its own values


@dataclass(frozen=True)
class StartScale:
    """How to start a parameter, or a latent on nodes, that stands beside some data x in a nonlinear function.

    With c for `number`, its start by `kind` is about: c × a value of x (place); c / a value of x (crossing);
    sd(x)^c (spread); mean(|x|)^c (size); or mean(|xₜ − xₜ₋₁|)^c (step).
    """

    param: str
    variable: str
    kind: str
    number: float


@dataclass(frozen=True)
class Carried:
    """An array of q that one sweep hands to the next. Every pass takes it, and `sweep` and `loglik` give it anew."""

    key: str
    dims: tuple[str, ...]
    in_logs: bool  # it holds probabilities


@dataclass(frozen=True)
class Outline:
    """The plain data of a program."""

    blocks: tuple[Block, ...]
    is_direct: bool  # one M-step reaches the maximum of Q, wherever it begins
    stacks: dict[str, tuple[str, ...]]  # each stacked parameter's members
    estimated: tuple[str, ...]  # in the order of the score
    joint_states: dict[str, tuple[str, ...]]  # a discrete latent's axes that are enumerated together
    nodes: dict[str, tuple[str, ...]]  # the axes of each latent that is integrated by quadrature
    counts: tuple[str, ...]  # the variables whose sums over their values are endless
    widths: tuple[tuple[str, ...], ...]  # the dims that the arrays of a sweep have beside their plate
    stored_widths: tuple[tuple[str, ...], ...]  # those of the arrays that numpy stores unless digits would be lost
    called_widths: tuple[tuple[str, ...], ...]  # those of the arrays that routines give, which kernels store too
    states: tuple[tuple[str, ...], ...]  # the dims of each stage's joint states
    chains: tuple[tuple[tuple[str, ...], int], ...]  # each chain's latents, and how many states it is conditional on
    supports: tuple[Check, ...]
    needs: tuple[Check, ...]
    collapse_checks: tuple[CollapseCheck, ...]
    quadratic: bool  # every sum over the rows is at most quadratic in the data
    has_kinks: bool  # the score may jump
    objective: str  # what the log-likelihood is: exact, quadrature or elbo
    coupled: tuple[tuple[str, ...], ...]  # the dims of each latent that is part of one large normal posterior
    # Those that the passes `moved_sweep` and `moved_posterior` solve for with the latents. None if there are no such.
    coefficients: tuple[str, ...] | None
    prior_bounds: tuple[Fix, ...]  # the entries that each prior bounds. The pass of this name gives the bounds
    start_scales: tuple[StartScale, ...]
    carried: tuple[Carried, ...]


@dataclass(frozen=True)
class Program:
    """Everything that the runtime knows of a model's algebra."""

    outline: Outline
    passes: Mapping[str, Pass]
