"""What a model declares, as plain data: enough to bind a table to it and to lay out its parameters.

The `repr` of a `Schema` is Python that rebuilds it, which is how a compiled fitter carries one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Arrays = dict[str, Array]

COUNTS = "#counts:"  # with a name after it, the dim of the terms that are kept of an endless sum over that count
PREDICTOR = "#predictor"  # among the latents on nodes, it stands for the linear predictors under a normal q
TABLE = "#table"  # the plate of the latents that all rows share. Its one member is the whole table


@dataclass(frozen=True)
class Dim:
    """An axis. With no size, levels or top, it is read from the data.

    A dim that the compiler makes up (a list's own axis, the states of a Bernoulli or Binomial latent) has a name that
    starts with `#`, and is not shown in results.
    """

    name: str
    size: int | None = None
    levels: tuple[str, ...] | None = None
    top: str | None = None  # the levels are 0 to the largest value of this const or input, or the size of this dim
    per: bool = False  # it runs along a list in a cell, so each row gives it a size. Its size is then the largest


@dataclass(frozen=True)
class Variable:
    """A named array.

    role: param, const, input, observed or latent.
    domain: a name in `domains.registry.DOMAINS`; or, for data and latents only, nonnegative, count, binary (0 or 1) or
    level. An observed variable with several branches has the narrowest domain that holds them all.
    """

    name: str
    role: str
    dims: tuple[str, ...]
    domain: str
    of: str | None = None  # the dim of its values: set for the domain `level`, and for every discrete latent
    line: int = 0
    family: str | None = None  # the name of its distribution, where it has just one
    normal: bool = False  # given its parents it is normal, flat or certain, on the whole line
    joint: bool = False  # its last axis is one vector-valued draw
    read: bool = False  # another statement reads it
    value: Any = None  # of a const: a number or nested lists, with levels as positions
    bound: bool = False  # an input that only bounds read, where a blank or infinite cell is an open end
    among: str | None = None  # of a latent: the input that lists, for each row, the levels that it is known to be among
    implied: bool = False  # an input that no statement declares, and that binding works out from the lists
    # The dim of the values over which it is summed: of an endless count latent, or at the gaps of a discrete parent.
    states: str | None = None

    @property
    def must_be_filled(self) -> bool:
        """Whether a missing cell could not be integrated out."""
        return self.role == "input" or (self.read and not self.states)


@dataclass(frozen=True)
class Fix:
    """Entries of a parameter that are held.

    For each leading axis: a position, a level's name, None for all, or (n,) for the same position as on axis n.
    """

    param: str
    at: tuple[int | str | tuple[int] | None, ...]
    value: Any  # a number or nested lists, which broadcast over the entries; or the name of a const
    line: int = 0


@dataclass(frozen=True)
class SizeRule:
    """What a statement needs of a dim's size, which is known only after `--set` and the data."""

    dim: str
    relation: str  # "==" or ">"
    other: int | str  # a number, or another dim
    reason: str  # a clause for the message, such as "the list on line 7 has 5 entries"


@dataclass(frozen=True)
class Schema:
    """The declarations of one model."""

    name: str
    rows: str  # the dim of the table's rows
    dims: dict[str, Dim]
    variables: dict[str, Variable]
    fixes: tuple[Fix, ...] = ()
    size_rules: tuple[SizeRule, ...] = ()
    quoted: tuple[tuple[str, str], ...] = ()  # (dim, level) for each level that an expression quotes
    derived: tuple[Variable, ...] = ()  # functions of the parameters that a fit reports
    stationary: tuple[str, ...] = ()  # the parameters that need just one stationary distribution
    sequential: bool = False  # some statement uses `t-1` or `first(t)`, or the rows are declared `by` or `along`
    by: str | None = None  # the column that splits the rows into sequences; it need not be a variable
    along: str | None = None  # the column of dates or numbers that each sequence is sorted by; nor need this
    # The factors that lead from the rows to groups with latents, each before those that leave its groups. They are the
    # edges of a graph on the plates, in which several may leave or reach one plate.
    factors: tuple[str, ...] = ()
    repeats_rows: bool = False  # a weight repeats its row (or sequence) within the groups, and not its largest group

    def having(self, *roles: str) -> list[Variable]:
        """The variables with any of these roles, in the order declared."""
        return [variable for variable in self.variables.values() if variable.role in roles and not variable.implied]

    @cached_property
    def lists(self) -> tuple[str, ...]:
        """The dims that are `per` the rows. For each, an implied input of the same name holds every row's length."""
        return tuple(dim.name for dim in self.dims.values() if dim.per)

    def is_list(self, variable: Variable) -> bool:
        """Whether each of its cells is a list."""
        return len(variable.dims) == 2 and variable.dims[1] in self.lists

    def list_of(self, latent: Variable) -> str | None:
        """The dim of the list whose places are a latent's states, if they are."""
        if latent.among:
            return self.variables[latent.among].dims[1]
        return latent.of if latent.of in self.lists else None

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The dims that `factors` lead to, inner ones first."""
        return tuple(dict.fromkeys(str(self.variables[factor].of) for factor in self.factors))

    @cached_property
    def is_crossed(self) -> bool:
        """Whether the factors are anything but one chain, from the rows to ever larger groups."""
        return tuple(self.variables[factor].dims[0] for factor in self.factors) != (self.rows, *self.groups)[:-1]

    @cached_property
    def is_one_unit(self) -> bool:
        """Whether no part of the table is independent of the rest: groups are crossed, or all rows share a latent."""
        return self.is_crossed or any(self.plate_of(latent) == TABLE for latent in self.having("latent"))

    @property
    def nesting(self) -> tuple[str, ...]:
        """The factors, if they are a chain whose largest groups are the units: ("pupil_class", "class_school")."""
        return () if self.is_one_unit else self.factors

    @cached_property
    def plates(self) -> tuple[str, ...]:
        """The dims that grow with the data: the rows, and `groups`. Last comes `TABLE`, if it is the unit."""
        return (self.rows, *self.groups, *[TABLE] * self.is_one_unit)

    @property
    def repeated(self) -> str:
        """The plate whose members a weight makes copies of, with all that lies in them."""
        return self.rows if self.repeats_rows else (self.rows, *self.groups)[-1]

    def plate_of(self, variable: Variable) -> str:
        """The plate that a latent or an observed variable lies on: its first axis, or else `TABLE`."""
        return variable.dims[0] if variable.dims and variable.dims[0] in (self.rows, *self.groups) else TABLE

    def route(self, inner: str, outer: str) -> tuple[str, ...] | None:
        """The factors that lead from one plate to another, or None. Where there is a choice, each is the first."""
        if outer in (inner, TABLE):
            return ()
        for factor in (self.variables[name] for name in self.factors):
            if factor.dims[0] == inner and (rest := self.route(str(factor.of), outer)) is not None:
                return (factor.name, *rest)
        return None


# Stands for log 0. Being finite, it makes 0 * log 0 = 0 hold inside sums and matrix products.
LOG_ZERO = -1e100


def is_carried(name: str) -> bool:
    """Whether a key of a theta is that of an array of q, and not a parameter's name."""
    return name.startswith("carried:")


def firsts_of(name: str) -> str:
    """The name of the implied input that is 1 where a list has a level for the first time in its row."""
    return f"#first in {name}"


def first_position(mask: Array) -> tuple[int, ...]:
    """Where a mask is first true."""
    return tuple(int(i) for i in np.argwhere(mask)[0])


def is_sound(log_value: Array) -> Array:
    """Whether each log-probability is finite: not NaN, not infinite, and with no `LOG_ZERO` among its terms."""
    return np.abs(log_value) < 1e60
