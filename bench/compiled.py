"""Mohair as `MOHAIR_COMPILE=1 pip install .` makes it."""

import os
import subprocess
import zipfile
from functools import cache
from pathlib import Path

from tests.interop.hadoop import ROOT


@cache
def compiled_copy(scratch: Path) -> Path:
    """A directory to put on PYTHONPATH. Building it needs a C compiler, and takes about half a minute."""
    place = scratch / "compiled"
    command = [os.environ.get("UV", "uv"), "build", "--quiet", "--wheel", "--out-dir", place, ROOT]
    subprocess.run(command, env=os.environ | {"MOHAIR_COMPILE": "1"}, check=True)
    (wheel,) = place.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(place)
    return place
