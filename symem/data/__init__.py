"""Files, frames and dicts -> Dataset."""

from .loading import load_dataset
from .table import ReadOptions

__all__ = ["ReadOptions", "load_dataset"]
