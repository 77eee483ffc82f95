"""The log-probability that a distribution gives to an interval, where it has no elementary form."""

from sympy import Dummy, Expr, Function, S, Symbol, Tuple, exp, oo

from .functions import LogGamma, LogGrowth, LogRising, Special, log


class LogMass(Function):
    """`LogMass(family, orders, low, high, *arguments)`: log P(low ≤ X ≤ high), for the family that a symbol names.

    An end is infinite, or else lies in the support. `orders` lists the positions of the arguments by which the
    logarithm is differentiated.
    """

    is_number = False
    FIRST_ARGUMENT = 4

    @property
    def family(self) -> Symbol:
        return self.args[0]

    def fdiff(self, argindex: int = 1) -> Expr:
        family, orders, *rest = self.args
        return LogMass(family, Tuple(*sorted([*orders, argindex - 1 - self.FIRST_ARGUMENT])), *rest)


class _Incomplete(Special):
    """Its arguments are the orders of its derivatives by the shapes, the shapes, and two ends from 0 to infinity."""

    @staticmethod
    def log_density(x: Expr, *shapes: Expr) -> Expr:
        raise NotImplementedError

    def fdiff(self, argindex: int = 1) -> Expr:
        count = len(self.args) // 2 - 1
        orders, shapes, ends = list(self.args[:count]), self.args[count:-2], self.args[-2:]
        if argindex <= 2 * count:
            orders[argindex - 1 - count] += 1
            return self.func(*orders, *shapes, *ends)
        end = self.args[argindex - 1]
        if end in (0, oo):
            return S.Zero
        names = [Dummy() for _ in shapes]
        slope = exp(self.log_density(end, *names) - self.func(*[0] * count, *names, *ends))
        for name, order in zip(names, orders, strict=True):
            slope = slope.diff(name, order) if order else slope
        return (1 if argindex == len(self.args) else -1) * slope.xreplace(dict(zip(names, shapes, strict=True)))


class LogGammaMass(_Incomplete):
    """`LogGammaMass(order, a, low, high)`: log P(low < X < high) for X ~ Gamma(a, 1)."""

    runtime = "log_gamma_mass"

    @staticmethod
    def log_density(x: Expr, *shapes: Expr) -> Expr:
        return (shapes[0] - 1) * log(x) - x - LogGamma(shapes[0])


class LogBetaMass(_Incomplete):
    """`LogBetaMass(by a, by b, a, b, low, high)`: log P(low < X / (1 - X) < high) for X ~ Beta(a, b)."""

    runtime = "log_beta_mass"

    @staticmethod
    def log_density(x: Expr, *shapes: Expr) -> Expr:
        a, b = shapes
        return (a - 1) * log(x) - (a + b) * LogGrowth(1, x) + LogRising(0, b, a) - LogGamma(a)
