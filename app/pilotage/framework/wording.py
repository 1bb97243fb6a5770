"""Phrases that stay short however large the cluster is."""

from collections.abc import Iterable


def some_of(names: Iterable[str], most: int = 3) -> str:
    """The first names, and how many are left out: `a, b, c and 2 more`."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
