"""The domains that a `param` can be declared in."""

import numpy as np

from .covariance import CovarianceMatrix
from .domain import Domain
from .generator import Generator
from .ordered import Ordered
from .positive import Positive
from .probability import Probability
from .real import Real
from .simplex import Simplex

DOMAINS: dict[str, Domain] = {
    "real": Real(),
    "positive": Positive(),
    "probability": Probability(),
    "simplex": Simplex(),
    "ordered": Ordered(),
    "covariance": CovarianceMatrix(),
    "generator": Generator(),
}

_DATA_BOUNDS = {"binary": (0, 1), "count": (0, np.inf), "level": (0, np.inf), "nonnegative": (0, np.inf)}


def entry_bounds(name: str) -> tuple[float, float]:
    """What is known of the lowest and highest entry of any array, from the name of its domain."""
    return (DOMAINS[name].low, DOMAINS[name].high) if name in DOMAINS else _DATA_BOUNDS.get(name, (-np.inf, np.inf))
