"""Numerical tests of a derivation, on made-up data, against sums and integrals that are worked out without it."""

from .report import CheckReport, Finding
from .trials import check_derivation

__all__ = ["CheckReport", "Finding", "check_derivation"]
