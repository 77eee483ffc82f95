"""The E-step's equations as statements, each after those that it reads.

Equations that read each other form a loop. It runs over the rows if they read the row before or after, or over the
members if they are updated in turn. Those that are repeated until they settle become a function for a helper to call.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from sympy import Expr, S

from ...algebra.nodes import Choose, Index, LogSumExp, Next, Previous, Ref, Var, has_role, parts_of, variables
from ...derive.stage import Definition, Solve, Stage, Step, carried
from .arrays import Code, shape_text, tuple_text
from .layout import Assign, Statement, Suite, joined
from .library import function_name
from .printed import unweighted
from .printer import ArrayPrinter
from .scope import Scope


class Equations:
    """The equations of some stages, by the array that each defines."""

    def __init__(self, scope: Scope, stages: Iterable[Stage]) -> None:
        self._scope = scope
        self._sources: dict[Var, Definition | Solve] = {}
        self._originals: dict[Var, Definition] = {}
        self._steps: dict[Var, Step] = {}
        self._searches: dict[Var, Solve] = {}  # by the array that each searches
        self._in_turn: dict[Var, Ref] = {}  # each array that is updated member by member, and where it starts
        self._repeated: dict[Var, Definition] = {}  # the equations of each `Solve` that settles
        sums: dict[Expr, Expr] = {}  # a sum that has a name is not taken again
        for step in (step for stage in stages for step in stage.steps):
            for part in step.steps if isinstance(step, Solve) else [step]:
                for one in part.equations:
                    var, value = one.target.var, S(one.value).xreplace(sums)
                    value = self._as_lists(value, one.target) if part.silent else scope.printed.expression(value)
                    self._sources[var] = replace(one, value=value)
                    self._originals[var], self._steps[var] = one, part
                    sums |= {one.value: one.target} if isinstance(one.value, LogSumExp) else {}
            if isinstance(step, Solve) and carried(step.results[0]) in step.arguments:
                self._in_turn[step.results[0].var] = carried(step.results[0])
            if isinstance(step, Solve) and step.settles:
                self._repeated |= {one.target.var: self._definition(one.target.var) for one in step.equations}
                self._sources |= {ref.var: step for ref in step.results}
            if isinstance(step, Solve) and step.searches:
                self._sources |= {ref.var: step for ref in step.results}
                self._searches[step.arguments[0].var] = step
        self._sources |= {var: replace(one, value=unweighted(one.value)) for var, one in scope.printed.named.items()}

    def _as_lists(self, value: Expr, target: Ref) -> Expr:
        """Numbers that are put together in one vector or matrix, as lists of its entries."""
        for index in (index for index in target.positions if index.dim in self._scope.listed):
            value = Choose(index, *(value.xreplace({index: S(n)}) for n in range(self._scope.listed[index.dim])))
        return unweighted(value)

    @property
    def arrays(self) -> list[Var]:
        return list(self._sources)

    def of_data(self, wanted: Collection[Var]) -> list[Var]:
        """Among the wanted arrays and those that they read, the ones that the data alone give, as design vectors."""
        used = {*wanted, *(read for var in wanted for read in self._reached(var))}
        named = (one for var, one in self._scope.printed.named.items() if var in used)
        return [one.target.var for one in named if not has_role(one.value, "posterior", "carried", "shown", "param")]

    def statements(self, wanted: Iterable[Var], known: Collection[Var] = ()) -> list[Statement]:
        """What defines the wanted arrays, given the known ones."""
        written: list[Statement] = []
        done = set(known)

        def visit(var: Var) -> None:
            if var in done:
                return
            if (search := self._searches.get(var)) and search.results[0].var not in known:
                visit(search.results[0].var)
                call = f"{self._scope.names.of(search, 'log_integrand')}({self._scope.array(search.results[0].var)})"
                written.append(Assign(self._scope.array(var), call))
                done.add(var)
                return
            source, cycle = self._sources[var], self._cycle(var)
            members = [ref.var for ref in source.results] if isinstance(source, Solve) else cycle or [var]
            done.update(members)
            for other in self._in_order(read for member in members for read in self._reads(member)):
                visit(other)
            if isinstance(source, Solve):
                written.extend(self._settling(source) if source.settles else self._search(source))
            else:
                written.extend(self._loop(cycle) if cycle else [self._assignment(var)])

        for var in self._in_order(wanted):
            visit(var)
        return joined(written)

    def _cycle(self, var: Var) -> list[Var]:
        """The arrays of an array's loop, if it is in one. The recursions of one step share a loop."""
        if var not in (below := self._reached(var)):
            return []
        beside = [one.target.var for one in self._steps[var].equations] if var in self._steps else []
        mutual = [other for other in below if var in self._reached(other)]
        return self._in_order([*mutual, *(other for other in beside if other in self._reached(other))])

    def _in_order(self, arrays: Iterable[Var]) -> list[Var]:
        chosen = set(arrays)
        return [var for var in self._sources if var in chosen]

    def _definition(self, var: Var) -> Definition:
        source = self._repeated.get(var) or self._sources[var]
        assert isinstance(source, Definition)
        return source

    def _direct(self, definition: Definition) -> set[Var]:
        """The arrays that an equation reads, and the points of each search along which it has an axis."""
        dims = definition.target.var.dims
        points = {search.results[0].var for var, search in self._searches.items() if var.dims[-2] in dims}
        return points | (variables(definition.value) & self._sources.keys())

    def _reads(self, var: Var) -> set[Var]:
        """The arrays that must be known first. For a search, those that its function reads and does not itself find."""
        source = self._sources[var]
        if isinstance(source, Definition):
            return self._direct(source)
        inside = self._moved_by(source) if source.settles else self._searched(source)
        reads = {read for other in inside for read in self._reads(other)} | self._read_by(source)
        return reads - inside - {ref.var for ref in source.results}

    def _read_by(self, solve: Solve) -> set[Var]:
        return {read for one in solve.equations for read in self._direct(self._definition(one.target.var))}

    def _moved_by(self, solve: Solve) -> set[Var]:
        """The arrays that must be worked out again at each trial of a `Solve` that settles."""
        results, links = {ref.var for ref in solve.results}, dict[Var, set[Var]]()
        fresh = {solve.arguments[1].var, *self._read_by(solve)}
        while fresh := fresh - results - links.keys():
            links |= {var: self._reads(var) for var in fresh}
            fresh = {read for var in fresh for read in links[var]}
        inside = set[Var]()
        while fresh := {var for var in links.keys() - inside if not links[var].isdisjoint(results | inside)}:
            inside |= fresh
        return inside

    def _reached(self, var: Var) -> set[Var]:
        found, fresh = set[Var](), self._reads(var)
        while fresh:
            found |= fresh
            fresh = {read for other in fresh for read in self._reads(other)} - found
        return found

    def _searched(self, search: Solve) -> set[Var]:
        """The arrays that a search's function must work out again at each point."""
        function, point = search.arguments[0].var, search.results[0].var
        inside, met = {function}, {function}
        queue, links = [function], {}
        while queue:
            var = queue.pop()
            source = self._sources[var]
            if isinstance(source, Definition) or source.settles:
                links[var] = self._reads(var)
            else:  # the points of this search and of those around it are given; a search within it is made again
                is_given = source.arguments[0].var.dims[-2] in function.dims
                links[var] = set() if is_given else {source.arguments[0].var}
            queue += links[var] - met
            met |= links[var]
        while fresh := {var for var in met - inside if not links[var].isdisjoint({point, *inside} - {function})}:
            inside |= fresh
        return inside

    def _assignment(self, var: Var, row: Index | None = None) -> Assign:
        """One equation: for the whole array, or for one row of it."""
        scope, definition = self._scope, self._definition(var)
        positions = scope.laid_out(var, definition.target.positions)
        printer = ArrayPrinter(scope, {} if row is None else {row: scope.own("t")})
        target = printer.at(Code(scope.array(var)), positions)
        value = printer.code(definition.value, target.axes, broadcast=row is None)
        is_printed = var not in self._steps or not self._steps[var].silent
        comment = scope.printed.definition(self._originals.get(var, definition)) if is_printed else ""
        return Assign(target.text, value.text, comment)

    def _loop(self, cycle: list[Var]) -> Iterator[Statement]:
        scope = self._scope
        names = ", ".join(map(scope.array, cycle))
        refs = [part for var in cycle for part in parts_of(self._definition(var).value) if isinstance(part, Ref)]
        steps = [at for ref in refs if ref.var in cycle for at in ref.positions if isinstance(at, Previous | Next)]
        filling = ["ones" if var.domain == "positive" else "zeros" for var in cycle]
        starts = (f"np.{fill}({shape_text(scope.shape(var))})" for fill, var in zip(filling, cycle, strict=True))
        yield Suite(f"{names} = {', '.join(starts)}")  # as it stands, so that no two of them become one array
        if turning := next((var for var in cycle if var in self._in_turn), None):
            yield Assign(scope.array(turning), f"{scope.array(self._in_turn[turning].var)}.copy()")
            turns = [self._assignment(var, self._definition(var).target.positions[-1]) for var in cycle]
            yield Suite(f"for {scope.own('t')} in range({scope.size(turning.dims[-1])}):", [*turns])
        else:
            dim = steps[0].args[0].dim
            rows = f"range({scope.size(dim)})" if scope.in_file_order else scope.own("order")
            body: list[Statement] = [
                self._assignment(var, next(i for i in self._definition(var).target.positions[::-1] if i.dim == dim))
                for var in cycle
            ]
            yield Suite(f"for {scope.own('t')} in {f'reversed({rows})' if isinstance(steps[0], Next) else rows}:", body)

    def _settling(self, solve: Solve) -> Iterator[Statement]:
        """A function from trial values to the bound and the values that they ask for, and the helper that calls it."""
        scope, bound, inside = self._scope, solve.arguments[1].var, self._moved_by(solve)
        name, results = scope.names.of(solve, "sites"), ", ".join(scope.array(ref.var) for ref in solve.results)
        body = self.statements(inside, self._sources.keys() - inside)
        body += [self._assignment(one.target.var) for one in solve.equations]
        yield Suite(f"def {name}({results}):", [*body, Assign("return", f"np.sum({scope.array(bound)}), {results}")])
        shapes = (tuple_text(scope.shape(ref.var)) for ref in solve.results[::2])
        yield Assign(results, f"{function_name(solve.routine)}({', '.join([name, *shapes])})")

    def _search(self, search: Solve) -> Iterator[Statement]:
        """A function of the points, which have their own axis last, and the helper that searches it."""
        scope, (function,), point = self._scope, search.arguments, search.results[0]
        name, points = scope.names.of(search, "log_integrand"), scope.array(point.var)
        *shape, count = scope.shape(function.var)
        body = self.statements([function.var], self._sources.keys() - self._searched(search))
        body = [Assign(count, f"{points}.shape[-1]"), *body, Assign("return", scope.array(function.var))]
        yield Suite(f"def {name}({points}):", body)
        own = scope.shape(point.var)[len(shape) : -1]
        results = ", ".join(scope.array(ref.var) for ref in search.results)
        yield Assign(results, f"{function_name(search.routine)}({name}, {tuple_text(shape)}, {tuple_text(own)})")
        yield Assign(count, f"{points}.shape[-1]")
