"""Connected components."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def connected(items: Sequence[Item], links: Iterable[Collection[Item]]) -> list[list[Item]]:
    """The items in groups, two being together if a chain of links joins them. Order is kept."""
    group_of = {item: frozenset([item]) for item in items}
    for link in links:
        joined = frozenset(member for item in link if item in group_of for member in group_of[item])
        group_of.update(dict.fromkeys(joined, joined))
    return [[item for item in items if item in group] for group in dict.fromkeys(group_of[item] for item in items)]
