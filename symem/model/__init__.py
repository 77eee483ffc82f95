"""Tree -> checked model: dims, variables and log-densities."""

from .check import check_model
from .checked import CheckedModel
from .fixes import parse_fix

__all__ = ["CheckedModel", "check_model", "parse_fix"]
