"""Writing an expression as Σ f(block) × coefficient, with each coefficient free of the block."""

from collections.abc import Collection

from sympy import Expr, Mul, powsimp

from .nodes import Var, variables
from .products import Product, contracted, products, pulled_apart


def separate(terms: list[Product], block: Collection[Var]) -> list[tuple[Expr, Product]]:
    """Each product as (its factors that hold the block, the sum of its others).

    The first may still use the summed indices: the block is separable where it never does.
    """

    def holds(part: Expr) -> bool:
        return not variables(part).isdisjoint(block)

    separated = []
    for term in terms:
        inner, rest = term.split(holds)
        for product in products(pulled_apart(Mul(*inner), holds), holds):
            whole = contracted(term.having(rest) * product)
            function, others = whole.split(holds)
            if whole.coefficient != 0:
                separated.append((powsimp(Mul(*function), combine="exp"), whole.having(others)))
    return separated
