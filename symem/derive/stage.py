"""One stage of the E-step, as equations with their sentences. The same equations are printed and run.

A recursion is a run of equations that read their own arrays at `Previous(t)`, under `Select(First(t), …)`, or at
`Next(t)`, under `Select(Last(t), …)`. A matrix is inverted by `Inverse` and `LogDet`. Probabilities that could
underflow are kept as logarithms, and summed by `LogSumExp`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from sympy import Expr, S

from ..algebra.nodes import Index, Ref, Var
from ..model.checked import Branch, Draw

NORMAL = "normal"  # the `approximation` of a stage that finds the best normal q
MEAN_FIELD = "mean field"  # the `approximation` of a stage that updates one factor of q


def carried(ref: Ref) -> Ref:
    """An array of the E-step, as the last E-step left it."""
    return Var(ref.var.name, "carried", ref.var.dims, ref.var.domain).at(*ref.positions)


@dataclass(frozen=True)
class Densities:
    """The product of some statements' densities, of earlier stages' messages, and of exp(`rest`).

    It is the exponential of a potential, up to a factor that is free of the latents. `at` is substituted in it.
    """

    draws: tuple[Draw, ...]
    messages: tuple[Ref, ...]
    rest: Expr = S.Zero
    at: tuple[tuple[Expr, Expr], ...] = ()


@dataclass(frozen=True)
class Definition:
    """target = value, for all values of the target's indices. A value that is the log of `densities` prints as them."""

    target: Ref
    value: Expr
    densities: Densities | None = field(default=None, compare=False, repr=False)

    def at(self, *positions: Expr) -> Expr:
        """The value at some positions."""
        return S(self.value).xreplace(dict(zip(self.target.positions, positions, strict=True)))


@dataclass(frozen=True)
class Notation:
    """How an array is printed. An array that has none is written out wherever it is read."""

    letters: str = ""  # the letters that it would like, best first
    like: Var | None = None  # or the array whose letter it shares: a block's matrix, or the data that it fills in
    tag: str = ""  # a subscript that is part of its name
    mean_of: Expr | None = None  # the statistic whose posterior mean it is. Without a letter, it is written 𝔼[log u]
    between: tuple[Ref, Ref] | None = None  # the means of the two latents whose covariance it is
    logged: bool = False  # the letter stands for its exponential
    symmetric: bool = False
    spread: bool = False  # a variance or covariance
    links: bool = False  # it joins a row to the one before, so its value on a first row is not shown
    brief: bool = False  # written out where it is read, if it is short
    completes: Ref | None = None  # the moment of the missing cells that it stands for in Q


@dataclass(frozen=True)
class Sentence:
    """Prose. `{0}`, `{1}`… take the `fillings`: an expression, or a tuple of them as "a, b and c".

    `{0:meaning}` is a posterior with the probability that it stands for, and `{0:Gamma}` a family with the tuple as its
    arguments. `{0:condition}` is an indicator as a statement. `{Q}` is the objective, `{q}` the variational
    distribution, `{latents}` and `{names}` the stage's latents with and without their row, `{given}` the latents that
    it is conditional on, and `{the}` is "the" or "each sequence's".
    """

    text: str
    fillings: tuple[Expr | tuple[Expr, ...], ...] = ()


@dataclass(frozen=True)
class Step:
    """A sentence, and the equations that follow it. Without a sentence they continue the display before them."""

    sentence: Sentence | None
    equations: tuple[Definition, ...] = ()
    formula: Expr | Densities | None = None  # displayed first; `Densities` as what the posterior is proportional to
    optional: bool = False  # only what Q or a later stage needs of it is printed
    silent: bool = False  # it only rearranges arrays, and is not printed


@dataclass(frozen=True)
class Factors:
    """How an array with a square matrix for each row is kept, so that it need not be formed."""

    holder: Ref  # a `runtime.solvers.factored.Factored`
    rank: int  # the axes along each side of the matrix
    guess: Solve  # gives a start's guess at the holder
    seen: Var | None = None  # where this marks a cell as filled, the matrix has a row and a column of the identity


@dataclass(frozen=True)
class Solve:
    """Equations that a fast routine of the runtime solves: results = routine(arguments, *options).

    `prepared` defines the arguments, where no step outside it does. A routine that `searches` has no equations: it
    takes its one argument as a function of its first result, and calls that at trial values. One that `settles`
    takes all its arguments but the first as functions of its results, and repeats its equations until they hold.
    """

    routine: str
    results: tuple[Ref, ...]
    arguments: tuple[Ref, ...]
    options: tuple[int | str, ...] = ()
    steps: tuple[Step, ...] = field(default=(), compare=False, repr=False)
    prepared: tuple[Definition, ...] = field(default=(), compare=False, repr=False)
    searches: bool = False
    settles: bool = False
    factors: Factors | None = field(default=None, compare=False, repr=False)  # of its one result

    @classmethod
    def of(cls, routine: str, name: str, arguments: Iterable[Definition], *options: int) -> Solve:
        """A routine that makes one object, which no equation reads."""
        prepared, result = tuple(arguments), Var(name, "posterior", (), "object").at()
        return cls(routine, (result,), tuple(one.target for one in prepared), options, prepared=prepared)

    @property
    def equations(self) -> tuple[Definition, ...]:
        return tuple(equation for step in self.steps for equation in step.equations)

    @property
    def definitions(self) -> dict[Var, Definition | Solve]:
        """How the fast fitter computes its arguments and results."""
        return {one.target.var: one for one in self.prepared} | {ref.var: self for ref in self.results}


@dataclass(frozen=True, eq=False)
class Stage:
    """It sums or integrates out some latents, for each member of `plates`, and finds their posterior.

    An array's axes are the `given` states, any further plates, its own axes, and last the plate of rows or groups.
    The posterior of the given states comes from a later stage, so equations may read arrays of later stages too.
    """

    method: str  # a name for readers
    latents: tuple[Var, ...]
    plates: tuple[Index, ...]  # the further plates, then that of the rows or groups
    given: tuple[Index, ...]
    steps: tuple[Step | Solve, ...]
    notation: Mapping[Ref, Notation]  # the first has the first choice of a letter
    densities: Densities  # what holds the latents
    message: Ref | None = None  # the log of what is left of those once the latents are removed
    states: tuple[Index, ...] = ()  # those that it sums over
    previous: tuple[Index, ...] = ()  # the same at t - 1
    posterior: Ref | None = None  # of `given` and `states` together
    log_joint: Ref | None = None  # where that is by Bayes' rule, all of its logarithm that holds parameters
    pairs: Ref | None = None  # of `given`, `previous` and `states` together; 0 on a first row
    nodes: Ref | None = None  # the latent's value in each state, on an unconstrained scale
    path: Solve | None = None  # the log-probabilities of the most likely path's steps, and its states
    sequential: bool = False  # each row depends on the one before
    coupled: bool = False  # its latents lie on several plates, or tie the members of one together
    family: str = ""  # of the posterior, where it has a name
    branch: Branch | None = None  # the one branch of their statement in which its values are hidden
    approximation: str = ""  # how the integral is taken, unless it is exact
    carried: tuple[Ref, ...] = ()  # its arrays that the next E-step reads, as `carried(array)`, before it finds them
    summary: Sentence | None = None  # what the algorithm says before the equations, or in place of recursions
    sizes: Mapping[str, Expr] = field(default_factory=dict)  # of the dims that only its equations have

    @property
    def is_factor(self) -> bool:
        """Whether it finds a factor of q, and not a posterior."""
        return self.approximation not in ("", "quadrature")

    def parts(self) -> Iterator[Step]:
        """The steps, with those of each `Solve` in its place."""
        for step in self.steps:
            yield from step.steps if isinstance(step, Solve) else [step]

    @property
    def equations(self) -> tuple[Definition, ...]:
        return tuple(equation for step in self.parts() for equation in step.equations)

    @property
    def definitions(self) -> dict[Var, Definition | Solve]:
        """How the fast fitter computes each array."""
        found: dict[Var, Definition | Solve] = {}
        for step in self.steps:
            if isinstance(step, Solve):
                found |= step.definitions
            else:
                found |= {one.target.var: one for one in step.equations}
        return found

    @property
    def arrays(self) -> list[Ref]:
        """Those that the fast fitter can compute."""
        items = self.definitions.items()
        return [next(r for r in i.results if r.var == v) if isinstance(i, Solve) else i.target for v, i in items]

    def substituted(self, old: Expr, new: Expr) -> Stage:
        """With one expression for another, in the steps outside any `Solve`."""

        def changed(step: Step) -> Step:
            equations = tuple(replace(one, value=S(one.value).xreplace({old: new})) for one in step.equations)
            sentence = step.sentence
            if sentence and old in sentence.fillings:
                sentence = replace(sentence, fillings=tuple(new if one == old else one for one in sentence.fillings))
            return replace(step, sentence=sentence, equations=equations)

        return replace(self, steps=tuple(changed(step) if isinstance(step, Step) else step for step in self.steps))


@dataclass(frozen=True)
class Acceleration:
    """Moves of the posterior that raise the bound, after which the same M-step goes further. Plain EM makes none."""

    coefficients: tuple[Var, ...]  # the parameters that are found together with the latents' means
    scaled: Mapping[Var, str]  # the latents that are multiplied: by `one` number, one for `each` entry, or a `matrix`
    moved: Mapping[Var, Var]  # for an array that Q reads, the one that takes its place
    solve: Solve  # which gives those
    wholes: tuple[Var, ...]  # the mean, covariance, precision and shift of all the latents together
