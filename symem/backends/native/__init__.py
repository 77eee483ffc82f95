"""The native back end: fused kernels, compiled with llvmlite.

`statements` restates each step in a few primitive operations, and `stages` splits a routine into runs that can be
fused. For each run, `plan` decides what is recomputed and what is stored, `tiling` fits the loops to the registers,
`nests` and `memory` write the code, and `kernel` wraps it in a function of arrays.
"""

from .jit import native_available

__all__ = ["native_available"]
