"""Elementwise special functions that stay as they are written, each with its derivative.

`runtime` is the name of the function in `runtime.special` that evaluates one. exp, sin, cos, Abs and atan2 are
sympy's own.
"""

import sympy
from sympy import Expr, Function, S, Symbol, exp, pi

IMPOSSIBLE = Symbol("log(0)")


class log(sympy.log):
    """Wherever a substitution puts 0 under it, this gives `IMPOSSIBLE`. sympy's own would give complex infinity."""

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return IMPOSSIBLE if x == 0 else super().eval(x)


class Special(Function):
    """Base of the special functions."""

    runtime: str
    is_number = False


class Polygamma(Special):
    """`Polygamma(order, x)`."""

    runtime = "polygamma"

    def fdiff(self, argindex: int = 2) -> Expr:
        return Polygamma(self.args[0] + 1, self.args[1])


class LogGamma(Special):
    """log Γ(x). Γ(x) is `exp(LogGamma(x))`, and x! is `exp(LogGamma(x + 1))`."""

    runtime = "log_gamma"

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return S.Zero if x in (1, 2) else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return Polygamma(0, self.args[0])


class LogRising(Special):
    """`LogRising(order, a, d)`: log Γ(a + d) - log Γ(a), differentiated `order` times by a. It is exact at a huge a."""

    runtime = "log_rising"

    @classmethod
    def eval(cls, order: Expr, a: Expr, d: Expr) -> Expr | None:
        return S.Zero if d == 0 else None

    def fdiff(self, argindex: int = 2) -> Expr:
        order, a, d = self.args
        return LogRising(order + 1, a, d) if argindex == 2 else Polygamma(order, a + d)

    def written(self) -> Expr:
        order, a, d = self.args
        return Polygamma(order - 1, a + d) - Polygamma(order - 1, a) if order else LogGamma(a + d) - LogGamma(a)


class LogGrowth(Special):
    """`LogGrowth(a, d)`: log(a + d) - log(a). It is exact at a huge a."""

    runtime = "log_growth"

    def fdiff(self, argindex: int = 1) -> Expr:
        a, d = self.args
        return (-d / a if argindex == 1 else 1) / (a + d)

    def written(self) -> Expr:
        return log(self.args[0] + self.args[1]) - log(self.args[0])


class Expm1(Special):
    """exp(x) - 1."""

    runtime = "expm1"


class Logistic(Special):
    """1 / (1 + exp(-x))."""

    runtime = "logistic"

    def fdiff(self, argindex: int = 1) -> Expr:
        return self * Logistic(-self.args[0])


class Softplus(Special):
    """log(1 + exp(x))."""

    runtime = "softplus"

    def fdiff(self, argindex: int = 1) -> Expr:
        return Logistic(self.args[0])


class LogNormalCdf(Special):
    """log Φ(x). Φ(x) is `exp(LogNormalCdf(x))`."""

    runtime = "log_normal_cdf"

    @classmethod
    def eval(cls, x: Expr) -> Expr | None:
        return -log(2) if x == 0 else None

    def fdiff(self, argindex: int = 1) -> Expr:
        return exp(-(self.args[0] ** 2) / 2 - log(2 * pi) / 2 - self)


class LogNormalBetween(Special):
    """`LogNormalBetween(a, b)`: log(Φ(b) - Φ(a))."""

    runtime = "log_normal_between"

    def fdiff(self, argindex: int = 1) -> Expr:
        return (-1) ** argindex * exp(-(self.args[argindex - 1] ** 2) / 2 - log(2 * pi) / 2 - self)


class LogBesselI(Special):
    """`LogBesselI(order, x)`. The Bessel function is its exponential. The order holds no parameter."""

    runtime = "log_bessel_i"

    def fdiff(self, argindex: int = 2) -> Expr:
        order, x = self.args
        return exp(LogBesselI(order + 1, x) - self) + order / x


class Sign(Special):
    """-1, 0 or 1."""

    runtime = "sign"


class Floor(Special):
    """The largest whole number that is at most x."""

    runtime = "floor"


class Larger(Special):
    """The larger of two bounds."""

    runtime = "larger"


class Smaller(Special):
    """The smaller of two bounds."""

    runtime = "smaller"


class Ranked(Special):
    """`Ranked(n, *values)`: the value at position n, once they are sorted."""

    runtime = "ranked"


class FallingRoot(Special):
    """`FallingRoot(a, b, c)` = (-b - sqrt(b² - 4ac)) / 2a: the root at which aθ² + bθ + c goes from + to -."""

    runtime = "falling_root"


class NormalExcess(Special):
    """E[z - a | z > a] for a standard normal z."""

    runtime = "normal_excess"


class NormalTailVariance(Special):
    """Var[z | z > a] for a standard normal z."""

    runtime = "normal_tail_variance"


class NormalMeanBetween(Special):
    """E[z | a < z < b] for a standard normal z."""

    runtime = "normal_mean_between"


class NormalVarianceBetween(Special):
    """Var[z | a < z < b] for a standard normal z."""

    runtime = "normal_variance_between"


class ExponentialHeadMean(Special):
    """E[x | x < 1] for an exponential x with this rate."""

    runtime = "exponential_head_mean"


def written_out(expr: Expr) -> Expr:
    """An expression with the differences that are joined only to keep their digits as a book would write them."""
    return expr.replace(lambda part: isinstance(part, LogRising | LogGrowth), lambda call: call.written())
