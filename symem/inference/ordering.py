"""Choosing among the labellings that fit equally well, so that a result does not depend on its seed.

A latent that shares its levels with an observed variable takes the labelling that agrees most with it. Any other has
its largest share first, unless a parameter is to ascend. A factor's loadings have a positive sum.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import cached_property, partial

import numpy as np

from ..cache import AnyModel, checked
from ..runtime.data.cells import nearest_name_hint, some_names
from ..runtime.data.dataset import Dataset
from ..runtime.engine import Engine, over_parts
from ..runtime.errors import OptionError
from ..runtime.schema import TABLE, Array, Arrays, Schema, Variable
from .labelling import Components, Move, along_dim, labelling_of, permutations

_SAME_SHARE = 1e-5
_MOST_BLOCKS = 6

Arrangement = Callable[[Array], Array]  # some levels -> the same, in the order in which they should fill their places


def component_dim(schema: Schema, name: str) -> str:
    """The axis of a parameter along which it is to ascend: the first that a latent takes values in or runs along."""
    params = {param.name: param for param in schema.having("param")}
    if not isinstance(name, str) or name not in params:
        hint = nearest_name_hint(str(name), params) or f" It has {some_names(list(params))}."
        raise OptionError(f"--order-by {name}: the model has no such parameter.{hint}")
    latents, dims = schema.having("latent"), params[name].dims
    if not dims:
        raise OptionError(
            f"--order-by {name}: that is a single number, and one with an entry for each component is needed"
        )
    preferred = [dim for dim in dims if any(latent.of == dim for latent in latents)]
    preferred += [dim for dim in dims if any(dim in latent.dims[1:] for latent in latents)]
    return (*preferred, dims[0])[0]


def relabelled(
    model: AnyModel,
    engine: Engine,
    thetas: list[Arrays],
    counts: Arrays | None = None,
    order_by: str | None = None,
    started: Collection[str] = (),
) -> tuple[list[Arrays], list[tuple[str, str]]]:
    """Each theta in the chosen labelling, and any warnings. The first is the estimate, and the others follow it.

    Only `order_by` can relabel the parameters that were `started` by the user. `counts` has the expected count of
    each level of those latents for which the search has found it.
    """
    labeller, warnings = _Labeller(model, engine, thetas, counts or {}), []
    labelling = labelling_of(model)
    groups = list(labelling.components)
    with np.errstate(all="ignore"):
        for latent, loadings in labelling.loadings.items():
            if loadings not in started:
                labeller.orient(latent, loadings, started)
        if order_by is not None:
            dim = component_dim(model.schema, order_by)
            axis = (order_by, engine.layout.dims[order_by].index(dim))
            asked = next((one for one in groups if axis in one.axes), Components((), along_dim(engine.layout, dim)))
            groups = [one for one in groups if one is not asked]
        for components in groups:
            labeller.arrange(components, started)
        if order_by is not None and (cause := labeller.ascend(asked, order_by, axis[1])):
            message = f"the levels of {dim} are not ordered by {order_by}, because they are not interchangeable"
            warnings.append(("not_ordered", f"{message}: {cause}"))
    return labeller.thetas, warnings


class _Labeller:
    """Applies to `thetas` each move that keeps the fixed entries, the domains and the objective."""

    def __init__(self, model: AnyModel, engine: Engine, thetas: list[Arrays], counts: Arrays) -> None:
        self.model, self.engine, self.layout, self.thetas = model, engine, engine.layout, thetas
        self._counts = counts

    @property
    def estimate(self) -> Arrays:
        return self.thetas[0]

    def orient(self, latent: str, name: str, kept: Collection[str]) -> None:
        dims = self.layout.dims[name]
        dim = next((dim for dim in self.model.schema.variables[latent].dims[1:] if dim in dims), None)
        sums = self.estimate[name][0].sum(axis=tuple(n for n, each in enumerate(dims) if each != dim))
        negative = np.flatnonzero(sums < 0).tolist()
        if negative:
            from .symmetry import reflections

            model = checked(self.model)
            reflected = reflections(model, self.layout, model.variables[latent], dim)
            for entry in negative:
                self._apply([partial(reflected, entry)], kept)

    def arrange(self, components: Components, kept: Collection[str]) -> None:
        latent = self._first_of(components)
        size, schema = self.engine.data.sizes[str(latent.of)], self.model.schema
        if any(schema.list_of(schema.variables[one]) for one in components.latents):
            return  # the lists say which state is which
        if any(name in kept for name, _ in components.axes) or (str(latent.of)[0] == "#" and size != 2):
            return  # the values of a count are not labels
        arrangement, levels = self._preference(components), np.arange(size)
        if self._permute(components, arrangement(levels), kept) or size == 2:
            return
        for block in self._interchangeable(components, size):
            levels[block] = arrangement(block)
        self._permute(components, levels, kept)

    def ascend(self, components: Components, name: str, axis: int) -> str | None:
        """Relabel so that a parameter ascends, or say why that cannot be."""
        axes = {n for param, n in components.axes if param == name} or {axis}
        order = _ascending(self.estimate[name][0], axes)
        if self._permute(components, order, ()):
            return None
        moves = permutations(self.model, self.layout, components, order)
        if not self._keeps_fixes(next(moves)(self.estimate)):
            return "a fixed entry would change"
        return "the fit would change, as it does where labels, a prior or the model itself tell them apart"

    def _preference(self, components: Components) -> Arrangement:
        latent, data = self._first_of(components), self.engine.data
        matches = _shared_levels(data, latent.name)
        shares = None if matches else self._plain_shares(components.shares)
        if shares is None and not matches:
            shares = self._counts.get(latent.name)
        if shares is None:
            parts = over_parts(self.engine, partial(_tallies, latent.name, matches, self.estimate))
            shares, agreement = (np.sum(each, axis=0) for each in zip(*parts, strict=True))
        shares = shares / shares.sum()
        if matches:
            return partial(_most_agreeing, agreement / agreement.sum(), shares)
        # Equal shares are told apart by the parameters, in the order of their names.
        by_size = np.argsort(-shares)
        ranks = np.cumsum(np.diff(shares[by_size], prepend=np.inf) < -_SAME_SHARE)[np.argsort(by_size)]
        keys = [ranks]
        for name, axis in sorted(components.axes):
            first = np.moveaxis(self.estimate[name][0], axis, 0).reshape(len(shares), -1)[:, 0]
            keys += [] if np.allclose(first, first[0], rtol=10 * _SAME_SHARE, atol=0) else [first]
        return lambda levels: levels[np.lexsort([key[levels] for key in reversed(keys)])]

    def _plain_shares(self, name: str | None) -> Array | None:
        """The weights of a plain mixture, which are its shares without a pass over the data."""
        return None if name is None or self.layout.fixed[name].any() else self.estimate[name][0]

    def _interchangeable(self, components: Components, size: int) -> list[Array]:
        """The levels that no label names, in blocks within which any two can be swapped."""
        data = self.engine.data
        labelled = [latent for latent in components.latents if latent in data.seen]
        named = {int(level) for name in labelled for level in np.unique(data.arrays[name][data.seen[name] > 0])}
        few, _ = self.engine.for_seeding()  # a sample, where the table is long
        height = few.evaluate(self.estimate)[0][0]

        def can_swap(a: int, b: int) -> bool:
            order = np.arange(size)
            order[[a, b]] = b, a
            trials = (move(self.estimate) for move in permutations(self.model, self.layout, components, order))
            return any(self._is_valid(trial) and _is_same(few, trial, height) for trial in trials)

        blocks: list[list[int]] = []
        for level in sorted(set(range(size)) - named):
            if len(blocks) > _MOST_BLOCKS:  # the levels mean something already, as the points of a grid do
                break
            block = next((block for block in blocks if can_swap(block[0], level)), [])
            if not block:
                blocks.append(block)
            block.append(level)
        return [np.array(block) for block in blocks]

    def _permute(self, components: Components, order: Array, kept: Collection[str]) -> bool:
        in_order = bool((np.diff(order) > 0).all())
        moves = permutations(self.model, self.layout, components, order)
        dim = self._first_of(components).of if components.latents else self._dim_of(components)
        is_sure = components.is_symmetric and self.engine.data.seen.keys().isdisjoint(components.latents)
        is_sure &= not (self.engine.outline.carried or any(mask.any() for mask in self.layout.fixed.values()))
        return in_order or self._apply((partial(self._with_q, move, str(dim), order) for move in moves), kept, is_sure)

    def _first_of(self, components: Components) -> Variable:
        return self.model.schema.variables[components.latents[0]]

    def _dim_of(self, components: Components) -> str:
        name, axis = next(iter(components.axes))
        return self.layout.dims[name][axis]

    def _with_q(self, move: Move, dim: str, order: Array, theta: Arrays) -> Arrays:
        """A move of the parameters, with any q that theta holds in the same new order."""
        moved = theta | move(theta)
        for array in (array for array in self.engine.outline.carried if array.key in theta):
            for axis in (n for n, own in enumerate(array.dims, 1) if own == dim):
                moved[array.key] = moved[array.key].take(order, axis)
        return moved

    def _apply(self, moves: Iterable[Move], kept: Collection[str], is_sure: bool = False) -> bool:
        """Make the first of the moves that is a symmetry, and say whether there was one. A sure one takes no pass."""
        for move in moves:
            trial = move(self.estimate)
            if any((trial[name] != self.estimate[name]).any() for name in kept):
                continue
            if self._is_valid(trial) and (is_sure or _is_same(self.engine, trial, self._height)):
                self.thetas, self._counts = [trial, *map(move, self.thetas[1:])], {}
                return True
        return False

    @cached_property
    def _height(self) -> float:
        return float(self.engine.evaluate(self.estimate)[0][0])

    def _keeps_fixes(self, trial: Arrays) -> bool:
        estimate = self.estimate
        return all((trial[name][0] == estimate[name][0])[held].all() for name, held in self.layout.fixed.items())

    def _is_valid(self, trial: Arrays) -> bool:
        if not self._keeps_fixes(trial):
            return False
        estimate = self.estimate
        try:
            self.layout.check_init(
                {name: trial[name][0] for name in self.layout.shapes if (trial[name] != estimate[name]).any()}
            )
        except OptionError:
            return False
        return True


def _is_same(engine: Engine, theta: Arrays, height: float) -> bool:
    return bool(np.isclose(engine.evaluate(theta)[0][0], height, rtol=1e-10, atol=1e-7))


def _ascending(value: Array, axes: Collection[int]) -> Array:
    """By the first entry along the other axes, and then by the next. A transition matrix goes by its diagonal."""
    each = range(value.shape[min(axes)])
    keys = np.stack([value[tuple(k if n in axes else slice(None) for n in range(value.ndim))].ravel() for k in each])
    return np.asarray(np.lexsort(keys.T[::-1]))


def _shared_levels(data: Dataset, latent: str) -> Arrays:
    """For each observed variable that shares levels with a latent, the latent's level for each of its own, or -1."""
    dim, found = str(data.schema.variables[latent].of), {}
    places = {level: place for place, level in enumerate(data.levels.get(dim, []))}
    for variable in data.schema.having("observed"):
        if variable.of == dim and dim[0] != "#":
            found[variable.name] = np.arange(data.sizes[dim])
        elif places.keys() & set(levels := data.levels.get(variable.of or "", [])):
            found[variable.name] = np.array([places.get(level, -1) for level in levels])
    return found


def _tallies(latent: str, matches: Arrays, theta: Arrays, engine: Engine) -> tuple[Array, Array]:
    """The expected count of each level of a latent; and [its level, observed level], that of the pairs."""
    data, schema = engine.data, engine.data.schema
    chances, dims = engine.marginals(theta)[latent]["probability"][0], schema.variables[latent].dims
    dims = (TABLE, *dims) if schema.plate_of(schema.variables[latent]) == TABLE else dims
    size = len(chances)
    agreement = np.zeros((size, size + 1))  # the last column is for the levels that the latent lacks
    for name, places in matches.items():
        own = schema.variables[name].dims
        inner = next(p for p in schema.plates[::-1] if None not in (schema.route(p, dims[0]), schema.route(p, own[0])))
        cells = _spread(data, places[data.arrays[name]] % (size + 1), own[0], inner)
        weights = data.weights[inner] * (_spread(data, data.seen[name], own[0], inner) if name in data.seen else 1)
        lined_up = chances if dims[1:] == own[1:] else chances.reshape(size, -1, chances.shape[-1]).mean(axis=1)
        for level, chance in enumerate(_spread(data, lined_up, dims[0], inner)):
            counts = np.broadcast_to(chance * weights, cells.shape)
            agreement[level] += np.bincount(cells.ravel(), counts.ravel(), size + 1)
    return (chances @ data.weights[dims[0]]).reshape(size, -1).sum(axis=1), agreement[:, :size]


def _spread(data: Dataset, values: Array, plate: str, inner: str) -> Array:
    """Values along a plate, repeated for the members of an inner one."""
    return values if plate == inner else values[..., data.lying_in(inner, plate)]


def _most_agreeing(agreement: Array, shares: Array, levels: Array) -> Array:
    """The order of `levels` that maximises the trace of `agreement`. Ties put the larger share first."""
    from scipy.optimize import linear_sum_assignment

    gains = agreement[np.ix_(levels, levels)] - 1e-9 * np.outer(shares[levels], np.arange(len(levels)))
    return np.asarray(levels[linear_sum_assignment(gains.T, maximize=True)[1]])
