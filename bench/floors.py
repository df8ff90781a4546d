"""What the parts that move data share: their two clusters, their inputs, and a row that is judged against a floor."""

import os
import random
import resource
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.table import rounded
from bench.workbench import Workbench
from mohair.system.files import remove_tree
from tests.access.support import Secured
from tests.recovery.rack import Rack, loopback_addresses
from tests.support import Mohair
from tests.web.support import Web

HEADER = (
    "| Measure | Floor | Its time (s) | Mohair (s) | Times the floor | On a hundredth (s) | Processor (s) "
    "| Memory (MiB) | Longest stall (ms) | Met |\n|---|---|--:|--:|--:|--:|--:|--:|--:|---|"
)
METHOD = """
Each is timed once on a local cluster, and once as a user with a token on a manager and a node that have a secret, and
so encrypt all of it. There a floor that moves bytes does so through `ssh`, as that ships. The sizes are those of
`--size 1`; the default is a tenth. Each is also timed on a hundredth of its size. Files are in the page cache. What
arrives is compared with the floor's bytes. The processor's time is that of the command and the cluster together.
Memory is the command's most, or what a daemon has afterwards if that is more. A stall is the longest that the manager
took to answer on its web port, which is asked 20 times a second. A row has met its goal within 3 times its floor.
"""
GB = 10**9

_GOAL_TIMES = 3
_PROBE_S = 0.05
_WORDS = [random.Random(number).randbytes(2 + number % 4).hex().encode() for number in range(2000)]


class Timing(NamedTuple):
    """One run of a script. `said` is its standard output."""

    said: str
    wall_s: float
    processor_s: float
    memory_mib: float
    stall_ms: float


class Pair(NamedTuple):
    """One measure at one size."""

    measure: str
    floor: str
    floor_s: float
    ours: Timing


def beside(theirs: Timing, measure: str, floor: str, ours: Timing) -> Pair:
    assert ours.said == theirs.said, f"{measure}: {ours.said[:200]!r} is not {theirs.said[:200]!r}"
    return Pair(measure, floor, theirs.wall_s, ours)


@dataclass(frozen=True)
class FloorRow:
    large: Pair
    small: Pair

    def __str__(self) -> str:
        measure, floor, floor_s, ours = self.large
        times = ours.wall_s / floor_s
        figures = floor_s, ours.wall_s, times, self.small.ours.wall_s, ours.processor_s, ours.memory_mib, ours.stall_ms
        verdict = "yes" if times <= _GOAL_TIMES else "**no**"
        return f"| {measure} | {floor} | {' | '.join(map(rounded, figures))} | {verdict} |"


class Cluster:
    """A cluster as its user has it. In a script, `mohair`, `yarn`, `python` and `get PATH` are that user's."""

    def __init__(self, command: Mohair, conf: Path, state: Path, daemons: list[int], token: str = "") -> None:
        self.command, self.state = command, state
        self.ssh = _ssh_to_here(command.directory) if token else ""
        self.directory = command.directory
        self._web, self._daemons = Web.of(conf), list(map(psutil.Process, daemons))
        python, bearer = shlex.quote(sys.executable), f"-H 'Authorization: Bearer {token}'" if token else ""
        self._prelude = f"""set -eo pipefail
            python() {{ {python} "$@"; }}; mohair() {{ python -m mohair "$@"; }}
            yarn() {{ python -m mohair.yarn_cli "$@"; }}
            get() {{ curl -sSf --noproxy '*' {bearer} "{self._web.url}$@"; }}
        """

    def run(self, script: str) -> Timing:
        """Run a script of bash in `directory`."""
        memory = self.directory / "memory"
        shell = "time", "-f", "%M", "-o", memory, "bash", "-c", self._prelude + script
        options = {"cwd": self.directory, "env": self.command.env, "stdin": subprocess.DEVNULL, "text": True}
        with self._probed() as waits_s:
            before_s, began = self._processor_s(), time.perf_counter()
            done = subprocess.run(shell, capture_output=True, check=False, **options)
            wall_s, processor_s = time.perf_counter() - began, self._processor_s() - before_s
        assert not done.returncode, f"{script}: {done.stderr[-2000:]}"
        memory_mib = max(int(memory.read_text()) << 10, *(each.memory_info().rss for each in self._daemons)) / 2**20
        return Timing(done.stdout.strip(), wall_s, processor_s, memory_mib, 1000 * max(waits_s, default=0))

    def compare(self, measure: str, script: str, floor: str, floor_script: str) -> Pair:
        """Time a script and its floor, which must say the same."""
        return beside(self.run(floor_script), measure, floor, self.run(script))

    def there(self, command: str) -> str:
        """Return the floor's way to run a command where the files are."""
        return f"{self.ssh} here {shlex.quote(f'cd {self.directory}; {command}')}" if self.ssh else f"({command})"

    def via(self, floor: str) -> str:
        return f"{floor} by `ssh`" if self.ssh else floor

    def last_job(self) -> str:
        return max(each["id"] for each in self.command.json("apps"))

    def _processor_s(self) -> float:
        total_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        for process in (each for top in self._daemons for each in (top, *top.children(recursive=True))):
            with suppress(psutil.Error):
                total_s += sum(process.cpu_times()[:4])
        return total_s

    @contextmanager
    def _probed(self) -> Iterator[list[float]]:
        waits_s, is_over = [], threading.Event()

        def probe() -> None:
            while not is_over.wait(_PROBE_S):
                began = time.perf_counter()
                self._web("/ws/v1/cluster/info")
                waits_s.append(time.perf_counter() - began)

        (thread := threading.Thread(target=probe)).start()
        try:
            yield waits_s
        finally:
            is_over.set()
            thread.join()


def _ssh_to_here(directory: Path) -> str:
    """Return an `ssh` command that starts its own server, which speaks only on a pipe and to a key that is made now."""
    key, config = directory / "ssh-key", directory / "ssh-config"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    if not os.geteuid():
        os.makedirs("/run/sshd", exist_ok=True)
    server = f"/usr/sbin/sshd -i -f /dev/null -h {key} -o AuthorizedKeysFile={key}.pub -o StrictModes=no"
    (directory / "known").write_text(f"here {key.with_suffix('.pub').read_text()}")
    config.write_text(
        f"ProxyCommand {server}\nIdentityFile {key}\nIdentitiesOnly yes\nUserKnownHostsFile {directory}/known\n"
    )
    return f"ssh -F {config}"


@contextmanager
def local(directory: Path, settings: dict[str, object]) -> Iterator[Cluster]:
    home = directory / "home"
    command = Mohair(directory, MOHAIR_HOME=str(home))
    with command.start("up", *(f"--set={key}={value}" for key, value in settings.items())) as daemon:
        try:
            daemon.stderr.readline()
            command("run", "--", "true")
            command.env["HADOOP_CONF_DIR"] = str(home / "conf")
            yield Cluster(command, home / "conf", home, [daemon.pid])
        finally:
            daemon.terminate()


@contextmanager
def with_a_secret(directory: Path, settings: dict[str, object]) -> Iterator[Cluster]:
    head, host = loopback_addresses(2)
    with Rack(directory, [head], [host], settings=settings) as rack:
        user = Secured(rack.conf, directory).user(psutil.Process().username())
        user.mohair("run", "--", "true")
        daemons = [each.process.pid for each in (*rack.managers, *rack.nodes)]
        yield Cluster(user.mohair, rack.conf, rack.nodes[0].directory, daemons, user.text)


CLUSTERS = {"local": local, "secret": with_a_secret}


def rows(
    bench: Workbench,
    pairs: Callable[[Cluster, float], Iterator[Pair]],
    settings: Callable[[Path], dict[str, object]] = lambda directory: {},
    clusters: tuple[str, ...] = tuple(CLUSTERS),
) -> Iterator[FloorRow]:
    """Take some measures on each cluster, at a hundredth of the size and then at all of it. Each has a new cluster."""
    size = 1e-4 if bench.quick else bench.size
    for name in clusters:
        taken = []
        for share in (size / 100, size):
            directory = bench.directory(name)
            with CLUSTERS[name](directory, settings(directory)) as cluster:
                taken.append([pair._replace(measure=f"{pair.measure}, {name}") for pair in pairs(cluster, share)])
            remove_tree(directory)
        yield from (FloorRow(large, small) for small, large in zip(*taken, strict=True))


def text(size_bytes: int, seed: int = 0) -> bytes:
    """Return lines of words, which compress about as well as programs and logs do."""
    words = random.Random(seed).choices(_WORDS, k=size_bytes // 7 + 12)
    lines = (b" ".join(words[at : at + 10]) for at in range(0, len(words), 10))
    return b"\n".join(lines)[: size_bytes - 1] + b"\n"


def make_tree(top: Path, files: int, size_bytes: int) -> None:
    """Make files of text in directories of 20. Their lengths vary widely, and come to about `size_bytes`."""
    files, lengths, stock = max(files, 1), random.Random(0), text(8 << 20)
    weights = [lengths.lognormvariate(0, 1.5) for _ in range(files)]
    scale = size_bytes / sum(weights)
    for number, weight in enumerate(weights):
        (directory := top / f"package_{number // 400}" / f"module_{number // 20}").mkdir(parents=True, exist_ok=True)
        whole, rest = divmod(int(weight * scale), len(stock))
        start = lengths.randrange(len(stock) - rest)
        (directory / f"file_{number}.py").write_bytes(stock * whole + stock[start : start + rest])


def make_file(path: Path, size_bytes: int) -> None:
    block = text(1 << 20)
    with path.open("wb") as file:
        file.writelines(block[: size_bytes - at] for at in range(0, size_bytes, len(block)))
