"""A generated model as plain data: its statements, its true parameters and its table."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

from tests.generator.laws import DENSITIES


def _from_cholesky(free):
    factor = np.tril(free, -1) + np.eye(free.shape[-1])
    factor = factor * np.exp(np.diagonal(free, axis1=-2, axis2=-1))[..., None]
    return factor @ np.swapaxes(factor, -1, -2)


def _to_cholesky(value):
    factor = np.linalg.cholesky(value)
    diagonal = np.diagonal(factor, axis1=-2, axis2=-1)[..., None]
    return np.tril(factor / diagonal, -1) + np.eye(value.shape[-1]) * np.log(diagonal)


def _log(value):
    return np.log(np.maximum(value, 1e-300))


# For each domain, the maps to and from unconstrained numbers. These may be more than the domain has dimensions.
CHARTS = {
    "real": (lambda value: value, lambda free: free),
    "positive": (_log, np.exp),
    "probability": (lambda value: _log(value) - _log(1 - value), special.expit),
    "simplex": (_log, lambda free: special.softmax(free, axis=-1)),
    "ordered": (
        lambda value: np.append(value[0], _log(np.diff(value))),
        lambda free: np.cumsum([free[0], *np.exp(free[1:])]),
    ),
    "generator": (_log, lambda free: np.exp(free) - np.diag(np.exp(free).sum(axis=1))),
    "covariance": (_to_cholesky, _from_cholesky),
}


@dataclass
class Param:
    domain: str
    dims: tuple[str, ...]
    value: np.ndarray  # the data are drawn at it
    unit: float = 1.0  # a change of this size, on the unconstrained scale, matters
    prior: str = ""
    fixed: tuple[int, ...] | None = None  # the position that is held at its true value; () is the whole


@dataclass
class Variable:
    """A latent or an observation. Its index is i on the rows, s on the groups G, and j on a second axis."""

    name: str
    law: str
    latent: bool = False
    plate: str = "N"
    axis: str = ""  # such as "j in J", or "D" for a vector draw
    states: int = 0  # of a discrete latent
    # left or right, where the input `<name>_cut` is 1; both, where it is 1 or 2; between `<name>_low` and
    # `<name>_high`; or event, where all that is observed is whether a latent with this law is above `<name>_low`
    censored: str = ""
    truncated: bool = False  # below the input `<name>_floor`
    known: bool = False  # a discrete latent is known not to be in the state `<name>_not`
    gaps: float = 0.0  # the share of cells that are missing

    @property
    def lagged(self):
        return f"{self.name}[i-1]" in self.law

    @property
    def statement(self):
        axes = ", ".join(filter(None, [f"{'i' if self.plate == 'N' else 's'} in {self.plate}", self.axis]))
        name, law = self.name, self.law + f" truncated below {self.name}_floor[i]" * self.truncated
        if self.censored == "event":
            return f"latent {name}_true[{axes}] ~ {law}\nobserved {name}[{axes}] = {name}_true[i] > {name}_low[i]"
        left, right = (f" censored {side} if {name}_cut[i] == " for side in ("left", "right"))
        between = f" censored between {name}_low[i] and {name}_high[i]"
        law += {"left": left + "1", "right": right + "1", "both": f"{left}2{right}1", "between": between, "": ""}[
            self.censored
        ]
        known = f"\nknown {name}[i] != {name}_not[i] for i in N" * self.known
        return f"{'latent' if self.latent else 'observed'} {name}{f'[{axes}]' * bool(axes)} ~ {law}{known}"

    @property
    def inputs(self):
        """The declarations of the inputs that its clauses read."""
        kinds = {"": [], "between": ["low", "high"], "event": ["low"]}.get(self.censored, ["cut"])
        kinds = kinds + ["floor"] * self.truncated + ["not"] * self.known
        return [f"input {self.name}_{kind}[N] : {'count' if kind in ('cut', 'not') else 'real'}" for kind in kinds]


@dataclass
class Recipe:
    """Variables are listed after those that they read. `factors` gives each row's level on each plate of groups."""

    sizes: dict[str, int]
    factors: dict[str, np.ndarray] = field(default_factory=dict)
    within: dict[str, str] = field(default_factory=dict)  # the plate of each factor that is not declared on the rows
    rivals: dict[str, str] = field(default_factory=dict)  # the plate of each second factor into it
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    lists: dict[str, tuple[str, str]] = field(default_factory=dict)  # the dim and domain of each column of lists
    params: dict[str, Param] = field(default_factory=dict)
    variables: list[Variable] = field(default_factory=list)
    derived: dict[str, str] = field(default_factory=dict)  # the text of each
    weights: np.ndarray | None = None  # of each unit
    gaussian: bool = False  # all its variables are jointly normal
    effect: str = ""  # the text through which its one response reads normal latents, if a normal q is to bound it
    whole: bool = False  # the table is one unit
    features: set[str] = field(default_factory=set)

    @property
    def unit(self):
        """The independent unit of each row. The first factor has the outermost groups."""
        if self.whole:
            return np.zeros(self.sizes["N"], int)
        return next(iter(self.factors.values()), np.arange(self.sizes["N"]))

    @property
    def columns(self):
        """The factors and inputs, each with an entry for each member of the plate that it is declared on."""
        columns = self.factors | self.inputs
        for name, plate in self.within.items():
            columns[name] = columns[name][np.unique(self.factors[plate.lower()], return_index=True)[1]]
        return columns

    @property
    def source(self):
        laws = " ".join(variable.law for variable in self.variables)
        lines = [text for name, text in DENSITIES.items() if f"{name}(" in laws]
        lines += ["dim N by g" + " along day" * ("along" in self.features) if "first(i)" in laws else "dim N"]
        for dim, size in list(self.sizes.items())[1:]:
            if (factor := dim.lower()) in self.factors:
                lines += [f"dim {dim}", f"input {factor}[{self.within.get(factor, 'N')}] : {dim}"]
            else:
                lines.append(f"dim {dim} = {size}")
        lines += [f"input {name}[N] : {plate}" for name, plate in self.rivals.items()]
        lines += [f"input {name}[N] : real" for name in self.inputs if name not in self.lists]
        lines += [f"dim {dim} per N" for dim in dict(self.lists.values())]
        lines += [f"input {name}[N, {dim}] : {domain}" for name, (dim, domain) in self.lists.items()]
        lines += ["known z[i] in z_among[i] for i in N"] * ("z_among" in self.lists)
        lines += [line for variable in self.variables for line in variable.inputs]
        for name, param in self.params.items():
            lines.append(f"param {name}{_brackets(param.dims)} : {param.domain}")
            if param.prior:
                lines.append(f"prior {name} ~ {param.prior}")
            if param.fixed is not None:
                lines.append(f"fix {name}{_brackets(param.fixed)} = {param.value[param.fixed].tolist()}")
        lines += [f"derived {name} = {text}" for name, text in self.derived.items()]
        return "\n".join([*lines, *(variable.statement for variable in self.variables)]) + "\n"

    @property
    def truth(self):
        return {name: param.value for name, param in self.params.items()}

    def to_free(self, theta):
        return np.concatenate(
            [np.ravel(CHARTS[param.domain][0](theta[name])) / param.unit for name, param in self.params.items()]
        )

    def from_free(self, free):
        theta, at = {}, 0
        for name, param in self.params.items():
            part = free[at : at + param.value.size].reshape(param.value.shape)
            theta[name], at = np.array(CHARTS[param.domain][1](part * param.unit)), at + part.size
            if param.fixed is not None:
                theta[name][param.fixed] = param.value[param.fixed]
        return theta


def _brackets(items):
    return f"[{', '.join(map(str, items))}]" if items else ""
