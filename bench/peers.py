"""Times the same small jobs on one of Mohair, Slurm, HyperQueue and xargs: `python -m bench.peers NAME DIR SCALE`.

Slurm and HyperQueue listen on every interface, so `bench.jobs` runs this in a network namespace of its own.
"""

import contextlib
import json
import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from mohair import Job, connect

SLOTS = 8
COMMAND = Path(sys.executable).with_name("mohair")


def call(*command, **options):
    return subprocess.run(
        list(map(str, command)), check=True, capture_output=True, text=True, timeout=600, **options
    ).stdout


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def median_ms(work):
    work()
    return 1000 * statistics.median(seconds(work) for _ in range(9))


def until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.05)


def floor(scratch, scale):
    count = int(2000 * scale)
    return {
        "instances_per_s": count / seconds(lambda: call("xargs", "-P", SLOTS, "-n", 1, "true", input="x\n" * count))
    }


def mohair(scratch, scale):
    os.environ["MOHAIR_HOME"] = str(scratch / "mohair")
    call(COMMAND, "up", "--detach", "--set", f"yarn.nodemanager.resource.cpu-vcores={SLOTS}")
    try:
        instances, jobs = int(2000 * scale), int(100 * scale)
        figures = {"one_job_ms": median_ms(lambda: call(COMMAND, "run", "--", "true"))}
        figures["instances_per_s"] = instances / seconds(lambda: call(COMMAND, "run", "-n", instances, "--", "true"))
        with connect() as cluster:
            figures["one_job_from_python_ms"] = median_ms(lambda: cluster.submit(Job(["true"])).wait())
            took = seconds(lambda: [app.wait() for app in [cluster.submit(Job(["true"])) for _ in range(jobs)]])
        return figures | {"jobs_per_s": jobs / took}
    finally:
        call(COMMAND, "down")


@contextlib.contextmanager
def daemon(*command):
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def slurm_controller(scratch, nodes=""):
    """With the settings of Slurm's guide to high throughput: no accounting, no cgroups, no pause between passes."""
    host = socket.gethostname().split(".")[0]
    (scratch / "spool").mkdir()
    (scratch / "key").write_bytes(os.urandom(128))
    (scratch / "key").chmod(0o600)
    (scratch / "slurm.conf").write_text(f"""
ClusterName=race
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={scratch}/munge.socket
StateSaveLocation={scratch}/state
SlurmdSpoolDir={scratch}/spool
SlurmctldPidFile={scratch}/slurmctld.pid
SlurmdPidFile={scratch}/slurmd.pid
SlurmctldDebug=error
SlurmdDebug=error
SlurmdParameters=config_overrides
CommunicationParameters=NoInAddrAny
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
MaxArraySize=100001
MaxJobCount=200000
NodeName={host} NodeAddr=127.0.0.1 CPUs={SLOTS}
{nodes}
PartitionName=all Nodes=ALL Default=YES
""")
    os.environ["SLURM_CONF"] = str(scratch / "slurm.conf")
    munge = [f"--{option}={scratch}/munge.{option}" for option in ("socket", "pid-file", "seed-file")]

    with daemon("munged", "-Ff", f"--key-file={scratch}/key", *munge):
        until((scratch / "munge.socket").exists)
        with daemon("slurmctld", "-D"):
            yield


def slurm(scratch, scale):
    with slurm_controller(scratch), daemon("slurmd", "-D"):
        until(lambda: "idle\n" in subprocess.run(["sinfo", "-ho", "%t"], capture_output=True, text=True).stdout)
        return {"one_job_ms": median_ms(lambda: call("srun", "true"))}


def slurm_listings(scratch, scale):
    """For `bench.squeue`. The jobs are held, and the nodes have no daemons."""
    jobs, addresses = round(100_000 * scale), [f"127.1.{n // 250}.{n % 250 + 1}" for n in range(round(5000 * scale))]
    nodes = (f"NodeName=n{number} NodeAddr={address} State=DOWN" for number, address in enumerate(addresses))
    with slurm_controller(scratch, "\n".join(nodes)):
        until(lambda: not subprocess.run(["sinfo"], capture_output=True).returncode)
        call("xargs", "-P", 2, "-n", 1, "sbatch", "--hold", "--wrap", input="true\n" * jobs)
        assert len(call("squeue", "-h").splitlines()) == jobs
        commands = {"all": ["squeue"], "one": ["scontrol", "show", "job", jobs], "nodes": ["sinfo", "-N"]}
        return {name: median_ms(lambda words=words: call(*words)) for name, words in commands.items()}


def hyperqueue(scratch, scale):
    """Each task's output goes to files, as Mohair's does. There is no journal, so nothing survives a crash."""
    import hyperqueue as hq
    from hyperqueue.cluster import WorkerConfig

    def job(count):
        made = hq.Job(default_workdir=str(scratch))
        for _ in range(count):
            made.program(["true"], stdout="%{JOB_ID}-%{TASK_ID}.stdout", stderr="%{JOB_ID}-%{TASK_ID}.stderr")
        return made

    with hq.LocalCluster(str(scratch / "server"), WorkerConfig(cores=SLOTS)) as cluster:
        client = cluster.client()

        def took(*sizes):
            """Its wait polls once a second, so the end is taken to be the making of the last output file."""
            began = time.time()
            assert client.wait_for_jobs([client.submit(job(size)) for size in sizes])
            return max(path.stat().st_ctime for path in scratch.glob("*.stdout")) - began

        tasks, jobs = int(2000 * scale), int(100 * scale)
        took(1)
        return {"instances_per_s": tasks / took(tasks), "jobs_per_s": jobs / took(*[1] * jobs)}


if __name__ == "__main__":
    name, directory, scale = sys.argv[1:]
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "add", "127.0.0.2/8", "dev", "lo")  # With only 127.0.0.1, Slurm resolves no name.
    os.chdir(directory)
    peer = {each.__name__: each for each in (floor, mohair, slurm, slurm_listings, hyperqueue)}[name]
    Path("figures").write_text(json.dumps(peer(Path(directory), float(scale))))
