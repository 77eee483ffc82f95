"""The printed algorithm as a short script in numpy and scipy.

`script` assembles it from the statements that `reading`, `e_step` and `m_step` write. Those turn each equation into
code with `printer`, and `layout` breaks that into readable lines. No file here knows a model or a kind of stage.
"""

from .script import plain_script

__all__ = ["plain_script"]
