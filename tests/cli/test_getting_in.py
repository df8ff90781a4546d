"""`mohair run --stdin` and `--pty`, `mohair exec` and `mohair forward`, as a user at a terminal has them."""

import contextlib
import hashlib
import json
import os
import re
import select
import shlex
import signal
import socket
import subprocess
import sys
import termios
import urllib.request
from pathlib import Path

import pytest

from mohair.testing import YarnCluster
from tests.manual.pages import block
from tests.node.test_isolation import ANN, as_submitters, open_directory  # noqa: F401
from tests.recovery.rack import Rack, loopback_addresses
from tests.support import SMALL_NODE, Mohair, is_alive, pid_in, until

WAITS = "until [ -e done ]; do sleep 0.02; done"


@pytest.fixture
def job(mohair):
    job = mohair("run", "--detach", "--", "sh", "-c", WAITS).stdout.strip()
    yield job
    (mohair.directory / "done").touch()


class Seat:
    """A terminal, with a command in its foreground."""

    def __init__(self, mohair, *arguments):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (30, 100))
        self.modes, self.shown = termios.tcgetattr(self.slave), ""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.process = mohair.start(*arguments, env={"TERM": "vt220"}, start_new_session=True, **streams)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def expect(self, text):
        def is_shown():
            while select.select([self.master], [], [], 0)[0]:
                self.shown += os.read(self.master, 1 << 16).decode()
            return text in self.shown

        until(is_shown)

    def is_restored(self):
        return termios.tcgetattr(self.slave) == self.modes


def test_piped_input_arrives_whole_and_no_faster_than_it_is_read(mohair, tmp_path):
    data, sent = os.urandom(8 << 20), 0
    with mohair.start("run", "--stdin", "--", "sh", "-c", f"echo; {WAITS}; sha256sum", stdin=-1, text=False) as run:
        run.stdout.readline()
        os.set_blocking(run.stdin.fileno(), False)
        while sent < len(data) and select.select([], [run.stdin], [], 0.3)[1]:
            sent += os.write(run.stdin.fileno(), data[sent : sent + (1 << 16)])
        assert sent < 7 << 20
        (tmp_path / "done").touch()
        os.set_blocking(run.stdin.fileno(), True)
        assert run.communicate(data[sent:])[0].split()[0].decode() == hashlib.sha256(data).hexdigest()
    assert run.returncode == 0


def test_a_job_may_leave_its_input_unread_but_not_be_detached_from_it(mohair):
    with open("/dev/zero") as endless:
        assert mohair("run", "--stdin", "--", "sh", "-c", "head -c2; exit 3", stdin=endless, code=3).stdout == "\0\0"
    for flag in ("--stdin", "--pty"):
        assert "--detach" in mohair("run", flag, "--detach", "--", "cat", code=2).stderr


def test_a_terminal_has_the_callers_kind_and_size_and_a_debugger_works_in_it(mohair):
    code = "import os; print(os.environ['TERM'], *os.get_terminal_size()); x = 21\nbreakpoint()\nexit(x)"
    with contextlib.closing(Seat(mohair, "run", "--pty", "--", sys.executable, "-c", code)) as seat:
        seat.expect("vt220 100 30\r\n")
        seat.expect("(Pdb) ")
        termios.tcsetwinsize(seat.slave, (40, 90))
        os.write(seat.master, b"p x * 2, os.get_terminal_size()\rc\r")
        seat.expect("(42, os.terminal_size(columns=90, lines=40))")
        assert (seat.process.wait(), seat.is_restored()) == (21, True)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
@pytest.mark.parametrize("way", ["run", pytest.param("exec", marks=pytest.mark.slow)])
def test_the_terminal_is_restored_and_the_shell_ended_however_the_caller_ends(mohair, tmp_path, request, way, number):
    where = [request.getfixturevalue("job")] if way == "exec" else []
    with contextlib.closing(Seat(mohair, way, *where, "--pty", "--", "bash", "--norc")) as seat:
        until(lambda: not seat.is_restored())
        os.write(seat.master, b"echo $$ >pid\r")
        shell = pid_in(tmp_path / "pid")
        seat.process.send_signal(number)
        assert seat.process.wait() == (-number if number == signal.SIGKILL else 128 + number)
        until(lambda: seat.is_restored() and not is_alive(shell), timeout=20)  # Sooner than the job's grace.


def test_exec_is_a_filter_with_the_commands_exit_code(mohair, job):
    with mohair.start("exec", job.rpartition("_")[2], "--", "sh", "-c", "rev; echo no >&2; exit 5", stdin=-1) as run:
        assert (*run.communicate("abc\n"), run.returncode) == ("cba\n", "no\n", 5)
    assert mohair("exec", job, "--rank", "0", "echo", "--rank", "4", "--").stdout == "--rank 4 --\n"
    assert "has no rank 4" in mohair("exec", job, "--rank", "4", "--", "true", code=2).stderr


@pytest.mark.slow
def test_exec_passes_ctrl_c_on_and_ends_with_its_caller(mohair, job):
    script = "trap 'echo heard' INT; trap '' HUP; echo $$; while :; do sleep 0.02; done"
    with mohair.start("exec", job, "--", "sh", "-c", script) as run:
        pid = int(run.stdout.readline())
        run.send_signal(signal.SIGINT)
        assert run.stdout.readline() == "heard\n"
        run.kill()
    until(lambda: not is_alive(pid))
    with mohair.start("exec", job, "--", "yes") as run:
        run.stdout.readline()
        run.stdout.close()
        assert (run.wait(), run.stderr.read()) == (141, "")
    with mohair.start("exec", job, "--pty", "--", "bash", "--norc", stdin=-1) as run:  # Piped, its input ends.
        assert "/dev/pts/" in run.communicate("tty\n")[0]


@pytest.mark.slow
def test_a_terminal_session_under_tmux(mohair, tmp_path):
    def tmux(*arguments):
        command = ["tmux", "-f", os.devnull, "-S", "tmux.socket", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=mohair.env, check=True, text=True, stdout=-1).stdout

    def enter(line, then):
        tmux("send-keys", line, "Enter")
        shows(then)

    def shows(pattern):
        until(lambda: re.search(pattern, tmux("capture-pane", "-pJ").strip(), re.MULTILINE))

    mohair.env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    tmux("new-session", "-d", "-x", "100", "-y", "50", "bash --norc")
    try:
        command = block("getting-in", "mohair run --pty").strip()
        tmux(
            "send-keys",
            f'before=$(stty -g); {command}; echo "code $? $([ $before = $(stty -g) ] && echo same)"',
            "Enter",
        )
        enter("echo rank $MOHAIR_RANK; stty size", r"rank 0\n50 100$")
        tmux("resize-window", "-x", "120", "-y", "45")
        enter("stty size", r"^45 120$")
        enter("sh -c 'echo first; exec sleep 300'", r"^first$")
        tmux("send-keys", "C-z")
        shows(r"Stopped")
        enter("bg; jobs", r"Running")
        enter("fg", r"^sh -c .*'\Z")
        tmux("send-keys", "C-c")
        shows(r"\^C")
        enter("echo ended $?", r"^ended 130$")
        (tmp_path / "bug.py").write_text("x = 6\nbreakpoint()\nprint(x)")
        enter("python bug.py", r"^\(Pdb\)")
        enter("x *= 7", r"\*= 7\s+\(Pdb\)")
        enter("c", r"^42$")
        enter("exit 3", r"^code 3 same$")
    finally:
        tmux("kill-server")


@pytest.mark.slow
def test_a_command_and_its_terminal_are_the_submitters(open_directory, tmp_path):  # noqa: F811
    with YarnCluster(settings=SMALL_NODE | as_submitters(open_directory)) as cluster:
        mohair = Mohair(tmp_path, MOHAIR_HOME=str(cluster.conf_dir.parent), HADOOP_USER_NAME=ANN)
        job = mohair("run", "--detach", "--chdir", "/", "--", "sleep", "300").stdout.strip()
        assert mohair("exec", job, "--pty", "--", "sh", "-c", "id -un; stat -c %U $(tty)").stdout.split() == [ANN, ANN]


@pytest.mark.slow
def test_on_a_rack_a_command_outlasts_restarts_and_loses_no_byte(tmp_path):
    manager, node = loopback_addresses(2)
    with Rack(tmp_path, [manager], [node]) as rack:
        job = rack.mohair("run", "--detach", "--", "sleep", "300").stdout.strip()
        with rack.mohair.start("exec", job, "--", "sh", "-c", "echo $$; exec cat", stdin=-1) as run:
            pid = int(run.stdout.readline())
            for number, daemon in enumerate((*rack.nodes, *rack.managers)):
                daemon.stop(signal.SIGKILL)
                print(number, file=run.stdin, flush=True)
                daemon.start()
                assert run.stdout.readline() == f"{number}\n"
            run.kill()
        until(lambda: not is_alive(pid))
        with rack.mohair.start("run", "--stdin", "--", "rev", stdin=-1) as run:
            assert run.communicate("abc\n")[0] == "cba\n"
        rack.mohair("kill", job)


@pytest.mark.interop
def test_jupyter_through_forward(mohair, tmp_path):
    import websocket

    submitting, forwarding = block("getting-in", "jupyter server").splitlines()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    mohair.env |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    mohair.env |= {"JUPYTER_PORT_RETRIES": "0"}
    command = shlex.split(submitting.replace("8888", port))[1:]
    job = mohair(*command, "--allow-root").stdout.strip()
    with mohair.start(*shlex.split(forwarding.replace(" 1 8888", f" {job} {port}"))[1:]) as forward:
        try:
            address = forward.stdout.readline().strip()
            assert address != f"127.0.0.1:{port}"
            token = until(lambda: re.search(r"token=(\w+)", mohair("logs", job).stdout))[1]
            request = urllib.request.Request(f"http://{address}/api/kernels?token={token}", b"{}")
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
                path = f"/api/kernels/{json.load(response)['id']}/channels?token={token}"
            connection = socket.create_connection(("127.0.0.1", int(address.partition(":")[2])))
            with contextlib.closing(websocket.create_connection(f"ws://{address}{path}", socket=connection)) as kernel:
                header = {"msg_id": "1", "msg_type": "execute_request", "session": "s", "version": "5.3"}
                content = {"code": "import os; print(os.environ['MOHAIR_APPLICATION'])", "silent": False}
                kernel.send(json.dumps({"header": header, "parent_header": {}, "metadata": {}, "content": content}))
                while (message := json.loads(kernel.recv()))["msg_type"] != "stream":
                    pass
            assert message["content"]["text"].strip() == job
        finally:
            mohair("kill", job)
        assert (forward.wait(), f"{job} has ended" in forward.stderr.read()) == (0, True)
