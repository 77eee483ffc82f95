"""Symbols that are explained where they first appear: design vectors, stacks, masks and special functions."""

from __future__ import annotations

from collections.abc import Hashable

from sympy import Expr, Mul, Tuple

from ...algebra.nodes import Choose, Index, Ref, Var, free_indices, fresh, map_arguments, parts_of, variables
from .boxes import Box, Letter, Word
from .symbols import Symbols


class Glossary:
    """Keeps what has been written and not yet explained."""

    def __init__(self, symbols: Symbols) -> None:
        self.symbols = symbols
        self.designs: dict[Var, tuple[Ref, Expr]] = {}  # each design vector, and the list that it stands for
        self._by_list: dict[Expr, Var] = {}
        self._slots: dict[tuple[str, int], Index] = {}
        self._mentioned: dict[Hashable, bool] = {}
        self.filled: dict[Var, tuple[Ref, Ref]] = {}
        self._fill_missing_cells()

    def mention(self, key: Hashable) -> None:
        self._mentioned.setdefault(key, False)

    def take_new(self) -> list[Hashable]:
        """What has been mentioned since the last call."""
        new = [key for key, explained in self._mentioned.items() if not explained]
        self._mentioned |= dict.fromkeys(new, True)
        return new

    def symbol(self, meaning: str) -> Letter:
        self.mention(meaning)
        return self.symbols.general[meaning]

    def function(self, name: str) -> Box:
        self.mention(name)
        return self.symbols.function(name) or Word(_SHORT_NAMES.get(name, name))

    def abbreviated(self, expr: Expr) -> Expr:
        """With each list of covariates as a design vector, and each row with missing cells as the row filled in."""
        if not expr.has(Choose) and variables(expr).isdisjoint(self.filled):
            return expr
        expr = map_arguments(expr, self.abbreviated)
        if isinstance(expr, Choose):
            return self._design(expr)
        return self._filled_in(expr) if expr.is_Mul else expr

    def _design(self, choice: Expr) -> Expr:
        position, options = choice.args[0], Tuple(*choice.args[1:])
        used = free_indices(options)
        is_vector = isinstance(position, Index) and position.dim in self.symbols.vector_dims
        if not is_vector or not used or position in used or any(var.role == "param" for var in variables(options)):
            return choice
        plates = self.symbols.schema.plates
        indices = list(dict.fromkeys(part for part in parts_of(options) if part in used))
        indices = [*sorted(indices, key=lambda index: index.dim not in plates), position]
        slots = [self._slots.setdefault((index.dim, n), fresh(index.dim)) for n, index in enumerate(indices)]
        pattern = choice.xreplace(dict(zip(indices, slots, strict=True)))
        if pattern not in self._by_list:
            first = self.symbols.general["design"]
            symbol = self.symbols.invent(first.stem[0]) if self.designs else first
            ref = self.symbols.made_up(symbol, *slots)
            self._by_list[pattern], self.designs[ref.var] = ref.var, (ref, pattern)
        return self._by_list[pattern].at(*indices)

    def _fill_missing_cells(self) -> None:
        """For the mean and covariance of each vector's missing cells: that array, and the one shown in its place."""
        for stage in self.symbols.derivation.stages:
            for n, var in enumerate(stage.latents):
                if stage.kind == "gaussian" and var.role == "observed":
                    name = self.symbols.user(var.name)
                    mean, spread = stage.arrays["mean"][n], stage.arrays["covariance"][n * (len(stage.latents) + 1)]
                    hatted = (
                        Letter(name.stem + "\u0302", name.tag) if len(name.stem) == 1 else self.symbols.invent("xXχ")
                    )
                    for ref, symbol in ((mean, hatted), (spread, self.symbols.invent("CΓΩ"))):
                        shown = [ref.positions[axis] for axis in self.symbols.array(ref.var).order or ()]
                        self.filled[ref.var] = ref, self.symbols.made_up(symbol, *shown, symmetric=ref is spread)

    def _filled_in(self, product: Expr) -> Expr:
        for factor in product.args:
            if isinstance(factor, Ref) and factor.var in self.filled:
                masks = [f for f in product.args if isinstance(1 - f, Ref) and (1 - f).var.role == "seen"]
                masks = [mask for mask in masks if (1 - mask).positions[-1] in factor.positions]
                ref, shown = self.filled[factor.var]
                shown = shown.xreplace(dict(zip(ref.positions, factor.positions, strict=True)))
                rest = Mul(*(f for f in product.args if f != factor and f not in masks))
                if self.symbols.array(shown.var).symmetric:
                    return rest * shown if len(masks) == 2 else product
                if len(masks) == 1:
                    seen = 1 - masks[0]
                    return rest * (shown - self.symbols.derivation.model.variables[seen.var.name].at(*seen.positions))
        return product


_SHORT_NAMES = {"normal_excess": "excess", "normal_tail_variance": "tailvar", "exponential_head_mean": "headmean"}
