"""The posterior at each row given the unit's earlier rows, in one pass forwards.

The E-step's own stages remove the latents that belong to one row. Those that link rows, along a chain or within a
group, are carried from row to row: as probabilities of states (`states`), or as normal moments (`normals`).
"""
