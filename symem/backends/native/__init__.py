"""The native back end: fused kernels, compiled with llvmlite."""
