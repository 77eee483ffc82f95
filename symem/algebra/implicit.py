"""Nodes for the equations that a fast routine solves. They are printed, and never lowered."""

from .nodes import Node


class Slot(Node):
    """`Slot(start, *positions)`: a position in a vector that holds several arrays end to end.

    It is `start` plus the place of `positions` in their own array, with the last axis running fastest.
    """


class Mode(Node):
    """`Mode(f, x, *positions)`: an entry of the point at which the array f is largest, as a function of the array x.

    f and x are `Var`s whose last two axes are the quadrature nodes and the plate. f depends on x through the equations
    that define it, separately for each of its entries. `positions` are those of x, without the nodes' axis.
    """


class Width(Node):
    """`Width(f, x, *positions)`: an entry of H^(-1/2), where H is minus the Hessian of f in x at its `Mode`.

    `positions` are as for the mode, with the axes that x has and f lacks given twice.
    """
