"""Schedule -> callables: lambdified numpy, native kernels, or a standalone module."""

from .engines import build_engine

__all__ = ["build_engine"]
