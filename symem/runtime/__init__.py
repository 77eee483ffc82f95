"""Callables + arrays -> fit.

`symem compile` joins these modules into one file. So they import only the standard library, numpy, scipy and one
another (by relative imports of names, at the top, with no cycle), and no two define the same top-level
name.
"""
