"""The tests of jobs, again on the servers of an older Hadoop."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

JOB_TESTS = ("test_jobs.py", "test_managing.py", "test_rerun.py")


@pytest.mark.long
@pytest.mark.timeout(3600)
def test_jobs_run_on_hadoop_3_3_6():
    files = [Path(__file__).with_name(name) for name in JOB_TESTS]
    command = [sys.executable, "-m", "pytest", "-q", "-n", "0", "-m", "interop and not long", *files]
    env = {name: value for name, value in os.environ.items() if name != "MOHAIR_TEST_SECURE_HADOOP"}
    done = subprocess.run(command, env=env | {"HADOOP_VERSION": "3.3.6", "CI": "true"}, stdout=-1, text=True)
    assert done.returncode == 0, done.stdout
