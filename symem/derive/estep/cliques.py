"""The order in which a row's discrete latents are summed out, so that each sum is over few joint states."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import combinations

from ...algebra.nodes import Index
from ...runtime.schema import COUNTS
from ..joint.latents import Latent


def next_to_sum(latents: Sequence[Latent], scopes: Iterable[frozenset[Index]]) -> list[Latent]:
    """The latents of the next bucket, where `scopes` are the states that each potential holds.

    A latent's clique is every state that shares a potential with it. The one that is chosen has the fewest pairs in
    its clique that share none as yet (min-fill). With it go all the latents whose own cliques lie inside that one.
    """
    neighbours: dict[Index, set[Index]] = {}
    for scope in set(scopes):
        for state in scope:
            neighbours.setdefault(state, set()).update(scope)
    cliques = {latent: neighbours[latent.state()] for latent in latents}

    def cost(clique: set[Index]) -> tuple[int, int, int]:
        fill = sum(b not in neighbours[a] for a, b in combinations(clique, 2))
        return fill, sum(state.dim.startswith(COUNTS) for state in clique), len(clique)

    chosen = min(cliques.values(), key=cost)
    return [latent for latent in latents if cliques[latent] <= chosen]
