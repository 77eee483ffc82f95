"""Schedule -> callables: lambdified numpy, native kernels, or a standalone module."""
