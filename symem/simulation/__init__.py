"""Checked model + parameters -> data drawn from it."""

from .ancestral import simulate_dataset

__all__ = ["simulate_dataset"]
