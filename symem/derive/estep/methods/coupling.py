"""Normal latents on several plates, as the blocks of one precision and the covariances that stand in the same places.

A block is stored on the smallest plate that can hold it. Two latents of one member, or of a member and a group that it
lies in, meet on that member's plate. Any other two meet on the plate of the term that reads both, usually the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations_with_replacement

from sympy import Add, Expr, Mul, S

from ....algebra.calculus import gradient
from ....algebra.nodes import Index, Ref, Same, Var, fresh, replace_entries, variables
from ....runtime.schema import TABLE
from ...joint.latents import Latent
from ...plates import Place, array
from ...stage import Definition, Solve, Step
from ..buckets import Bucket, Potential
from .quadratic import Entries, normal_expectation

Axes = tuple[Index, ...]


@dataclass(frozen=True)
class Read:
    """A latent as the terms of some place read it: through an unknown, which stands for the `member` of its plate."""

    latent: Latent
    unknown: Var
    member: Expr


@dataclass(frozen=True)
class Block:
    """Between the `members` of latents a and b, for each member of `plate`. Its axes are a's, and then b's twins.

    `kind` is as in `runtime.solvers.coupled.blocks.coupled_pattern`.
    """

    a: Latent
    b: Latent
    kind: str
    plate: Index
    members: tuple[Expr, Expr]


class Coupling:
    """The arrays of a bucket whose latents are jointly normal. None has an axis for the table."""

    def __init__(self, bucket: Bucket) -> None:
        self.bucket, self.latents, self.plates = bucket, bucket.latents, bucket.plates
        self.twins = {latent: tuple(fresh(axis.dim) for axis in latent.axes) for latent in self.latents}
        nested = (
            self._block(Read(a, a.unknown(), a.place[-1]), Read(b, b.unknown(), self.plates.position(a.place, b.place)))
            for a, b in combinations_with_replacement(self.latents, 2)
            if self.plates.lies_in(a.place, b.place)
        )
        met = (self._block(*pair, p.place) for p in bucket.potentials for pair in self._pairs(p.expr, p.place))
        self.blocks = list(dict.fromkeys(block for block, _ in (*nested, *met)))
        self.shifts, self.means = ({u: self.vector(name, u) for u in self.latents} for name in ("shift", "mean"))
        self.precisions = {block: self.matrix("precision", block) for block in self.blocks}
        self.covariances = {block: self.matrix("covariance", block) for block in self.blocks}
        self.volume = self.array("log_volume_" + self.latents[0].var.name, bucket.place[-1])
        self.solution = Var(f"solution_{self.latents[0].var.name}", "posterior", (), "object").at()

    def array(self, name: str, plate: Index, *axes: Index, domain: str = "real") -> Ref:
        return array(name, *self.bucket.given, *axes, *_stored(plate), domain=domain)

    def vector(self, meaning: str, latent: Latent) -> Ref:
        return self.array(f"{meaning}_{latent.var.name}", latent.place[-1], *latent.axes)

    def matrix(self, meaning: str, block: Block) -> Ref:
        symmetric = "covariance" in meaning and block.kind == "own" and block.a is block.b and len(block.a.axes) == 1
        axes, domain = self.axes(block), "symmetric" if symmetric else "real"
        return self.array(f"{meaning}_{'_'.join(self.names(block))}", block.plate, *axes, domain=domain)

    def axes(self, block: Block) -> Axes:
        return (*block.a.axes, *self.twins[block.b])

    def names(self, block: Block) -> list[str]:
        """Those of its latents, and a number where they have several blocks."""
        alike = [other for other in self.blocks if (other.a, other.b) == (block.a, block.b)]
        return [block.a.var.name, block.b.var.name, *[str(alike.index(block) + 1)] * (alike[0] != block)]

    def reads(self, expr: Expr, place: Place) -> list[Read]:
        """The latents that an expression at a place holds, in order."""
        return [
            Read(latent, latent.unknown(via=via), self.plates.position(place, latent.place) if via is None else via)
            for latent in self.latents
            for via in (None, *latent.other_routes)
            if latent.unknown(via=via) in variables(expr)
        ]

    def shift(self, latent: Latent, value: Callable[[Potential], Expr]) -> Expr:
        """The gradient at 0 of the sum of some value of the potentials, by an entry of a latent."""
        return self._summed(
            (potential.place, latent.place, read.member, self.at_zero(gradient(expr, read.unknown.at(*latent.axes))))
            for potential in self.bucket.potentials
            for expr in [value(potential)]
            for read in self.reads(expr, potential.place)
            if read.latent is latent
        )

    def precision(self, value: Callable[[Potential], Expr], blocks: Sequence[Block] = ()) -> dict[Block, Expr]:
        """Minus the Hessian of the sum of some value of the potentials: these blocks of it, or else all."""
        parts: dict[Block, list[tuple[Place, Place, Expr, Expr]]] = {block: [] for block in blocks or self.blocks}
        for potential in self.bucket.potentials:
            expr, place = value(potential), potential.place
            slope = cache(partial(gradient, expr))
            for a, b in self._pairs(expr, place):
                block, member = self._block(a, b, place)
                if block not in parts:
                    continue
                bend = -gradient(slope(a.unknown.at(*a.latent.axes)), b.unknown.at(*self.twins[b.latent]))
                if block.kind == "across" and not self.plates.is_repeated(a.latent.place):
                    bend *= self.plates.weight(place)
                parts[block].append((place, (block.plate,), member, bend))
        return {block: self._summed(found) for block, found in parts.items()}

    def solves(self, given: Sequence[Definition], steps: Sequence[Step]) -> list[Solve]:
        """The routines that find the moments and `volume`, from the `given` shifts and blocks, as `steps` do."""
        layout = [self._ones(latent) for latent in self.latents]
        for n, block in enumerate(self.blocks):
            for side, member in list(enumerate(block.members))[{"across": 0, "in": 1, "own": 2}[block.kind] :]:
                layout.append(Definition(array(f"members{n}_{'ab'[side]}_{self.volume.var.name}", block.plate), member))
        at = self.latents.index
        words = " ".join(f"{at(block.a)}:{at(block.b)}:{block.kind}" for block in self.blocks)
        copied = sum(self.plates.is_repeated(latent.place) for latent in self.latents)
        options: tuple[int | str, ...] = (words, copied, *(f"{u.var.name}:{u.place[-1].dim}" for u in self.latents))
        pattern = Var(f"pattern_{self.latents[0].var.name}", "posterior", (), "object").at()
        results = (self.solution, self.volume, *self.means.values())
        arguments, each = (
            (pattern, *self.shifts.values(), *self.precisions.values()),
            len(_stored(self.bucket.place[-1])),
        )
        return [
            Solve("coupled_pattern", (pattern,), tuple(one.target for one in layout), options, prepared=tuple(layout)),
            Solve("coupled_means", results, arguments, (each,), tuple(steps), tuple(given)),
            Solve("coupled_covariances", tuple(self.covariances.values()), (self.solution,)),
        ]

    def at_zero(self, expr: Expr) -> Expr:
        return replace_entries(expr, {var: lambda *_: S.Zero for latent in self.latents for var in latent.unknowns})

    def at_mean(self, expr: Expr, place: Place) -> Expr:
        return replace_entries(expr, self._means(self.reads(expr, place)))

    def expectation(self, expr: Expr, place: Place) -> Expr | None:
        """Under the posterior, where that has a closed form in the covariances of the blocks."""
        reads = {read.unknown: read for read in self.reads(expr, place)}
        blocks = {(a.unknown, b.unknown): self._block(a, b, place) for a, b in self._pairs(expr, place)}
        if any(block not in self.covariances for block, _ in blocks.values()):
            return None

        def covariance(a: Var, b: Var, axes: Axes) -> Expr:
            block, member = blocks[a, b]
            return self.covariances[block].xreplace(
                {**dict(zip(self.axes(block), axes, strict=True)), block.plate: member}
            )

        return normal_expectation(expr, self._means(reads.values()), covariance)

    def marginals(self) -> dict[Var, tuple[Expr, Expr]]:
        """Each latent's mean and variance."""
        return {
            u.var: (self.means[u], self.covariances[block].xreplace(dict(zip(self.twins[u], u.axes, strict=True))))
            for u, block in self.own_blocks().items()
        }

    def own_blocks(self) -> dict[Latent, Block]:
        return {block.a: block for block in self.blocks if block.kind == "own" and block.a is block.b}

    def seeds(self) -> dict[Ref, Expr]:
        """A start's guess at the moments, with the latents independent."""
        seeds: dict[Ref, Expr] = dict.fromkeys([*self.means.values(), *self.covariances.values()], S.Zero)
        for latent, block in self.own_blocks().items():
            if latent.var.role == "latent":
                spread = Var(latent.var.name, "spread", ()).at() * Mul(*map(Same, latent.axes, self.twins[latent]))
                seed = self.plates.seen_from(latent.seed(), latent.place, latent.place)
                seeds |= {self.means[latent]: seed, self.covariances[block]: spread}
        return seeds

    def _pairs(self, expr: Expr, place: Place) -> Iterator[tuple[Read, Read]]:
        return combinations_with_replacement(self.reads(expr, place), 2)

    def _block(self, a: Read, b: Read, place: Place = ()) -> tuple[Block, Expr]:
        """The block in which two reads meet, and their position on its plate."""
        inner, outer = a.latent.place, b.latent.place
        if self.plates.lies_in(inner, outer):
            within = self.plates.position(inner, outer)
            if within.xreplace({inner[-1]: a.member}) == b.member:
                kind = "own" if inner == outer else "in"
                return Block(a.latent, b.latent, kind, inner[-1], (inner[-1], within)), a.member
        return Block(a.latent, b.latent, "across", place[-1], (a.member, b.member)), place[-1]

    def _summed(self, parts: Iterable[tuple[Place, Place, Expr, Expr]]) -> Expr:
        """The sum of each value over the members of its place that have a given position in its owner."""
        found: dict[tuple[Place, Place, Expr], list[Expr]] = {}
        for place, owner, position, value in parts:
            found.setdefault((place, owner, position), []).append(value)
        return Add(*(self.plates.summed_up(Add(*values), *key) for key, values in found.items()))

    def _means(self, reads: Iterable[Read]) -> Entries:
        def entry(read: Read, *at: Expr) -> Expr:
            latent = read.latent
            return self.means[latent].xreplace(
                {**dict(zip(latent.axes, at, strict=True)), latent.place[-1]: read.member}
            )

        return {read.unknown: lambda *at, read=read: entry(read, *at) for read in reads}

    def _ones(self, latent: Latent) -> Definition:
        ones = array(f"copies_{latent.var.name}", *latent.axes, *_stored(latent.place[-1]))
        return Definition(ones, self.plates.weight(latent.place))


def _stored(plate: Index) -> Axes:
    return () if plate.dim == TABLE else (plate,)
