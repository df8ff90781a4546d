"""What the parts of one run share."""

import tempfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.interop.hadoop import compile_probes


@dataclass
class Workbench:
    scratch: Path
    quick: bool  # A tiny run, which shows only that a part works.
    all_cases: bool = False  # Of a part that by default runs a sample.
    size: float = 0.1  # The share of its full size, for a part that takes one.

    def directory(self, name: str) -> Path:
        """A new and empty one, removed when the run ends."""
        return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=self.scratch))

    @cached_property
    def classes(self) -> Path:
        """The programs of tests/interop/java, compiled."""
        return compile_probes(self.directory("classes"))
