"""Samples of a long table, on which starts are made and compared."""

from dataclasses import replace

import numpy as np

from ..schema import Array
from .dataset import Dataset
from .tiles import can_be_cut

_WHOLE_ROWS = 1 << 17  # a table this short is used whole for seeding
_SAMPLED = 1 << 15
_WINDOW = 128  # adjacent rows, where they form sequences
_FEWEST_OF_A_LEVEL = 30


def sample_of(data: Dataset) -> Dataset | None:
    """Some rows to seed on, the same each time. None if the table is short, rows share latents, or a level is too rare.

    The levels in lists are taken to be.
    """
    schema = data.schema
    if data.sizes[schema.rows] <= _WHOLE_ROWS or len(schema.plates) > 1 or schema.lists:
        return None
    rows = _chosen_rows(data)
    sample = _with_rows(data, rows, np.diff(rows, prepend=-2) > 1)
    return sample if _has_every_level(sample, "input") else None


def _chosen_rows(data: Dataset) -> Array:
    count, window = data.sizes[data.schema.rows], 2 * _WINDOW if data.schema.sequential else 1
    starts = np.random.default_rng(0).integers(0, count - window + 1, _SAMPLED // window)
    chosen = [(starts[:, None] + np.arange(window)).ravel()]
    # Labels may be few, and they alone say which component is which.
    for latent in data.schema.having("latent"):
        if latent.name in data.seen:
            labelled = np.flatnonzero(data.seen[latent.name].reshape(-1, count).any(axis=0))
            chosen.append(labelled[:: 1 + len(labelled) // _SAMPLED])
    return np.unique(np.concatenate(chosen))


def can_be_sampled(data: Dataset) -> bool:
    """Whether `Blocks` can stand for these data."""
    return can_be_cut(data.schema) and not data.schema.lists and not data.schema.repeats_rows


class Blocks:
    """The parts of a table that a sample takes whole: its units, but that a long sequence is cut into windows."""

    def __init__(self, data: Dataset) -> None:
        self.data, rows = data, data.sizes[data.schema.rows]
        edges = data.unit_starts
        if edges is not None and len(data.schema.plates) == 1:
            counts = -(-np.diff(edges) // _WINDOW)
            edges = np.append(np.repeat(edges[:-1], counts) + _WINDOW * _places_within(counts), rows)
        self.edges = None if edges is None else np.unique(edges)  # each block's first row, and then the row count
        self.count = rows if self.edges is None else len(self.edges) - 1
        weights = data.weights[data.schema.rows]
        self._weights = weights if self.edges is None else weights[self.edges[:-1]]

    def holding(self, rows: Array) -> Array:
        """The blocks in which some rows lie."""
        return np.unique(rows if self.edges is None else np.searchsorted(self.edges, rows, side="right") - 1)

    def sample(self, count: int, rare: Array, rng: np.random.Generator, tilt: float | None = None) -> Dataset | None:
        """So many draws of blocks, and the `rare` blocks too. None if they hold too little of some level or label.

        The weights make every sum an unbiased estimate of the table's, times the share of the blocks that is drawn.
        With `tilt`, the rare blocks have that part of the others' weight instead.
        """
        usual, share = self._weights, count / self.count
        if len(rare):
            usual = usual.copy()
            usual[rare] = 0
        blocks, weights = _drawn(usual, count, rng)
        if len(rare):
            places, own = _drawn(self._weights[rare], max(count // 4, 1), rng)
            own *= tilt * weights.sum() / own.sum() if tilt else 1.0
            blocks, weights = np.append(blocks, rare[places]), np.append(weights, own)
        order = np.argsort(blocks)
        sample = self._taken(blocks[order], share * weights[order])
        return sample if _has_every_level(sample, "input", "latent") else None

    def _taken(self, blocks: Array, weights: Array) -> Dataset:
        rows, begins = blocks, np.ones(len(blocks), dtype=bool)
        if self.edges is not None:
            lengths = self.edges[blocks + 1] - self.edges[blocks]
            places, weights = _places_within(lengths), np.repeat(weights, lengths)
            rows, begins = np.repeat(self.edges[blocks], lengths) + places, places == 0
        part, schema = _with_rows(self.data, rows, begins), self.data.schema
        by_plate = {plate: np.zeros(part.sizes[plate]) for plate in schema.plates}
        for plate, own in by_plate.items():
            own[part.lying_in(schema.rows, plate)] = weights
        return replace(part, weights=by_plate)


def _drawn(weights: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """One draw from each of `count` equal stretches of the weight: the places drawn, and the weight each stands for."""
    marks = np.arange(count) + rng.random(count)
    if weights.strides == (0,):  # they are all one number
        stretch, drawn = weights[0] * len(weights) / count, (marks * (len(weights) / count)).astype(np.intp)
    else:
        totals = np.cumsum(weights)
        stretch = totals[-1] / count
        drawn = np.searchsorted(totals[:-1], marks * stretch, side="right")
    places, times = np.unique(np.minimum(drawn, len(weights) - 1), return_counts=True)
    return places, times * stretch


def _places_within(lengths: Array) -> Array:
    """0 to n − 1 for each of these lengths in turn."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def _with_rows(data: Dataset, rows: Array, begins: Array) -> Dataset:
    """Ascending rows that split no group. A unit starts where `begins`, as does any sequence that started there."""
    first = None if data.first is None else np.maximum(data.first[rows], begins)
    edges = first if len(data.schema.plates) == 1 else begins
    starts = None if edges is None else np.append(np.flatnonzero(edges), len(rows))
    return replace(data.part(data.holding(rows, data.schema.nesting)), first=first, unit_starts=starts)


def _has_every_level(sample: Dataset, *roles: str) -> bool:
    """Whether it has enough of each level of the factors with these roles. For a latent, those are its labels."""
    schema = sample.schema
    for factor in (v for v in schema.having(*roles) if v.of and v.name in sample.arrays and v.dims):
        if factor.dims[0] in schema.plates and factor.name not in schema.factors:
            levels = sample.arrays[factor.name]
            known = levels[sample.seen[factor.name] > 0] if factor.name in sample.seen else levels.ravel()
            if np.bincount(known.astype(np.intp), minlength=sample.sizes[str(factor.of)]).min() < _FEWEST_OF_A_LEVEL:
                return False
    return True
