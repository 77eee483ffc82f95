"""Wald tests that an estimate is 0."""

import numpy as np
import scipy

from ..cache import AnyModel, checked
from ..runtime.derived import with_nulls
from ..runtime.domains.registry import DOMAINS
from .result_file import Result
from .uncertainty import reported, stderr_of, value_of


def wald_tests(model: AnyModel, result: Result) -> Result:
    """A result's `z`, the estimate over its standard error, and its two-sided `p_values`, if it has errors.

    What cannot be negative has neither: 0 is the edge of its range, where z is not normal.
    """
    if (stderr := stderr_of(result)) is None:
        return {}
    found: Result = {"z": {}, "p_values": {}}
    for variable in reported(model.schema):
        name, domain = variable.name, DOMAINS[variable.domain]
        if variable.role == "derived":
            is_signed = _can_be_negative(model, name)
        else:
            is_signed = domain.low == -np.inf and not (domain.is_scale or domain.is_rate)
        z = value_of(result, name) / np.where(is_signed & (stderr[name] > 0), stderr[name], np.nan)
        found["z"][name], found["p_values"][name] = with_nulls(z), with_nulls(2 * scipy.special.ndtr(-np.abs(z)))
    return found


def _can_be_negative(model: AnyModel, derived: str) -> bool:
    from sympy import S

    from ..algebra.logs import is_nonnegative

    return not is_nonnegative(S(checked(model).derived[derived].value))
