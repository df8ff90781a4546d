"""Mohair as a user gets it, away from the checkout and with no Java on the path."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.manual.pages import ROOT, block


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["uv", "pip"])
def test_the_readmes_first_commands_work_in_a_fresh_clone(tool, tmp_path):
    if not shutil.which(tool):
        pytest.skip(f"needs {tool}")
    script = block("README", "uv run pytest") if tool == "uv" else block("README", "python3 -m venv")
    subprocess.run(["git", "clone", "-q", ROOT, tmp_path / "clone"], check=True)
    env = {name: value for name, value in os.environ.items() if not name.startswith(("VIRTUAL_ENV", "PYTEST_"))}
    env |= {"MOHAIR_HOME": os.fspath(tmp_path / "home"), "PYTEST_ADDOPTS": "-n 0 tests/model"}  # We are the rest.
    try:
        said = subprocess.check_output(["bash", "-ec", script], cwd=tmp_path / "clone", env=env, text=True)
    finally:
        subprocess.run([sys.executable, "-m", "mohair", "down"], env=env, check=True)
    assert "hi\n" * 4 in said
    assert " passed" in said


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
