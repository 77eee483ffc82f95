"""Variational EM by conjugacy: q is a product of factors, each found by another method from averaged potentials."""
