"""The statements that take the sizes, the data and the parameters out of their dicts, and check them."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

import numpy as np

from ...algebra.nodes import Var
from ...runtime.data.dimensions import const_arrays
from ...runtime.domains.registry import DOMAINS, entry_bounds
from ...runtime.errors import OptionError
from ...runtime.schema import COUNTS, Fix, Variable, firsts_of
from .arrays import shape_text, tuple_text
from .layout import Assign, Statement, Suite
from .printer import ArrayPrinter
from .scope import Scope


def fixed_entries(scope: Scope, var: Var) -> str | None:
    """The name of an array with a parameter's fixed entries and NaN elsewhere, if it has both kinds."""
    members = {member.name for member in scope.stacks.get(var, (var,))}
    if var in scope.derivation.held or not any(fix.param in members for fix in scope.derivation.fixes):
        return None
    return scope.names.of(("fixed", var), f"fixed_{scope.array(var)}")


def holding(scope: Scope, var: Var, value: str) -> str:
    """A value for a parameter, with its fixed entries written in."""
    fixed = fixed_entries(scope, var)
    if fixed is None:
        return value
    function = {"simplex": "hold_shares", "generator": "hold_rates"}.get(var.domain, "hold")
    return f"{function}({value}, {fixed})"


def stacking(scope: Scope, stack: Var) -> Assign:
    """The coefficients of one linear form as one array."""
    return Assign(scope.array(stack), f"np.stack([{', '.join(map(scope.array, scope.stacks[stack]))}], axis=-1)")


class Reader:
    """`statements` define everything that an equation could read, each thing before it is used."""

    def __init__(self, scope: Scope, settings: Mapping[str, float]) -> None:
        self._scope, self._schema, self._settings = scope, scope.schema, settings
        self._consts = const_arrays(scope.schema, settings)
        self._given = scope.schema.having("observed", "input")

    def statements(self) -> Iterator[Statement]:
        scope, schema = self._scope, self._schema
        for name, value in self._consts.items():
            literal = repr(value.tolist())
            yield Assign(scope.names.user(name), f"np.array({literal})" if value.ndim else literal)
        yield from self._sizes()
        fixes = scope.derivation.fixes
        named = [(dim, at) for fix in fixes for dim, at in zip(self._dims(fix), fix.at, strict=False)]
        for dim, label in dict.fromkeys([*schema.quoted, *(pair for pair in named if isinstance(pair[1], str))]):
            yield Suite(f"{scope.level(dim, str(label))} = {self._level(dim, str(label))}")
        for dim in schema.lists:
            lengths = f'np.array([len(row) for row in data["{self._first_on(dim)}"]])'
            yield Assign(scope.array(scope.derivation.model.variables[dim]), lengths)
        for variable in schema.variables.values():
            if variable in self._given or variable.name in scope.derivation.gaps.labelled:
                yield from self._data(variable)
        if schema.sequential:
            yield from self._neighbours()
        yield from self._parameters()

    def _first_on(self, dim: str) -> str:
        return next(variable.name for variable in self._given if dim in variable.dims)

    def _dims(self, fix: Fix) -> tuple[str, ...]:
        return self._schema.variables[fix.param].dims

    def _known_size(self, dim: str) -> int | None:
        declared = self._schema.dims[dim]
        tables = (self._consts[c.name].shape[c.dims.index(dim)] for c in self._schema.having("const") if dim in c.dims)
        if declared.top in self._consts:
            return int(self._consts[declared.top].max()) + 1
        size = len(declared.levels) if declared.levels else self._settings.get(dim, declared.size or next(tables, None))
        return None if size is None else int(size)

    def _size(self, dim: str) -> str | None:
        """A dim's size, from the model, or else the data's columns, the parameters, or a factor's largest position."""
        if (known := self._known_size(dim)) is not None:
            return str(known)
        if dim == self._schema.rows:
            return f'len(data["{self._given[0].name}"])'
        if dim in self._schema.lists:
            return f'max(map(len, data["{self._first_on(dim)}"]))'
        if top := self._schema.dims[dim].top:
            return f"{self._size(top)} + 1" if top in self._schema.dims else f'int(np.max(data["{top}"])) + 1'
        held = {var.name for var in self._scope.derivation.held}
        for variable in self._given:
            if dim in variable.dims[1:]:
                return f'np.shape(data["{variable.name}"])[{variable.dims.index(dim, 1)}]'
        for param in self._schema.having("param"):
            if dim in param.dims and param.name not in held:
                return f'np.shape(params["{param.name}"])[{param.dims.index(dim)}]'
        largest = [
            f'max(map(max, data["{v.name}"]))' if self._schema.is_list(v) else f'np.nanmax(data["{v.name}"])'
            for v in self._given
            if v.of == dim
        ]
        if largest:
            return f"int({largest[0] if len(largest) == 1 else 'np.max([' + ', '.join(largest) + '])'}) + 1"
        return None

    def _sizes(self) -> Iterator[Statement]:
        scope, schema = self._scope, self._schema
        sizes = {dim: size for dim in schema.dims if (size := self._size(dim)) is not None}
        for rule in (rule for rule in schema.size_rules * 2 if rule.relation == "=="):
            if rule.dim in sizes and isinstance(rule.other, str):
                sizes.setdefault(rule.other, sizes[rule.dim])
            elif isinstance(rule.other, int) or rule.other in sizes:
                sizes.setdefault(rule.dim, sizes.get(str(rule.other), str(rule.other)))
        for dim in (dim for variable in schema.variables.values() for dim in (*variable.dims, variable.of) if dim):
            if dim not in sizes:
                raise OptionError(
                    f"nothing gives the size of {dim}. Declare it as `dim {dim} = 2`, or use --set {dim}=2."
                )
        named = {scope.size(dim): size for dim, size in sizes.items() if not scope.size(dim).isdigit()}
        yield Assign(", ".join(named), ", ".join(named.values()))
        for rule in schema.size_rules:
            size, other = sizes[rule.dim], sizes.get(str(rule.other), str(rule.other))
            wanted = f"the size of {rule.dim} must be {'above ' * (rule.relation == '>')}{rule.other}: {rule.reason}"
            if not (size.isdigit() and other.isdigit()):
                bound = scope.size(rule.other) if isinstance(rule.other, str) else rule.other
                test = f"if {scope.size(rule.dim)} {'!=' if rule.relation == '==' else '<='} {bound}:"
                yield from [Suite(test, [Suite(f"raise ValueError({wanted!r})")])] * (size != other)
            elif not (size == other if rule.relation == "==" else int(size) > int(other)):
                raise OptionError(wanted)
        yield from self._state_sizes()

    def _state_sizes(self) -> Iterator[Statement]:
        """The dims that the derivation adds."""
        scope, printer = self._scope, ArrayPrinter(self._scope)
        for name in scope.derivation.counts:
            yield Assign(scope.size(COUNTS + name), "terms")
        for var in scope.derivation_arrays("digits"):
            count, shape = scope.size(str(var.of)), scope.shape(var)[1:]
            entries = " * ".join(shape)
            digits = f"np.indices([{count}] * ({entries})).reshape({entries}, -1).T.reshape(-1, {', '.join(shape)})"
            yield Assign(scope.size(var.dims[0]), f"{count} ** ({entries})")
            yield Assign(scope.array(var), digits, f"each entry of {var.name}, in each of its joint states")
        for dim, size in scope.stage_sizes.items():
            yield from [Assign(scope.size(dim), printer.code(size).text)] * (dim not in scope.listed)

    def _level(self, dim: str, label: str) -> str:
        """Where the model does not list a dim's levels, the data must, under the dim's name."""
        levels = self._schema.dims[dim].levels
        if levels is not None and label not in levels:
            raise OptionError(f"{label!r} is not a level of {dim}, which has {', '.join(levels)}")
        if levels is not None:
            return str(levels.index(label))
        return f'[str(level) for level in data["{dim}"]].index({label!r})'

    def _data(self, variable: Variable) -> Iterator[Statement]:
        scope, gaps, name = self._scope, self._scope.derivation.gaps, variable.name
        var, source = scope.derivation.model.variables[name], "data"
        target, shape = scope.array(var), [scope.size(dim) for dim in variable.dims]
        if name in gaps.labelled:
            target, rows = scope.array(Var(name, "label", var.dims)), [scope.size(self._schema.rows), *shape[1:]]
            source = f'or_unknown(data, "{name}", {tuple_text(rows)})' if variable.role == "latent" else source
        variables = scope.derivation.model.variables
        if self._schema.is_list(variable):
            source = f'padded(data, "{name}", {scope.array(variables[variable.dims[1]])})'
        if variable.dims[0] != self._schema.rows:
            leading = [v.name for v in self._given if v.of == variable.dims[0] and v.name != name]
            factor = min(leading, key=lambda other: other not in self._schema.factors)
            source = f'per_group({source}, "{name}", "{factor}", {shape[0]})'
        (low, high), is_whole = entry_bounds(variable.domain), variable.domain in ("level", "binary", "count")
        if name in gaps.missing and variable.bound:
            source = f'open_ends({source}, "{name}")'
        if name in gaps.missing | gaps.labelled:
            has_posterior = any(var in stage.latents for stage in scope.derivation.stages)
            whole = ", whole=True" * (variable.joint and not has_posterior)
            yield Assign(scope.array(Var(name, "seen", var.dims)), f'is_seen({source}, "{name}"{whole})')
            source = f'filled({source}, "{name}", {0 if is_whole else min(high / 2, 1)})'
        limits = [] if math.isinf(low) else [f"low={low:g}"]
        limits += [f"high={scope.size(variable.of)} - 1"] if variable.of else [f"high={high:g}"] * math.isfinite(high)
        limits += ["kind=int"] * is_whole
        value = f'read({source}, "{name}", {", ".join([tuple_text(shape), *limits])})'
        # Products of large counts would overflow as integers.
        yield Assign(target, f"1.0 * {value}" if variable.domain == "count" and not variable.of else value)
        if firsts_of(name) in variables:
            yield Assign(scope.array(variables[firsts_of(name)]), f"is_first({target})")
        if variable.of in self._schema.lists:
            message = f"{name} must be a position in the list of its row"
            test = f"if np.any({target} >= {scope.array(variables[variable.of])}):"
            yield Suite(test, [Suite(f"raise ValueError({message!r})")])

    def _neighbours(self) -> Iterator[Statement]:
        scope, rows = self._scope, self._scope.size(self._schema.rows)
        first, last, before, after = map(scope.own, ("first", "last", "before", "after"))
        if not scope.in_file_order:
            keys = [f"data[{key!r}]" if key else f"np.zeros({rows})" for key in (self._schema.by, self._schema.along)]
            yield Suite(f"{scope.own('order')}, {first}, {last}, {before}, {after} = neighbours({', '.join(keys)})")
            return
        yield Assign(f"{first}, {last}", f"np.arange({rows}) == 0, np.arange({rows}) == {rows} - 1")
        yield Assign(f"{before}, {after}", f"np.roll(np.arange({rows}), 1), np.roll(np.arange({rows}), -1)")

    def _parameters(self) -> Iterator[Statement]:
        scope, derivation = self._scope, self._scope.derivation
        params = [var for var in derivation.model.variables.values() if var.role == "param"]
        by_shape: dict[str, list[Var]] = {}
        for var in (var for var in params if var not in derivation.held):
            by_shape.setdefault(tuple_text(scope.shape(var)), []).append(var)
        alone = {alike[0]: shape for shape, alike in by_shape.items() if len(alike) == 1}
        for shape, alike in (item for item in by_shape.items() if len(item[1]) > 1):
            names = tuple_text([f'"{var.name}"' for var in alike])
            yield Assign(", ".join(map(scope.array, alike)), f"(read(params, name, {shape}) for name in {names})")
        if alone:
            values = (f'read(params, "{var.name}", {shape})' for var, shape in alone.items())
            yield Assign(", ".join(map(scope.array, alone)), ", ".join(values))
        for var in params:
            if fixes := [fix for fix in derivation.fixes if fix.param == var.name]:
                yield from self._fixed(var, fixes)
        for var, members in scope.stacks.items():
            yield stacking(scope, var)
            if fixed := fixed_entries(scope, var):
                yield Assign(fixed, f"side_by_side({', '.join(fixed_entries(scope, m) or 'np.nan' for m in members)})")

    def _fixed(self, var: Var, fixes: list[Fix]) -> Iterator[Statement]:
        scope, shape = self._scope, self._scope.shape(var)
        name = fixed_entries(scope, var) or scope.array(var)
        whole = all(at is None for at in fixes[0].at)
        start = self._value(fixes[0]) if whole else "np.nan"
        yield Suite(f"{name} = np.full({shape_text(shape)}, {start})")
        for fix in fixes[whole:]:
            spanned = [axis for axis in range(len(shape)) if axis >= len(fix.at) or fix.at[axis] is None]
            places = []
            for axis, at in enumerate((*fix.at, *[None] * (len(shape) - len(fix.at)))):
                if isinstance(at, int | str):
                    places.append(scope.level(var.dims[axis], at) if isinstance(at, str) else str(at))
                elif any(isinstance(other, tuple) for other in fix.at):
                    later = len(spanned) - 1 - spanned.index(at[0] if at else axis)
                    places.append(f"np.arange({shape[axis]})" + f"[:{', None' * later}]" * (later > 0))
                else:
                    places.append(":")
            yield Assign(f"{name}[{', '.join(places) or '()'}]", self._value(fix))
        if DOMAINS[var.domain].is_symmetric and not (whole and len(fixes) == 1):
            yield Assign(name, f"hold({name}.mT, {name})")
        if var not in scope.derivation.held:
            yield Assign(scope.array(var), holding(scope, var, scope.array(var)))

    def _value(self, fix: Fix) -> str:
        if isinstance(fix.value, str):
            return f"1.0 * {self._scope.names.user(fix.value)}"
        return repr(np.asarray(fix.value, dtype=float).tolist())
