"""The printer that lambdify uses for the formula of a step."""

from collections.abc import Iterable
from typing import Any

from sympy import Expr, Symbol
from sympy.printing.numpy import NumPyPrinter

from ..algebra.functions import IMPOSSIBLE, Special


class Code(Symbol):
    """Python that the back end wrote, standing in a formula."""

    __slots__ = ()


class FormulaPrinter(NumPyPrinter):
    """Conditions are floats, log 0 is finite, and numbers keep all their digits."""

    def _module_format(self, fqn: str, register: bool = True) -> str:
        return fqn.replace("numpy.", "np.")

    def _listed(self, exprs: Iterable[Expr]) -> str:
        return ", ".join(map(self._print, exprs))

    def _print(self, expr: Any, **settings: Any) -> str:
        if isinstance(expr, Code):
            return str(expr.name)
        if isinstance(expr, Special):
            return f"{expr.runtime}({self._listed(expr.args)})"
        return "LOG_ZERO" if expr == IMPOSSIBLE else str(super()._print(expr, **settings))

    def _print_Integer(self, number: Expr) -> str:
        return str(number) if abs(number) < 2**53 else repr(float(number))

    def _print_Rational(self, number: Expr) -> str:
        return f"{number.p}/{number.q}" if max(abs(number.p), number.q) < 2**53 else repr(float(number))

    def _print_Pow(self, power: Expr, rational: bool = False) -> str:
        return str(self._hprint_Pow(power, rational=rational, sqrt="numpy.sqrt"))

    def _print_log(self, call: Expr) -> str:
        return f"{'np.log' if call.is_number else 'safe_log'}({self._listed(call.args)})"

    def _print_exp(self, call: Expr) -> str:
        return f"quick_exp({self._listed(call.args)})"

    def _print_Abs(self, call: Expr) -> str:
        return f"np.abs({self._listed(call.args)})"

    def _print_Select(self, node: Expr) -> str:
        condition, a, b = map(self._print, node.args)
        return f"np.where({condition}, {a}, {b}.0)" if b.lstrip("-").isdigit() else f"np.where({condition}, {a}, {b})"

    def _print_Choose(self, node: Expr) -> str:
        return f"pick({self._listed(node.args)})"

    def _print_Same(self, node: Expr) -> str:
        return "(1.0 * ({} == {}))".format(*map(self._print, node.args))

    def _print_Less(self, node: Expr) -> str:
        return "(1.0 * ({} < {}))".format(*map(self._print, node.args))

    def _print_Whole(self, node: Expr) -> str:
        return f"(1.0 * (({self._listed(node.args)}) % 1 == 0))"

    def _print_Not(self, node: Expr) -> str:
        return f"(1.0 - ({self._listed(node.args)}))"

    def _print_Both(self, node: Expr) -> str:
        return f"({' * '.join(f'({self._print(arg)})' for arg in node.args)})"
