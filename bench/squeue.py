"""Slurm and Mohair each have 100 nodes and 2,000 waiting jobs, or with `--size 1` ten times as many, since `sbatch`
submits only some dozens a second. A time is the median of nine whole commands. Slurm's jobs are held, in one partition.
Mohair's cluster is that of the part `scale`.

It needs root, and Debian's `slurmctld`, `slurm-client` and `munge`.
"""

import json
import subprocess
import sys
from collections.abc import Iterator

from bench.large_cluster import Size, fill
from bench.peers import median_ms
from bench.scale import Cluster, running
from bench.table import PEER_HEADER, PeerRow
from bench.workbench import Workbench

HEADER = PEER_HEADER


def measure(bench: Workbench) -> Iterator[PeerRow]:
    scratch, scale = bench.directory("slurm"), 0.002 if bench.quick else bench.size / 5
    command = ["unshare", "--net", sys.executable, "-m", "bench.peers", "slurm_listings", scratch, str(scale)]
    subprocess.run(command, check=True)
    slurm = json.loads((scratch / "figures").read_text())
    fill(directory := bench.directory("squeue"), size := Size.of(scale))
    with running(directory, scale) as read:
        read(), read()
        cluster = Cluster(directory, size, read)
        for line, peer, figure in (
            ("apps --state waiting", "`squeue`", slurm["all"]),
            ("status WAITING_NUMBER", "`scontrol show job`", slurm["one"]),
            ("nodes", "`sinfo -N`", slurm["nodes"]),
        ):
            feature = cluster.command(line)
            yield PeerRow(f"{feature.title} (ms)", median_ms(feature.run), peer, figure, 1)
