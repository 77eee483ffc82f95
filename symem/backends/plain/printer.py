"""A sympy printer that turns a formula for one entry into numpy code for the whole array."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sympy import Expr, Mod, Mul, S
from sympy.printing.numpy import NumPyPrinter
from sympy.printing.str import StrPrinter

from ...algebra.functions import IMPOSSIBLE, LogGrowth, LogRising, Special
from ...algebra.logs import is_positive
from ...algebra.markov import OfMatrix
from ...algebra.nodes import (
    Binder,
    Both,
    Early,
    First,
    Index,
    Indicator,
    Last,
    Less,
    Level,
    Not,
    Ref,
    Same,
    Select,
    Size,
    Whole,
    Within,
    conjuncts,
    free_indices,
    has_role,
    is_arithmetic,
    lag_of,
    parts_of,
)
from ...algebra.tails import LogMass
from ...model.intervals import gaps_in_support, support_of
from .arrays import Axes, Code, axis_text, indexed, shape_text, tuple_text
from .layout import marked
from .library import function_name, unwritable
from .scope import Scope
from .sums import collected, is_delta, sum_code


class ArrayPrinter(NumPyPrinter):
    """Each free index is an axis, but for those in `scalars`, which are the variables of loops."""

    def __init__(self, scope: Scope, scalars: Mapping[Index, str] | None = None) -> None:
        super().__init__()
        self.scope, self._scalars = scope, scalars or {}
        self._frame: Axes = ()  # the axes of the array that is being printed
        self._spanned: set[Index] = set()  # those that its text so far is sure to have

    def code(self, expr: Expr, axes: Axes | None = None, broadcast: bool = True) -> Code:
        """An expression as an array with these axes. Without `broadcast`, it may have length 1 along some."""
        axes = self.axes_of(expr) if axes is None else axes
        outer = self._frame, self._spanned
        self._frame, self._spanned = axes, set()
        text, whole = self._print(S(expr)), self._spanned >= set(axes)
        self._frame, self._spanned = outer
        if whole or not broadcast:
            symmetric = isinstance(expr, Ref) and (own := self._entry(expr)).symmetric and own.axes == axes
            return Code(f"({text})", axes, symmetric)
        shape = shape_text(self.shape(axes))
        return Code(f"np.zeros({shape})" if expr == 0 else f"np.broadcast_to({text}, {shape})", axes)

    def axes_of(self, *exprs: Expr) -> Axes:
        """The free indices: rows and groups first, and then as the widest array that is read has them."""
        free = frozenset().union(*map(free_indices, exprs)) - self._scalars.keys()
        refs = sorted(
            (part for e in exprs for part in parts_of(e) if isinstance(part, Ref)), key=lambda r: -len(r.args)
        )
        sources = (*(position for ref in refs for position in self.scope.laid_out(ref.var, ref.positions)), *exprs)
        met = dict.fromkeys(part for source in sources for part in parts_of(source) if part in free)
        return tuple(sorted(met, key=lambda index: index.dim not in self.scope.schema.plates))

    def shape(self, axes: Iterable[Index]) -> list[str]:
        return [self.scope.size(axis.dim) for axis in axes]

    def at(self, array: Code, positions: Sequence[Expr]) -> Code:
        """An array at some positions."""
        return indexed(array, [p if self._is_axis(p) else self.position(p) for p in positions], self._range)

    def position(self, expr: Expr) -> Code:
        """An expression as integers."""
        is_whole = expr.var.domain in ("level", "binary") if isinstance(expr, Ref) else not expr.has(Ref)
        code = self.code(expr)
        return code if is_whole else Code(f"np.intp({code.text})", code.axes)

    def _is_axis(self, position: Expr) -> bool:
        return isinstance(position, Index) and position not in self._scalars

    def _range(self, index: Index) -> Code:
        return Code(f"np.arange({self.scope.size(index.dim)})", (index,))

    def _placed(self, code: Code) -> str:
        self._spanned.update(code.axes)
        return code.along(self._frame)

    def _in_frame(self, expr: Expr) -> Axes:
        return tuple(axis for axis in self._frame if axis in free_indices(expr))

    def _listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self._print, exprs))

    def _module_format(self, fqn: str, register: bool = True) -> str:
        return fqn.replace("numpy.", "np.")

    def _print(self, expr: Any, **settings: Any) -> str:
        if isinstance(expr, LogRising | LogGrowth):
            return f"({self._print(expr.written())})"
        if isinstance(expr, Index):
            return self._scalars.get(expr) or self._placed(self._range(expr))
        if isinstance(expr, Size):
            return self.scope.size(expr.dim)
        if isinstance(expr, Level):
            return self.scope.level(expr.dim, expr.label)
        if isinstance(expr, Special):
            return f"{function_name(expr.runtime)}({self._listed(expr.args)})"
        if is_delta(expr) and all(map(self._is_axis, expr.args)) and expr.args[0].dim == expr.args[1].dim:
            return self._placed(Code(f"np.eye({self.scope.size(expr.args[0].dim)})", expr.args, symmetric=True))
        if isinstance(expr, Indicator):
            return f"(1.0 * {self._condition(expr)})"
        return "LOG_ZERO" if expr == IMPOSSIBLE else str(super()._print(expr, **settings))

    def _print_not_supported(self, expr: Expr) -> str:
        raise unwritable(type(expr).__name__)

    emptyPrinter = _print_not_supported

    # Arithmetic.

    def _print_Integer(self, number: Expr) -> str:
        return str(number) if abs(number) < 2**53 else repr(float(number))

    def _print_Rational(self, number: Expr) -> str:
        return f"{number.p}/{number.q}" if max(abs(number.p), number.q) < 2**53 else repr(float(number))

    def _print_Add(self, expr: Expr, order: str | None = None) -> str:
        """With a positive term first, as in x - mu."""
        terms = collected(expr.as_ordered_terms())
        lead = next((term for term in terms if not _is_negated(term)), terms[0])
        terms.remove(lead)
        rest = (f" - ({self._print(-t)})" if _is_negated(t) else f" + ({self._print(t)})" for t in terms)
        return f"({self._print(lead)}{''.join(rest)})"

    def _print_Mul(self, product: Expr) -> str:
        guards = [factor for factor in product.args if isinstance(factor, Indicator) and not is_delta(factor)]
        if guards:
            sign, rest = (-1, -product) if _is_negated(product) else (1, product)
            rest = Mul(*(factor for factor in Mul.make_args(rest) if factor not in guards))
            return "-" * (sign < 0) + self._either(Both(*guards), rest, S.Zero)
        return str(StrPrinter._print_Mul(self, product))

    def _print_Pow(self, power: Expr, rational: bool = False) -> str:
        base, exponent = power.args
        if exponent.is_Number and exponent < 0:
            return f"(1 / ({self._print(base**-exponent)}))"
        if exponent == S.Half:
            return f"np.sqrt({self._print(base)})"
        if not exponent.is_Number and not is_positive(base) or base.is_Integer:
            return f"np.float_power({self._listed(power.args)})"
        return f"(({self._print(base)}) ** ({self._print(exponent)}))"

    def _print_log(self, call: Expr) -> str:
        return f"np.log({self._listed(call.args)})" + ("" if is_positive(call.args[0]) else ".clip(LOG_ZERO)")

    def _print_Mod(self, call: Expr) -> str:
        return "(({}) % {})".format(*map(self._print, call.args))

    def _print_Abs(self, call: Expr) -> str:
        return f"np.abs({self._listed(call.args)})"

    # Conditions.

    def _is_array(self, expr: Expr) -> bool:
        """A density's formal arguments have no indices, but are given whole arrays."""
        return bool(self.axes_of(expr)) or has_role(expr, "formal")

    def _condition(self, test: Expr, holds: bool = True) -> str:
        """Booleans."""
        if isinstance(test, Within | Not):
            return self._condition(test.args[0], holds != isinstance(test, Not))
        if isinstance(test, Both):
            joint = (" | ", " & ") if self._is_array(test) else (" or ", " and ")
            return f"({joint[holds].join(self._condition(part, holds) for part in test.args)})"
        if isinstance(test, Early):
            flags = Code(f"is_early({self.scope.own('first')}, {self.scope.own('before')}, {test.args[2]})")
            return f"({'' if holds else '~'}{self._placed(self.at(flags, test.args[1:2]))})"
        if isinstance(test, First | Last):
            return self._end(test, holds)
        if isinstance(test, Less):
            return "(({}) {} ({}))".format(self._print(test.args[0]), "<" if holds else ">=", self._print(test.args[1]))
        if isinstance(test, Whole):
            return f"(({self._listed(test.args)}) % 1 {'==' if holds else '!='} 0)"
        a, b = test.args if isinstance(test, Same) else (test, S.One)
        return f"(({self._print(a)}) {'==' if holds else '!='} ({self._print(b)}))"

    def _end(self, test: Expr, holds: bool) -> str:
        (row,), is_first = test.args, isinstance(test, First)
        if row in self._scalars and self.scope.in_file_order:
            end = "0" if is_first else f"{self.scope.size(row.dim)} - 1"
            return f"({self._scalars[row]} {'==' if holds else '!='} {end})"
        flags = self._placed(self.at(Code(self.scope.own("first" if is_first else "last")), [row]))
        return flags if holds else f"({'~' if self.axes_of(row) else 'not '}{flags})"

    def _either(self, test: Expr, a: Expr, b: Expr) -> str:
        """A condition with no axes is tested by Python, so that a recursion never reads beyond its ends."""
        single = [part for part in conjuncts(test) if not (self._is_array(part) or has_role(part, "formal"))]
        if not single:
            return f"np.where({self._condition(test)}, {self._listed([a, b])})"
        rest = Both(*(part for part in conjuncts(test) if part not in single))
        before, self._spanned = self._spanned, set()
        yes = self._print(a) if rest == 1 else self._either(rest, a, b)
        spanned, self._spanned = self._spanned, set()
        no = self._print(b)
        self._spanned = before | (spanned & self._spanned)
        return f"(({yes}) if {self._condition(Both(*single))} else ({no}))"

    def _print_Select(self, node: Expr) -> str:
        return self._either(*node.args)

    # Arrays and positions.

    def _entry(self, ref: Ref) -> Code:
        var, positions = ref.var, ref.positions
        if var in self.scope.stacks and positions[-1].is_Integer:
            var, positions = self.scope.stacks[var][positions[-1]], positions[:-1]
        positions = tuple(map(_on_axis, positions, var.dims))
        dims = self.scope.laid_out(var, var.dims)
        symmetric = var.domain in ("symmetric", "covariance") and dims[-1] == dims[-2]
        return self.at(Code(self.scope.array(var), symmetric=symmetric), self.scope.laid_out(var, positions))

    def _print_Ref(self, ref: Ref) -> str:
        return self._placed(self._entry(ref))

    def _neighbour(self, row: Expr, rows: str, step: str) -> str:
        if row in self._scalars and self.scope.in_file_order:
            return f"({self._scalars[row]} {step})"
        return self._placed(self.at(Code(self.scope.own(rows)), [row]))

    def _print_Previous(self, node: Expr) -> str:
        if lag_of(node) > 1:
            return self._placed(self.at(Code(f"rows_back({self.scope.own('before')}, {lag_of(node)})"), node.args[:1]))
        return self._neighbour(node.args[0], "before", "- 1")

    def _print_Next(self, node: Expr) -> str:
        return self._neighbour(node.args[0], "after", "+ 1")

    def _print_Choose(self, node: Expr) -> str:
        position, *options = node.args
        axes = self.axes_of(*options)
        texts = ", ".join(self.code(option, axes, broadcast=False).text for option in options)
        array = marked("design", f"side_by_side({texts})") if axes else f"np.array([{texts}])"
        return self._placed(self.at(Code(array), [*axes, position]))

    # Sums and matrices.

    def _print_Total(self, node: Binder) -> str:
        return self._placed(sum_code(self, *node.opened(), self._in_frame(node)))

    def _reduced(self, function: str, node: Binder) -> str:
        (body, over), kept = node.opened(), self._in_frame(node)
        axes = tuple(dict.fromkeys((*self.axes_of(body), *over)))
        arguments = ", ".join(filter(None, [self.code(body, axes).text, axis_text(axes, over)]))
        text = marked("normaliser", f"{function}({arguments})")
        return self._placed(Code(text, tuple(axis for axis in axes if axis in kept)))

    def _print_LogSumExp(self, node: Binder) -> str:
        return self._reduced("logsumexp", node)

    def _print_Largest(self, node: Binder) -> str:
        return self._reduced("np.max", node)

    def _matrices(self, matrix: Binder) -> tuple[str, Axes]:
        body, own = matrix.opened()
        batch = self.axes_of(matrix)
        return self.code(body, (*batch, *own)).text, batch

    def _print_Inverse(self, node: Expr) -> str:
        text, batch = self._matrices(node.args[0])
        inverse = Code(marked("inverse", f"np.linalg.inv({text})"), symmetric=True)
        return self._placed(self.at(inverse, [*batch, *node.args[1:]]))

    def _print_OfMatrix(self, node: OfMatrix) -> str:
        text, batch = self._matrices(node.args[0])
        return self._placed(self.at(Code(f"{node.runtime}({text})"), [*batch, *node.args[1:]]))

    def _print_LogDet(self, node: Expr) -> str:
        text, batch = self._matrices(node.args[0])
        return self._placed(Code(f"log_det({text})", batch))

    def _print_LogAbsDet(self, node: Expr) -> str:
        text, batch = self._matrices(node.args[0])
        return self._placed(Code(f"np.linalg.slogdet({text})[1]", batch))

    def _print_LogMass(self, node: LogMass) -> str:
        family, (_, orders, low, high, *arguments) = self.scope.derivation.families[node.family.name], node.args
        first, last = (end.xreplace(dict(zip(family.formals, arguments, strict=True))) for end in support_of(family))
        formals = ", ".join(self.scope.array(ref.var) for ref in (family.x, *family.formals))
        density = f"lambda {formals}: {self.code(Select(gaps_in_support(family), family.log_density, IMPOSSIBLE)).text}"
        ends = self._listed([first if low.is_infinite else low, last if high.is_infinite else high])
        rule = "log_sum" if family.is_discrete else "log_integral"
        given = f"{density}, {ends}, {tuple_text([self._print(a) for a in arguments])}"
        if orders:
            return f"slope_of({rule}, {orders[0]}, {given})"
        defective = high.is_infinite and last.is_infinite and not (family.built_in or family.weighted)
        return f"log_survival({rule}, {self._print(first)}, {given})" if defective else f"{rule}({given})"


def _on_axis(position: Expr, dim: str) -> Expr:
    """Where a computed position is off its axis, a guard discards what is read."""
    return Mod(position, Size(dim), evaluate=False) if is_arithmetic(position) else position


def _is_negated(term: Expr) -> bool:
    return bool(term.as_coeff_Mul()[0] < 0)
