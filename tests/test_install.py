"""Mohair as a user gets it, away from the checkout and with no Java on the path."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_first_command_works_once_installed(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    scripts = tmp_path / "venv" / "bin"
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([scripts / "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    subprocess.run(
        [scripts / "pip", "install", "-q", "--only-binary", "protobuf,uvloop,msgspec", requirement], check=True
    )
    (scripts / "cat").symlink_to(shutil.which("cat"))
    options = {"cwd": tmp_path, "env": {"PATH": os.fspath(scripts), "HOME": os.fspath(tmp_path)}, "text": True}
    try:
        said = subprocess.check_output(["mohair", "run", "-n", "4", "--", "python", "-c", "print('hi')"], **options)
    finally:
        subprocess.run(["mohair", "down"], check=True, **options)
    assert said == "hi\n" * 4
