"""Callables + arrays -> fit.

`symem compile` joins these modules into one file. So they import only the standard library, numpy, scipy and one
another (as `from .module import name`, at the top, with no cycle), and no two define the same top-level name.
"""
