"""What everything is called: the user's names first, then made-up symbols that differ from all of them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from sympy import Expr, Mul

from ...algebra.nodes import Index, Ref, Total, Var, fresh, parts_of
from ...derive.derivation import Derivation
from ...derive.stage import Notation, Stage
from ...runtime.schema import TABLE
from .boxes import Box, Letter
from .greek import GREEK
from .text import SUBSCRIPTS

Letters = dict[Index, Box]

_INDEX_LETTERS = "kjlhnmsiepoauvdcgqb"
_GENERAL_LETTERS = {
    "density": "pPfπ",
    "parameters": "θΘψϑ",
    "objective": "Q𝒬",
    "iteration": "tnsmτ",
    "multiplier": "λνηκ",
    "identity": "I",
    "pi": "πϖ",
    "firsts": "ℱ",
    "loglik": "ℓ",
}
_FUNCTION_LETTERS = {
    "stationary": "δ",
    "gamma": "Γ",
    "digamma": "ψ",
    "normal_cdf": "Φ",
    "normal_pdf": "φ",
    "besseli": "I",
}


@dataclass(frozen=True)
class Array:
    """How an array is written."""

    symbol: Letter
    order: tuple[int, ...] | None = None  # its axes as they are shown, with the rows first
    symmetric: bool = False
    logged: bool = False  # the symbol stands for its exponential
    binary: bool = False  # the posterior of one Bernoulli latent, whose symbol is the probability of 1
    old: bool = False  # a parameter's value where a bound is taken, which is marked ⁽ᵗ⁾


class Symbols:
    """The notation of one derivation."""

    def __init__(self, derivation: Derivation) -> None:
        self.derivation, self.schema = derivation, derivation.model.schema
        self._taken: set[Letter] = set()
        self._declared = {*self.schema.variables, *(dim for dim in self.schema.dims if not dim.startswith("#"))}
        self._users = {name: self._take(self._spelt(name)) for name in sorted(self._declared, key=_ascii_last)}
        self._indices: dict[str, Letter] = {}
        for dim, name in derivation.model.index_names.items():
            if self._spelt(name) not in self._taken:
                self._indices[dim] = self._take(self._spelt(name))
        self.arrays: dict[Var, Array] = {}
        self._of_stages: dict[Var, Letter] = {}
        for stage in derivation.stages:
            self._letter(*next(iter(stage.notation.items())))
        for dim in [dim for dim in self._dims() if dim not in self._indices]:
            self._indices[dim] = self.invent(self._initial(dim) + _INDEX_LETTERS)
        self.general = {meaning: self.invent(letters) for meaning, letters in _GENERAL_LETTERS.items()}
        for stack in derivation.stacks:
            self.arrays[stack.var] = Array(self.invent("βηδαω"))
        for bound in filter(None, (step.bound for step in derivation.steps)):
            self.arrays |= {old: replace(self.array(var), old=True) for old, var in bound.old.items()}
        self._slots: dict[tuple[str, int], Index] = {}
        self.normalised: dict[Var, tuple[int, ...]] = {}  # each posterior over states, and the axes that sum to 1
        self.spreads: set[Var] = set()  # the posterior variances and covariances
        self.means: dict[Var, tuple[Ref, Expr]] = {}  # an entry of each Gaussian latent's mean, and that latent
        self.covariances: list[tuple[Ref, Ref, Ref]] = []  # an entry of one, and of the two means that it belongs to
        self.expectations: dict[Var, tuple[Ref, Expr]] = {}  # an entry, and the statistic that is written in its 𝔼[]
        for stage in derivation.stages:
            self._describe(stage)
        self.vector_dims = frozenset(self._vector_dims()) - set(self.schema.plates)

    def user(self, name: str) -> Letter:
        """A declared name, or the name of a density's argument."""
        return self._users.get(name) or self._spelt(name)

    def function(self, name: str) -> Letter | None:
        """The usual letter of a special function, unless it is spoken for."""
        letter = Letter(_FUNCTION_LETTERS.get(name, ""))
        free = letter not in self._taken or letter == self.general["identity"]
        return letter if letter.stem and free else None

    def invent(self, stems: str, tag: str = "") -> Letter:
        """A new symbol: the first of some letters that is free, or else with a tilde, a bar or a number."""
        options = (Letter(stem + mark, tag) for mark in ("", "\u0303", "\u0304") for stem in stems)
        numbered = (Letter(f"{stems[0]}{n}", tag) for n in itertools.count(2))
        return self._take(next(letter for letter in itertools.chain(options, numbered) if self._is_free(letter)))

    def array(self, var: Var) -> Array:
        if var not in self.arrays:
            if var.role in ("seen", "label"):
                letters = "oδ" if var.role == "seen" else "cκ"
                several = len(self.derivation.gaps.missing | self.derivation.gaps.labelled) > 1
                self.arrays[var] = Array(self.invent(letters, var.name * several))
            elif var.role == "share":
                self.arrays[var] = Array(self.invent("rρωuvςq"))
            elif var.role == "posterior":
                self.arrays[var] = Array(self.invent("aAη"))
            else:
                self.arrays[var] = Array(self.user(var.name), symmetric=var.domain == "covariance")
        return self.arrays[var]

    def made_up(self, symbol: Letter, *indices: Index, domain: str = "real", symmetric: bool = False) -> Ref:
        """An array that only the text has."""
        var = Var(f"{symbol.stem} {symbol.tag}", "shown", tuple(index.dim for index in indices), domain)
        self.arrays[var] = Array(symbol, symmetric=symmetric)
        return var.at(*indices)

    def expectation(self, statistic: Expr, *indices: Index) -> Ref:
        """An array that only the text has, and that is written 𝔼[statistic]."""
        factors = (
            part.base if part.is_Pow else part for part in Mul.make_args(statistic) for _ in range(1 + part.is_Pow)
        )
        stems = (self.array(ref.var).symbol for ref in factors)
        ref = self.made_up(self.invent("E", "".join(one.stem + one.tag for one in stems)), *indices)
        self.expectations[ref.var] = ref, statistic
        return ref

    def slot(self, dim: str, axis: int) -> Index:
        """The one index that stands on this axis in every definition of a made-up array."""
        return self._slots.setdefault((dim, axis), fresh(dim))

    def letters(self, indices: Iterable[Index], known: Letters | None = None) -> Letters:
        """The known letters, and one that differs from them for each further index."""
        letters = dict(known or {})
        for index in indices:
            if index not in letters:
                letters[index] = next(one for one in self._options(index.dim) if one not in letters.values())
        return letters

    def is_vector_axis(self, position: object) -> bool:
        return isinstance(position, Index) and position.dim in self.vector_dims

    def index(self, dim: str) -> Letter:
        """The letter that runs over a dim."""
        return next(self._options(dim))

    def _options(self, dim: str) -> Iterator[Letter]:
        first = self._indices.get(dim)
        if first is not None:
            yield first
        following = chr(ord(first.stem[0]) + 1) if first else ""
        for stem in [following] * (following in SUBSCRIPTS) + list(_INDEX_LETTERS):
            if self._is_free(Letter(stem)):
                yield Letter(stem)
        stem = (first or Letter("k")).stem
        yield from filter(self._is_free, (Letter(stem, str(n)) for n in itertools.count(1)))

    def _is_free(self, letter: Letter) -> bool:
        # b₁ would be read as an entry of b, and b as the vector of b₁ and b₂.
        bare = not letter.tag and any(other.stem == letter.stem for other in self._taken)
        return letter not in self._taken and not bare

    def _take(self, letter: Letter) -> Letter:
        self._taken.add(letter)
        return letter

    def _spelt(self, name: str) -> Letter:
        """Greek where the name spells it, and with an ending such as `0` or `_age` as a subscript."""
        options = [Letter(GREEK.get(name, name))]
        parts = re.fullmatch(r"([^\W\d_]+)(?:([0-9]+)|_([^\W_]+))", name)
        if parts and parts[1] not in self._declared and len(stem := GREEK.get(parts[1], parts[1])) == 1:
            options.insert(0, Letter(stem, parts[2] or parts[3]))
        return next((letter for letter in options if letter not in self._taken), Letter(name))

    def _dims(self) -> list[str]:
        used = {dim for variable in self.schema.variables.values() for dim in variable.dims}
        declared = [dim for dim in self.schema.dims if dim in used and not dim.startswith("#")]
        states = [state.dim for state in self.derivation.states if not self._is_binary(state)]
        return sorted(dict.fromkeys([*declared, *states]), key=lambda dim: len(dim) > 1)

    def _is_binary(self, state: Index) -> bool:
        latent = self.derivation.states[state]
        return latent.domain == "binary" and latent.of == state.dim

    def _initial(self, dim: str) -> str:
        if dim == self.schema.rows:
            return "ti" if self.schema.sequential else "in"
        if len(dim) > 1 and sum(state.dim == dim for state in self.derivation.states) > 1:
            return ""
        initial = dim[0].lower()
        return initial * (initial.isascii() and initial.isalpha() and (len(dim) == 1 or initial in SUBSCRIPTS))

    def _letter(self, ref: Ref, notation: Notation) -> Letter:
        """The symbol of a stage's array, which is chosen when it is first asked for."""
        if ref.var not in self._of_stages:
            like = notation.like
            if like in self._of_stages:
                letter = Letter(self._of_stages[like].stem, self._of_stages[like].tag + notation.tag)
            elif like is not None and len((name := self.user(like.name)).stem) == 1:
                letter = Letter(name.stem + "\u0302", name.tag)
            else:
                letter = self.invent(notation.letters) if notation.letters else Letter("E", ref.var.name)
            self._of_stages[ref.var] = letter
        return self._of_stages[ref.var]

    def _describe(self, stage: Stage) -> None:
        """Take up a stage's notation, and what it says of the meaning of its arrays."""
        for ref, notation in stage.notation.items():
            dims = ref.var.dims
            plates = [*(n for n, dim in enumerate(dims) if dim in self.schema.plates)][::-1]
            front = [
                *plates,
                *(n for plate in stage.plates[-2::-1] for n, at in enumerate(ref.positions) if at == plate),
            ]
            order = tuple(n for n in dict.fromkeys([*front, *range(len(dims))]) if dims[n] != TABLE)
            alone = ref == stage.posterior and not stage.sequential and len(stage.given + stage.states) == 1
            binary = alone and self._is_binary(stage.states[0])
            self.arrays[ref.var] = Array(
                self._letter(ref, notation), order, notation.symmetric, notation.logged, binary
            )
            if notation.spread:
                self.spreads.add(ref.var)
            if notation.between is not None:
                self.covariances.append((ref, *notation.between))
            if notation.mean_of is not None:
                (self.means if notation.letters or notation.like else self.expectations)[ref.var] = (
                    ref,
                    notation.mean_of,
                )
            if ref == stage.posterior:
                states = self.derivation.states
                self.normalised[ref.var] = tuple(n for n, at in enumerate(ref.positions) if at in states)

    def _vector_dims(self) -> Iterator[str]:
        """The axes that the model multiplies along, as against those that it repeats over."""
        yield from (stack.var.dims[-1] for stack in self.derivation.stacks)
        for draw in (*self.derivation.model.draws, *self.derivation.model.priors):
            if draw.var.domain in ("real", "covariance"):
                yield from (axis.dim for axis in draw.axes)
            for argument in (argument for branch in draw.branches for argument in branch.arguments):
                sums = (part for part in parts_of(argument.value) if isinstance(part, Total))
                yield from (index.dim for part in sums for index in part.args[1:])
        for stage in self.derivation.stages:
            for ref in (ref for ref, notation in stage.notation.items() if notation.spread):
                yield from (index.dim for index in ref.positions if index not in stage.given + stage.plates)


def _ascii_last(name: str) -> tuple[bool, str]:
    """Where a model has both `μ` and `mu`, the first keeps the letter."""
    return name.isascii(), name
