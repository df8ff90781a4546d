"""With MOHAIR_COMPILE=1, a wheel also holds the scheduler's busiest modules, compiled by mypyc.

Python prefers a compiled module to the source beside it. Other wheels and editable installs are plain Python.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# What a grant and a release pass through. mypyc cannot compile a module that defines a msgspec Struct.
COMPILED = [
    *("accounting", "admission", "engine", "schedulable", "sizing", "state", "tree"),
    *("allocator/app_search", "allocator/backfill", "allocator/locality", "allocator/placer", "allocator/search"),
    *("allocator/demands", "allocator/exemptions", "allocator/gang_order", "allocator/planning", "allocator/prefilter"),
    *("allocator/streaks", "indexes/free_index", "indexes/ranking", "indexes/user_ranking", "search_cache"),
    *("interface/applications", "interface/base", "interface/containers", "interface/nodes", "interface/questions"),
    *("explain/obstacles", "policies/capacity/owed_gangs"),  # Only compiled classes can extend a compiled `Filter`.
    *("policy", "policies/default", "policies/fifo", "policies/capacity/policy", "policies/fair/policy"),
]

_SETUP = """\
from mypyc.build import mypycify
from setuptools import setup

setup(packages=[], ext_modules=mypycify({sources!r}, group_name="mohair.scheduler.compiled", debug_level="0"))
"""


def _is_wanted() -> bool:
    return os.environ.get("MOHAIR_COMPILE") == "1"


class Compile(BuildHookInterface):
    _scratch: tempfile.TemporaryDirectory[str] | None = None

    def dependencies(self) -> list[str]:
        return ["msgspec", "mypy~=2.5", "setuptools"] if _is_wanted() else []

    def initialize(self, version: str, build_data: dict) -> None:
        if version == "editable" or not _is_wanted():
            return
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name)
        # A copy of only the pure layers, so that mypy needs none of the other dependencies.
        for package in ("model", "scheduler"):
            shutil.copytree(Path(self.root, "src", "mohair", package), scratch / "mohair" / package)
        (scratch / "mohair" / "__init__.py").touch()
        (scratch / "setup.py").write_text(_SETUP.format(sources=[f"mohair/scheduler/{name}.py" for name in COMPILED]))
        subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "--build-lib", "made"], cwd=scratch, check=True)
        for path in (scratch / "made").rglob("*.so"):
            build_data["force_include"][str(path)] = str(path.relative_to(scratch / "made"))
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version: str, build_data: dict, artifact_path: str) -> None:
        if self._scratch:
            self._scratch.cleanup()
