"""The result of deriving EM for a model. Both the printed text and the fitter are made from it.

Beside the model's own arrays, its expressions use `Var`s of these roles:

- `posterior`: an array that the E-step defines. Its axes are the states that it is conditional on, any further plates,
  its own axes, and last the plate of rows or groups.
- `carried`: such an array as the last E-step left it, where the objective is a bound and q is improved step by step.
- `weight`: the frequency weight of the unit that a row or group lies in. It is 1 unless the data has weights.
- `seen`: 1 where a cell of the variable with that name is filled. `label`: the known value of that latent.
- `digits`: for a discrete latent whose entries are enumerated together, `digits[state, j]` is entry j in that state.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import groupby

from sympy import Expr

from ..algebra.nodes import Index, Ref, Var
from ..model.checked import Branch, CheckedModel, Draw, Family
from ..runtime.gaps import Gaps
from ..runtime.schema import Fix
from .stage import Acceleration, Definition, Solve, Stage


@dataclass(frozen=True)
class Stack:
    """Parameters of one shape that are the coefficients of one linear form, as one array with a further last axis.

    The form is `Total(var[..., m] * Choose(m, *covariates), m)`. `stacking.unstacked` writes it out again.
    """

    var: Var
    members: tuple[Var, ...]


@dataclass(frozen=True)
class Relation:
    """One step towards a bound. By `rule`: an identity; left ≥ right + const (split, tangent); or left ≤ right (mean).

    `shares` define the arrays of role `share` in a split, which are printed and never stored.
    """

    rule: str
    left: Expr
    right: Expr
    shares: tuple[Definition, ...] = ()


@dataclass(frozen=True, eq=False)
class Bound:
    """With a constant, `value` lies below Q and touches it at the values that the parameters had before their updates.

    `old` maps the array that stands for each such value to its parameter.
    """

    old: dict[Var, Var]
    relations: tuple[Relation, ...]
    value: Expr

    def at_current(self, expr: Expr) -> Expr:
        """A formula as it reads before any of the parameters has moved."""
        return expr.xreplace(self.old)


@dataclass(frozen=True)
class Update:
    """The M-step for one block of parameters: `entries`, each at its own free indices. By `rule`:

    - root: `value` solves gradient = 0. `equation` is the gradient cleared of denominators and positive factors.
    - simplex: the gradient is counts / θ, so the Lagrange multiplier is `normaliser`, the sum of `counts`.
    - covariance: Q is -(normaliser × log det Θ + trace(Θ⁻¹ counts)) / 2, so `value` is counts / normaliser.
      Its gradient is by Θ⁻¹.
    - linear: the `equations` (gradients less their common factors) are linear, with Jacobian `hessian`, and there is
      one system for each value of `batch`. Where it has one unknown, `value` is its solution.
    - newton: Newton's method maximises `objective`, with the `profiled` updates made again at every trial. `hessian`
      and `gradients` also cover the entries of `companions`. `equations` have the closed forms substituted if possible.
    - likelihood: the parameters stand in a `Delta`, so Q cannot move them. A Newton step on the log-likelihood itself
      does, after all the other updates. The `gradients` are its score.

    `hessian[a][b]` is the derivative of the a-th gradient or equation by `twins[b]`: the b-th entry at other indices.

    With a `bound`, the rule maximises that in place of Q. Neighbouring updates that share one are made at once.
    """

    rule: str
    entries: tuple[Ref, ...]
    gradients: tuple[Expr, ...]
    equations: tuple[Expr, ...] = ()
    value: Expr | None = None
    counts: Expr | None = None
    normaliser: Expr | None = None
    batch: tuple[Index, ...] = ()
    twins: tuple[Ref, ...] = ()
    hessian: tuple[tuple[Expr, ...], ...] = ()
    objective: Expr | None = None
    profiled: tuple[Update, ...] = ()
    companions: tuple[Ref, ...] = ()
    barrier: Expr | None = None  # Σ log(room left), over the arguments that the declared domains do not keep valid
    bound: Bound | None = None
    rescaled: bool = False  # Q is free of this simplex's scale, so `counts` is the root of the gradient

    @property
    def method(self) -> str:
        return "numeric" if self.rule in ("newton", "likelihood") else "closed_form"


def made_at_once(steps: Iterable[Update]) -> list[tuple[Update, ...]]:
    """The updates in order, with those that share a bound together."""
    return [tuple(group) for _, group in groupby(steps, key=lambda update: update.bound or id(update))]


@dataclass(frozen=True)
class Summary:
    """What is reported of a latent's posterior, or of an observation's missing cells, at `indices`."""

    var: Var
    indices: tuple[Index, ...]  # a discrete latent's state, its other axes, then its plate
    values: dict[str, Expr]  # probability; or mean and variance


@dataclass(frozen=True)
class CollapseSums:
    """How far a perturbation of one observed column moves each component's mean log-density: change / mass."""

    draw: Draw
    states: tuple[Index, ...]
    latents: tuple[Var, ...]  # whose values those are
    columns: tuple[Index, ...]
    change: Expr
    mass: Expr


@dataclass(frozen=True)
class Derivation:
    """EM for one model."""

    model: CheckedModel
    gaps: Gaps
    stages: tuple[Stage, ...]
    definitions: dict[Var, Definition | Solve]  # of every `posterior` array
    states: dict[Index, Var]  # each index of states or nodes, and the latent that it stands for
    evidence: Definition  # log p(observed data) for each member of the outermost plate; a sequence's rows add up
    log_prior: Expr
    q: Expr  # without the terms that hold no estimated parameter
    stacks: tuple[Stack, ...]
    steps: tuple[Update, ...]  # the M-step, in order
    fixes: tuple[Fix, ...]  # the model's own, and any others
    held: tuple[Var, ...]  # the parameters that are wholly fixed
    acceleration: Acceleration | None = field(repr=False)
    # What has the score as its gradient, unless Q does. It has the terms of any constraints, and where Q restores lost
    # draws it has log P in their place, which keeps all the digits.
    scored: Expr | None = field(repr=False)
    quadratic: bool = field(repr=False)  # the log joint of each row is one quadratic in all its data and latents
    draws: tuple[Draw, ...] = field(repr=False)  # the model's, at the indices that the stages use
    local: Callable[[Expr], Expr] = field(repr=False)  # rewrites a part of one of those with states for latents
    seeds: dict[Var, Definition] = field(repr=False)  # a guess at each array that Q reads, from arrays of role `seed`
    summaries: tuple[Summary, ...] = field(repr=False)
    collapse_sums: tuple[CollapseSums, ...] = field(repr=False)
    families: dict[str, Family] = field(repr=False)  # those whose tails are integrated numerically
    counts: dict[str, Definition] = field(repr=False)  # for each endless sum, the log of the prior's mass in its terms

    def is_hidden(self, var: Var, branch: Branch | None = None) -> bool:
        """Whether a stage finds the posterior of a variable, or of its missing or censored values, in some branch."""
        own = (stage.branch for stage in self.stages if var in stage.latents)
        return any(one is None or branch is None or one.guard == branch.guard for one in own)

    def is_imputed(self, draw: Draw, branch: Branch | None = None) -> bool:
        """Whether the true values of a censored observation are among the latents."""
        return draw.censored is not None and self.is_hidden(draw.var, branch)

    @property
    def objective(self) -> str:
        """What `evidence` is: the `exact` log-likelihood, that by `quadrature`, or with `elbo` a lower bound on it."""
        kinds = {stage.approximation for stage in self.stages} - {""}
        return "exact" if not kinds else "quadrature" if kinds == {"quadrature"} else "elbo"

    @property
    def carried(self) -> tuple[Ref, ...]:
        """The arrays that hold q from one iteration to the next."""
        return tuple(ref for stage in self.stages for ref in stage.carried)

    @property
    def updates(self) -> dict[str, Update]:
        """The update of each estimated parameter, in the order of the M-step."""
        members = {stack.var: stack.members for stack in self.stacks}
        return {
            var.name: update
            for step in self.steps
            for update in (step, *step.profiled)
            for entry in update.entries
            for var in members.get(entry.var, (entry.var,))
        }
