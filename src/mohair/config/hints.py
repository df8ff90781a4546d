"""What somebody may have meant by a name that is not known."""

from collections.abc import Collection


def hint(word: str, known: Collection[str], likeness: float = 0.75) -> str:
    """The end of a message, or nothing if no other name is that much like it."""
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    nearest = get_close_matches(word.lower()[:200], by_lower, n=1, cutoff=likeness)
    return f"; did you mean {by_lower[nearest[0]]}?" if nearest and by_lower[nearest[0]] != word else ""
