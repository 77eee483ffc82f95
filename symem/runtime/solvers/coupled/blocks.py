"""The coupled normal posterior as generated code calls it: with an array for each latent, and for each block.

A latent's array is [*its axes, member], and a block's is [*a's axes, *b's axes, pair of members]. Those of latents that
all rows share have no last axis. Further leading axes, of starts and of given states, are solved one by one.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ...schema import TABLE, Array
from .factor import Factor
from .pattern import Family, Link, Pattern
from .schur import Columns


@dataclass(frozen=True)
class Part:
    """A latent, as a span of the vector of each member of its plate's family."""

    family: int
    shape: tuple[int, ...]
    span: slice
    shared: bool


@dataclass(frozen=True)
class PrecisionBlock:
    """Between latents a and b, at these members of each. `link` is its place in the pattern's; None within a member."""

    a: int
    b: int
    rows: Array
    columns: Array
    link: int | None


class Coupling:
    """The latents and blocks of one precision, on one tile. See `coupled_pattern` for the arguments.

    It keeps the last factorisations, as several passes in turn, or the starts that have settled, ask for the same ones.
    """

    def __init__(self, arrays: Sequence[Array], latents: Sequence[str], n_copied: int, blocks: str) -> None:
        self.latents, plates = zip(*(latent.split(":", 1) for latent in latents), strict=True)
        copied = plates[:n_copied]
        names, given = list(dict.fromkeys(plates)), iter(arrays)
        families, self.parts = dict[str, Family](), list[Part]()
        for plate, ones in zip(plates, given, strict=False):
            shared, start = plate == TABLE, families[plate].size if plate in families else 0
            shape, count = (np.shape(ones), 1) if shared else (ones.shape[:-1], ones.shape[-1])
            self.parts.append(Part(names.index(plate), shape, slice(start, start + math.prod(shape)), shared))
            copies = ones[(0,) * len(shape)] if plate in copied else None
            families[plate] = Family("shared latents" if shared else plate, count, self.parts[-1].span.stop, copies)
        self.blocks, links = list[PrecisionBlock](), list[Link]()
        for a, b, kind in (word.split(":") for word in blocks.split()):
            first, second = self.parts[int(a)].family, self.parts[int(b)].family
            rows = next(given).astype(np.intp) if kind == "across" else np.arange(families[names[first]].count)
            columns = rows if kind == "own" else next(given).astype(np.intp)
            self.blocks.append(PrecisionBlock(int(a), int(b), rows, columns, None if kind == "own" else len(links)))
            links += [Link(first, second, rows, columns)] * (kind != "own")
        self.pattern = Pattern(list(families.values()), links)
        self._columns = None if self.pattern.largest is None else Columns(self.pattern)
        self._last: list[Precision] = []

    def factorised(self, each: Sequence[Sequence[Array]]) -> list[Precision]:
        """The precision of each list of blocks."""
        kept = {n: last for n, last in enumerate(self._last[: len(each)]) if last.has(each[n])}
        self._last = found = list[Precision]()  # this frees the others, which can be large
        for n, blocks in enumerate(each):
            same = kept.get(n) or (found[-1] if n and found[-1].has(blocks) else None)
            found.append(same or Precision(self, [np.array(block) for block in blocks], self._columns))
        return found

    def joint_precision(self, wanted: Collection[str]) -> tuple[Any, dict[str, Array]] | None:
        """From the last pass, a sparse precision that holds these latents, and each one's places in it [member, size].

        It is None if there is no such latent, or if that pass had several precisions, as a mixture has.
        """
        parts = {name: part for name, part in zip(self.latents, self.parts, strict=True) if name in wanted}
        if len(self._last) != 1 or not parts:
            return None
        matrix, kept = self._last[0].factor.marginal_precision({part.family for part in parts.values()})
        places, start = {}, 0
        for n, family in ((n, self.pattern.families[n]) for n in kept):
            places[n] = start + np.arange(family.count * family.size).reshape(family.count, family.size)
            start += places[n].size
        return matrix, {name: places[part.family][:, part.span] for name, part in parts.items()}

    def sides(self, block: PrecisionBlock) -> tuple[Part, Part]:
        return self.parts[block.a], self.parts[block.b]

    def joined(self, vectors: Sequence[Array]) -> list[Array]:
        """Each latent's [member, size, column] as each family's."""
        families = range(len(self.pattern.families))
        pairs = list(zip(self.parts, vectors, strict=True))
        return [np.concatenate([v for part, v in pairs if part.family == family], axis=1) for family in families]


class Precision:
    """One value of the precision, from each block as [pair, a's size, b's size]."""

    def __init__(self, coupling: Coupling, blocks: list[Array], columns: Columns | None) -> None:
        self._sides, self.blocks = [(*coupling.sides(block), block.link) for block in coupling.blocks], blocks
        pattern = coupling.pattern
        sizes = [family.size for family in pattern.families]
        diagonals = [np.zeros((family.count, family.size, family.size)) for family in pattern.families]
        links = [np.zeros((len(link.rows), sizes[link.a], sizes[link.b])) for link in pattern.links]
        for (a, b, link), values in zip(self._sides, blocks, strict=True):
            if link is None:
                diagonals[a.family][:, b.span, a.span] = values.mT
            (diagonals[a.family] if link is None else links[link])[:, a.span, b.span] = values
        self.factor = Factor(pattern, columns, diagonals, links)

    def has(self, blocks: Sequence[Array]) -> bool:
        return all(map(np.array_equal, self.blocks, blocks))

    @cached_property
    def covariances(self) -> list[Array]:
        """The inverse, laid out as the blocks are."""
        own, across = self.factor.covariances()
        return [(own[a.family] if link is None else across[link])[:, a.span, b.span] for a, b, link in self._sides]


@dataclass(frozen=True)
class Posteriors:
    """For each position along the `lead` axes: the precision, and each latent's shift and mean [member, size, 1]."""

    coupling: Coupling
    lead: tuple[int, ...]
    precisions: list[Precision]
    shifts: list[list[Array]]
    means: list[list[Array]]

    def laid_out(self, each: Sequence[Sequence[Array]], sides: Sequence[Sequence[Part]]) -> Iterator[Array]:
        """The inverse of `stacks`, from a list of arrays for each position along the lead."""
        for values, parts in zip(zip(*each, strict=True), sides, strict=True):
            shape = [size for part in parts for size in part.shape] + [-1] * (not parts[0].shared)
            yield np.ascontiguousarray(np.moveaxis(np.stack(values), 1, -1)).reshape((*self.lead, *shape))

    @property
    def latents(self) -> list[tuple[Part, ...]]:
        return [(part,) for part in self.coupling.parts]

    @property
    def pairs(self) -> list[tuple[Part, ...]]:
        return [self.coupling.sides(block) for block in self.coupling.blocks]


def stacks(array: Array, lead: tuple[int, ...], *parts: Part) -> Array:
    """An array of one latent or of two, as [lead, member or pair, the first's size, the second's size or 1]."""
    array = np.asarray(array)[..., None] if all(part.shared for part in parts) else array
    shape = [size for part in parts for size in part.shape]
    sizes = [*(math.prod(part.shape) for part in parts), 1][:2]
    whole = np.broadcast_to(array, (*lead, *shape, array.shape[-1])).reshape(math.prod(lead), *sizes, array.shape[-1])
    return np.moveaxis(whole, -1, 1)


def coupled_pattern(arrays: Sequence[Array], blocks: str, copied: int, *latents: str) -> tuple[Coupling]:
    """What the data decide. `latents` are words name:plate, inner ones first. Weights repeat the first `copied`.

    `arrays` has, for each latent, the weight of each entry; and then the members that the blocks join. `blocks` has a
    word a:b:kind for each. An `own` block lies within one member. An `in` block has an entry for each member of a, and
    an array for those of b. An `across` block has an array for those of a too.
    """
    return (Coupling(arrays, latents, copied, blocks),)


@np.errstate(all="ignore")
def coupled_means(arrays: Sequence[Any], each: int) -> tuple[Any, ...]:
    """From the pattern, each latent's shift h and each block of the precision Λ: the posteriors, ½ log det 2πΛ⁻¹ and
    each latent's mean. The log-determinant is for `each` member of the last latent's plate, or else of the whole."""
    coupling, *given = arrays
    count = len(coupling.parts)
    sides = [*((part,) for part in coupling.parts), *map(coupling.sides, coupling.blocks)]
    ranks = [sum(len(part.shape) for part in parts) + (not parts[0].shared) for parts in sides]
    lead = np.broadcast_shapes(*(np.shape(a)[: np.ndim(a) - rank] for a, rank in zip(given, ranks, strict=True)))
    every = list(zip(*(stacks(a, lead, *parts) for a, parts in zip(given, sides, strict=True)), strict=True))
    found, volumes = Posteriors(coupling, lead, coupling.factorised([values[count:] for values in every]), [], []), []
    for values, precision in zip(every, found.precisions, strict=True):
        solved = precision.factor.solve(coupling.joined(values[:count]))
        found.shifts.append(list(values[:count]))
        found.means.append([solved[part.family][:, part.span] for part in coupling.parts])
        volumes.append(_log_volume(coupling.pattern, precision.factor.log_volumes, bool(each)))
    return found, np.reshape(volumes, (*lead, *[-1] * each)), *found.laid_out(found.means, found.latents)


@np.errstate(all="ignore")
def coupled_covariances(arrays: Sequence[Posteriors]) -> tuple[Array, ...]:
    """The blocks of Λ⁻¹ that stand where those of Λ do."""
    (found,) = arrays
    return tuple(found.laid_out([precision.covariances for precision in found.precisions], found.pairs))


def _log_volume(pattern: Pattern, volumes: list[Array], each: bool) -> Array:
    families, top = pattern.families, len(volumes) - 1
    if not each:
        return np.sum([v.sum() if f.copies is None else v @ f.copies for f, v in zip(families, volumes, strict=True)])
    total = volumes[top].copy()
    for family, within in {link.a: link.columns for link in pattern.links if link.b == top}.items():
        copies = pattern.copies_within(family, top)
        total += np.bincount(within, volumes[family] * (1 if copies is None else copies), len(total))
    return total
