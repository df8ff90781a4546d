import os
import subprocess
import sys

import pytest

from bench.compiled import ROOT, compiled_copy


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_the_compiled_scheduler_passes_the_same_tests(tmp_path):
    options = {"cwd": ROOT, "env": os.environ | {"PYTHONPATH": str(compiled_copy(tmp_path))}, "text": True}
    where = "from mohair.scheduler.allocator import search; print(search.__file__, end='')"
    assert subprocess.check_output([sys.executable, "-c", where], **options).endswith(".so")
    tests = [
        "tests/scheduler",
        "tests/manager",
        "tests/faults",
        "tests/web/test_cluster.py",
        "tests/jobs/test_bundle.py",
    ]
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-n", "0", *tests], check=True, **options)
