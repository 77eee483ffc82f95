"""Scalar expressions over indexed arrays, and the sums, logarithms and derivatives of them."""
