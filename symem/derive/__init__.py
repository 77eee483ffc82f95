"""Checked model -> `Derivation`: the log joint, the E-step, Q and the updates."""

from .assembly import derive
from .derivation import Derivation, Gaps

__all__ = ["Derivation", "Gaps", "derive"]
