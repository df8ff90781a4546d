"""What was assumed or left out, for the person who reads the result."""


class Notes:
    """Remarks on a run, each kept once, in the order in which they were first made."""

    def __init__(self) -> None:
        self._texts: dict[str, None] = {}

    def add(self, text: str) -> None:
        self._texts[text] = None

    def all(self) -> tuple[str, ...]:
        return tuple(self._texts)
