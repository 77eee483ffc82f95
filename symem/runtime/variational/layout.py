"""The parameters together with q, as a search moves them."""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ..data.dataset import Dataset
from ..domains.registry import DOMAINS
from ..parameters.layout import Layout
from ..program import Carried
from ..schema import Fix


class CarryingLayout(Layout):
    """After the parameters come the carried arrays. So each start has its own q, which is extrapolated with the rest.

    They count as fixed, since nothing is to be estimated or reported of them, but no value is held for them.
    """

    def __init__(
        self, data: Dataset, fixes: Iterable[Fix], carried: Iterable[Carried], sizes: Mapping[str, int]
    ) -> None:
        super().__init__(data, fixes)
        for array in carried:
            name, shape = array.key, tuple(sizes[dim] for dim in array.dims)
            self.dims[name], self.shapes[name] = array.dims, shape
            self.domains[name] = DOMAINS["positive" if array.in_logs else "real"]
            self.fixed[name], self.fixed_values[name] = np.ones(shape, dtype=bool), np.ones(shape)
            self.slices[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)
