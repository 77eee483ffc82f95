"""The log-probability of a distribution's tail, where only numerical integration can give it."""

from sympy import Expr, Function, Symbol, Tuple


class LogTail(Function):
    """`LogTail(family, upper, orders, low, high, bound, *arguments)`: log P(X > bound), or else log P(X < bound).

    `family` is a symbol that names the distribution, whose support is (low, high). `orders` lists the positions of the
    arguments by which the logarithm is differentiated.
    """

    is_number = False
    FIRST_ARGUMENT = 6

    @property
    def family(self) -> Symbol:
        return self.args[0]

    def fdiff(self, argindex: int = 1) -> Expr:
        family, upper, orders, *rest = self.args
        return LogTail(family, upper, Tuple(*sorted([*orders, argindex - 1 - self.FIRST_ARGUMENT])), *rest)
