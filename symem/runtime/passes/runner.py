"""Running a pass: a map over tiles, and a sum of what they give, in an order that threads do not change."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from ..arrays.sharing import Mapper, lending, mapped_over
from ..data.condensing import condensed
from ..data.dataset import Dataset
from ..data.list_tiles import usual_lengths
from ..data.lists import as_padded, joined_lists
from ..data.tiles import Tile, cut_tiles
from ..errors import ModelError
from ..program import FUSED, Collected, Function, Pass, Program
from ..schema import Array, Arrays
from ..solvers.factored import Factored
from ..solvers.quadrature import Rule
from .extents import all_sizes, can_accelerate, dense_entries, known_arrays, width_of

_CACHED_NUMBERS = 1 << 18  # in the largest array of a numpy tile
_FEWEST_ROWS, _MOST_ROWS = 128, 1 << 15
_NARROW_NUMBERS = 1 << 17
_BATCH_NUMBERS = 1 << 18
_SHARED_NUMBERS = 1 << 19  # in a tile that repays handing it to another thread
_CHUNKS = 16
_SUMMARY_NUMBERS = 1 << 22
_LONG_SWEEP = 1 << 15  # numbers
_KEPT_POSTERIOR_BYTES = 1 << 25

# Once it has freed a block this large, glibc keeps smaller ones. Otherwise each pass gets its arrays as new pages.
np.empty(24 << 20, np.uint8)

ByMember = dict[str, tuple[str, Array]]  # arrays whose last axis is a plate, with that plate. Each tile takes its part
Results = tuple[Arrays, tuple[Array, ...]]


@dataclass
class Given:
    """Where the M-step's posterior comes from: the pass of this name, on these arrays."""

    name: str
    arrays: Arrays
    by_member: ByMember = field(default_factory=dict)
    kept: dict[int, Arrays] = field(default_factory=dict)

    def keep(self, tile: int, tiles: int, parts: Iterable[tuple[Collected, Array]], count: int) -> Arrays:
        """One tile's posterior, which is kept unless all of them would take too much memory."""
        posterior = {item.name: with_starts_axis(part, item.rank, count) for item, part in parts}
        if tiles == 1 or tiles * sum(array.nbytes for array in posterior.values()) < _KEPT_POSTERIOR_BYTES:
            self.kept[tile] = posterior
        return posterior


class Runner:
    """One program on one dataset. Every array that varies with the parameters has a leading axis of `count` values."""

    def __init__(self, program: Program, data: Dataset, rule: Rule, mapper: Mapper = map, fused: bool = False) -> None:
        """With `fused`, the passes of an iteration store few intermediate arrays, so take longer tiles."""
        self.program, self.data, self.rule, self.mapper, self._fused = program, data, rule, mapper, fused
        self.sizes = all_sizes(program.outline, data, rule)
        self.known = known_arrays(program.outline, data, self.sizes)
        usual_sizes = self.sizes | usual_lengths(data)
        self.width = width = width_of(program.outline, usual_sizes)
        entries = sum(int(np.prod([self.sizes[dim] for dim in param.dims])) for param in data.schema.having("param"))
        usual = max(width_of(program.outline, usual_sizes, stored=True), width // 4)
        # Every tile pays for a sum over each parameter entry, so a model with many takes longer ones.
        most = max(_MOST_ROWS, 8 * entries)
        fewest = max(1, min(_FEWEST_ROWS, (1 << 21) // usual))
        # A routine that is written in numpy takes many calls for each tile.
        cached = _CACHED_NUMBERS * (2 if program.outline.called_widths and not fused else 1)
        short = max(fewest, min(cached // usual, most), 4 * entries // usual)
        short = 1 << short.bit_length() - 1  # so that a sum over a tile can be cut into equal pieces
        called = max((math.prod(usual_sizes[dim] for dim in dims) for dims in program.outline.called_widths), default=1)
        # A narrow kernel takes little longer than calling it does, so its tiles grow while there are enough to share.
        rows = data.sizes[data.schema.rows]
        longest = max(_MOST_ROWS, min(_NARROW_NUMBERS // width, rows // 4 + 1))
        long = max(short, min(longest, (1 << 22) // width, _CACHED_NUMBERS // called)) if fused else short
        if fused and rows * max(width, entries // 4) >= 2 * _SHARED_NUMBERS and rows * width >= 32 * entries:
            long = -(-rows // (2 * math.ceil(rows / long / 2)))  # equal tiles, in pairs, so that no thread waits
        self.can_accelerate = can_accelerate(program.outline, data, self.sizes)
        if self.can_accelerate:  # the moves are chosen for the whole table
            short = long = rows
        self._rows = {False: short, True: long}
        self._tiles: dict[int, list[Tile]] = {}
        self._spares: tuple[str, list[Array]] = "", []  # the last pass, and the memory that it has freed
        self._passes: dict[str, Pass] = {}
        self._shared: Arrays = {}  # what all the tiles of the last pass read
        few = condensed(data) if program.outline.quadratic else None
        self._condensed = cut_tiles(few, self.sizes, short) if few else []
        entries += dense_entries(program.outline, data) ** 2 // 16  # a dense factor may be kept for each
        self.batch_limit = max(1, _BATCH_NUMBERS // (width * (few or data).sizes[data.schema.rows] + entries))
        is_one_kernel = fused and not program.outline.called_widths and not any(b.late for b in program.outline.blocks)
        self.batches_in_a_step = 8 if is_one_kernel else 1  # as the kernel stores no array for each row
        is_stateless = not (program.outline.carried or program.outline.coupled)
        self._sweeps_for_loglik = is_one_kernel and is_stateless  # a second kernel would seldom repay its compiling
        self._keeps_sweep = is_stateless and rows * width > max(_LONG_SWEEP, 16 * entries)
        self._handed_on: Given | None = None  # by the last pass
        self._last_sweep: tuple[Arrays, Results | None] = {}, None

    def run(
        self,
        name: str,
        arrays: Arrays,
        count: int,
        given: Given | None = None,
        sizes: dict[str, int] | None = None,
        by_member: ByMember | None = None,
    ) -> Results:
        """What the tiles give, by name, and the results that the pass computes from it."""
        if name == "sweep" or (name == "loglik" and (self._sweeps_for_loglik or self._has_swept(arrays))):
            return self._sweep(arrays, count)
        if self._pass(name).follows_sweep:
            arrays = arrays | self._sweep(arrays, count)[0]
        return self._computed(name, arrays, count, given, sizes, by_member)

    def given(self, name: str, arrays: Arrays) -> Given:
        """The posterior of this pass, with what a sweep that has just run on the same arrays has kept of it."""
        last, self._handed_on = self._handed_on, None
        return last if last and last.name == name and last.arrays is arrays else Given(name, arrays)

    def _sweep(self, arrays: Arrays, count: int) -> Results:
        """The last one over a long table is kept, as the score and the objective are often asked at the same point."""
        if last := self._has_swept(arrays):
            return last
        found = self._computed("sweep", arrays, count)
        if self._keeps_sweep:
            self._last_sweep = {key: array.copy() for key, array in arrays.items()}, found
        return found

    def _has_swept(self, arrays: Arrays) -> Results | None:
        at, found = self._last_sweep
        return found if found and all(np.array_equal(at.get(key, ()), arrays[key]) for key in arrays) else None

    def _computed(
        self,
        name: str,
        arrays: Arrays,
        count: int,
        given: Given | None = None,
        sizes: dict[str, int] | None = None,
        by_member: ByMember | None = None,
    ) -> Results:
        work, extra = self._pass(name), sizes or {}
        shared, collected = self._before(work, arrays, extra), {}
        self._shared = shared if self.program.outline.coupled else {}
        if work.collected:
            self._spares = self._spares if self._spares[0] == name else (name, [])
            tiles = self._tiles_for(name, work, given)
            posterior = self._posterior(given, count) if given else None
            along = self._along_plates(arrays) | (by_member or {})
            handed_on = Given("posterior", arrays)

            def on_tile(n: int) -> list[Array]:
                own = shared | _cut(along, tiles[n]) if along else shared
                parts = _on_tile(work, tiles[n], own | posterior(n, tiles) if posterior else own, extra)
                if kept := [pair for pair in zip(work.collected, parts, strict=True) if pair[0].how == "kept"]:
                    handed_on.keep(n, len(tiles), kept, count)
                return parts

            parts = self._map_reduce(on_tile, len(tiles), work.collected)
            self._handed_on = handed_on if handed_on.kept else None
            for item, part in zip(work.collected, parts, strict=True):
                if item.how != "kept":
                    whole = self._joined(item, part, tiles) if item.how == "join" else part
                    collected[item.name] = with_starts_axis(whole, item.rank, count)
        results = work.after(self.sizes | extra, shared | collected) if work.after else ()
        return collected, tuple(map(with_starts_axis, results, work.ranks, repeat(count)))

    def summed(
        self, name: str, arrays: Arrays, rows: int, summary: Callable[[Iterable[Arrays]], Array], size: int
    ) -> Array:
        """The sum of a `summary`, of so many numbers, of runs of tiles. It is for arrays that are too large to join."""
        work, tiles, shared = self._pass(name), self._tiles_of(rows), self.shared_by_tiles(name, arrays)

        def of_tile(n: int) -> Arrays:
            parts = zip(work.collected, _on_tile(work, tiles[n], shared, {}), strict=True)
            return {item.name: with_starts_axis(part, item.rank, 1) for item, part in parts}

        runs = np.array_split(
            np.arange(len(tiles)), min(2 * max(_SUMMARY_NUMBERS // (size + 1), 1), _CHUNKS, len(tiles))
        )
        return np.sum(mapped_over(self.mapper, lambda run: summary(map(of_tile, run)), runs), axis=0)

    def lone_tile(self) -> Tile | None:
        """That of a sweep, if it has only one."""
        tiles = self._tiles_for("sweep", self._pass("sweep"), None)
        return tiles[0] if len(tiles) == 1 else None

    def shared_by_tiles(self, name: str, arrays: Arrays) -> Arrays:
        """What a pass reads beside the data."""
        return self._before(self._pass(name), arrays, {})

    def kept(self, name: str) -> list[Any]:
        """What the pass that has just run prepared for its coupled routines: for each tile, or for them all."""
        work = self._pass(name)
        keys = work.fixed.outputs if work.fixed else ()
        own = (tile.arrays.get(key) for tile in self._tiles_for(name, work, None) for key in keys)
        return [*own, *self._shared.values()]

    def with_rule(self, rule: Rule) -> Runner:
        """The same, with another rule of quadrature."""
        other = Runner(self.program, self.data, rule, self.mapper, self._fused)
        other.known |= {f"size:{plate}": self.known[f"size:{plate}"] for plate in self.data.schema.plates}
        return other

    def _pass(self, name: str) -> Pass:
        if name not in self._passes:
            work = self.program.passes[name]
            for dim, position in work.reach:
                if position >= self.sizes[dim]:
                    raise ModelError(
                        f"the model uses position {position} of {dim}, which runs from 0 to {self.sizes[dim] - 1}"
                    )
            self._passes[name] = work
        return self._passes[name]

    def _along_plates(self, arrays: Arrays) -> ByMember:
        held = (one for one in self.program.outline.carried if one.key in arrays and one.dims)
        return {one.key: (one.dims[-1], arrays[one.key]) for one in held if one.dims[-1] in self.data.schema.plates}

    def _tiles_for(self, name: str, work: Pass, given: Given | None) -> list[Tile]:
        only_sums = all(item.how != "join" for item in work.collected) and not (given and given.by_member)
        if only_sums and self._condensed:
            return self._condensed
        return self._tiles_of(self._rows[given is not None or name in ("sweep", "loglik") or name.startswith(FUSED)])

    def _tiles_of(self, rows: int) -> list[Tile]:
        if rows not in self._tiles:
            self._tiles[rows] = cut_tiles(self.data, self.sizes, rows)
        return self._tiles[rows]

    def _before(self, work: Pass, arrays: Arrays, sizes: dict[str, int]) -> Arrays:
        shared = self.known | arrays
        if work.before:
            _apply(work.before, self.sizes | sizes, shared, shared)
        return shared

    def _posterior(self, given: Given, count: int) -> Callable[[int, list[Tile]], Arrays]:
        work = self._pass(given.name)
        shared = self._before(work, given.arrays, {}) if work.collected else {}

        def of_tile(n: int, tiles: list[Tile]) -> Arrays:
            if n in given.kept:
                return given.kept[n]
            cut = _cut(self._along_plates(given.arrays) | given.by_member, tiles[n])
            parts = zip(work.collected, _on_tile(work, tiles[n], shared | cut, {}), strict=True)
            return given.keep(n, len(tiles), parts, count)

        return of_tile

    def _map_reduce(self, on_tile: Callable[[int], list[Array]], n_tiles: int, items: Sequence[Collected]) -> list[Any]:
        def single(n: int) -> list[Any]:
            return [[part] if item.how == "join" else part for item, part in zip(items, on_tile(n), strict=True)]

        def merged(results: Iterable[list[Any]]) -> list[Any]:
            whole: list[Any] = []
            for result in results:
                pairs = zip(items, whole, result, strict=False)
                whole = [a + b if item.how in ("add", "join") else a for item, a, b in pairs] if whole else result
            return whole

        if n_tiles == 1 and self.program.outline.coupled:  # the mapper keeps LAPACK's threads from spinning
            return merged(self.mapper(lambda n: mapped_over(map, single, [n])[0], [0]))
        if n_tiles == 1:
            with lending(self.mapper, self._spares[1]):
                return mapped_over(map, single, [0])[0]
        # The longer runs come first, so that the threads end together.
        chunks = [run.tolist() for run in np.array_split(np.arange(n_tiles), min(n_tiles, _CHUNKS))]
        return merged(mapped_over(self.mapper, lambda chunk: merged(map(single, chunk)), chunks))

    def _joined(self, item: Collected, parts: list[Array], tiles: list[Tile]) -> Any:
        if item.lists:
            lengths, rows = self.data.arrays[item.lists].astype(np.intp), [tile.places[item.plate] for tile in tiles]
            return joined_lists(parts, rows, lengths, item.lists, self.sizes[item.lists])
        if len(parts) == 1:
            return parts[0]
        whole = np.zeros((*parts[0].shape[:-1], self.sizes[item.plate]))
        for tile, part in zip(tiles, parts, strict=True):
            whole[..., tile.places[item.plate]] = part
        return whole


def _cut(arrays: ByMember, tile: Tile) -> Arrays:
    return {key: as_padded(array[..., tile.places[plate]], tile.sizes) for key, (plate, array) in arrays.items()}


def _apply(function: Function, sizes: dict[str, int], arrays: Arrays, into: Arrays) -> None:
    into.update(zip(function.outputs, function(sizes, arrays), strict=True))


def _on_tile(work: Pass, tile: Tile, shared: Arrays, extra: dict[str, int]) -> list[Array]:
    sizes = tile.sizes | extra if extra else tile.sizes
    if work.fixed and not all(name in tile.arrays for name in work.fixed.outputs):
        _apply(work.fixed, sizes, shared | tile.arrays, tile.arrays)
    arrays = tile.arrays | shared
    if work.tile:
        _apply(work.tile, sizes, arrays, arrays)
    return [arrays[item.source] for item in work.collected]


def with_starts_axis(array: Array | Factored, rank: int, count: int) -> Any:
    """What does not vary with the parameters is given their leading axis too."""
    if isinstance(array, Factored):
        return array.for_starts(count)
    return (
        array
        if getattr(array, "ndim", 0) > rank and len(array) == count
        else np.broadcast_to(array, (count, *np.shape(array)[np.ndim(array) - rank :]))
    )
