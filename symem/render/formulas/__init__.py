"""sympy expressions -> boxes -> Unicode text or LaTeX."""
