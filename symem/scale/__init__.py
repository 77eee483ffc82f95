"""Fits whose data is never in one memory: streamed from disk, or held by the workers of a cluster.

Both take the same steps. Chunks of the table are regrouped so that none splits a unit (`chunks`). A survey of them
gives a small sample that holds every level (`survey`). Each chunk is bound with the sample's levels (`binding`), and
becomes a partition over which every pass is a map and a sum (`engine`).
"""

from .engine import PartitionedEngine
from .opening import partitioned_engine

__all__ = ["PartitionedEngine", "partitioned_engine"]
