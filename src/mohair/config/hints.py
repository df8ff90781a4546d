"""Suggestions for misspelt names."""

from collections.abc import Collection


def hint(word: str, known: Collection[str], cutoff: float = 0.75) -> str:
    """The end of a message that suggests the nearest known name, or nothing if none is as similar as `cutoff`."""
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower()[:200], by_lower, n=1, cutoff=cutoff)
    return f"; did you mean {by_lower[nearest[0]]}?" if nearest and by_lower[nearest[0]] != word else ""
