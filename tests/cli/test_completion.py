"""Tab completion, through the shells' own scripts."""

import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mohair.client import Submission

PRESS_TAB = {
    "bash": 'eval "$(mohair completion bash)"; COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); '
    '_mohair_completion mohair; printf "%s\\n" "${{COMPREPLY[@]}}"',
    "fish": "mohair completion fish | source; complete --do-complete {line} | cut -f 1",
}


def offered(mohair, line, shell="bash"):
    script = PRESS_TAB[shell].format(words=shlex.join(line.split(" ")), line=shlex.quote(line))
    env = mohair.env | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(mohair.directory)}
    done = subprocess.run([shell, "-c", script], env=env, capture_output=True, text=True, check=True)
    assert not done.stderr
    return done.stdout.split()


@pytest.mark.parametrize("shell", PRESS_TAB)
def test_commands_and_options(mohair, shell):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    assert offered(mohair, "mohair st", shell) == ["status"]
    assert offered(mohair, "mohair queues check --node-m", shell) == ["--node-memory"]
    assert "python3" in offered(mohair, "mohair run -n 2 -- pytho", shell)


@pytest.mark.slow
def test_what_the_running_cluster_has(mohair, shared_cluster):
    with shared_cluster.client() as cluster:
        application = cluster.submit(Submission(name="two\nplain,lines"))
        assert str(application) in offered(mohair, "mohair kill ")
        cluster.kill(application)
    ids = offered(mohair, "mohair logs -f app")
    assert str(application) in ids
    assert all(each.startswith("application_") for each in ids)
    assert offered(mohair, "mohair run --queue ") == ["default"]
    assert offered(mohair, "mohair drain ") == ["127.0.0.1"]
    assert offered(mohair, "mohair drain 127.0.0.1 ") == []
    assert str(application) not in offered(mohair, "mohair kill ")


def test_tab_starts_no_cluster(own_mohair):
    assert offered(own_mohair, "mohair kill ") == []
    assert not Path(own_mohair.env["MOHAIR_HOME"]).exists()


def test_a_cluster_that_never_answers_offers_nothing(own_mohair, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        (tmp_path / "yarn-site.xml").write_text(
            "<configuration><property><name>yarn.resourcemanager.address</name>"
            f"<value>127.0.0.1:{silent.getsockname()[1]}</value></property></configuration>"
        )
        assert offered(own_mohair, f"mohair kill --conf {tmp_path} ") == []
