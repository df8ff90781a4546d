import json

from mohair.model.resources import GPU
from mohair.sim import simulate
from mohair.sim.notes import Notes
from mohair.sim.sls_settings import SlsSettings
from mohair.sim.traces import read_trace
from mohair.sim.traces.builder import TraceBuilder
from mohair.sim.traces.nodes import read_nodes


def task(seconds=10, count=1, **keys):
    """Keys are those after `container.`, with _ for a dot."""
    own = {f"container.{key.replace('_', '.')}": value for key, value in keys.items()}
    return {"count": count, "container.duration.ms": seconds * 1000, **own}


def job(name, *tasks, at=0, queue="a", kind="mapreduce", **keys):
    own = {"job.id": name, "job.start.ms": at * 1000, "job.queue.name": queue, "am.type": kind}
    return own | {"job.tasks": list(tasks or [task()])} | {key.replace("_", "."): value for key, value in keys.items()}


class Files:
    def __init__(self, directory):
        self.directory = directory

    def write(self, name, content):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def trace(self, *jobs):
        return self.write("trace.json", "\n".join(map(json.dumps, jobs)))

    def capacity(self, name="queues.xml", site=None, **keys):
        """Two queues, a and b, of half each. In a key, __ is a dot and _ a hyphen."""
        own = {"root.queues": "a,b", "maximum-am-resource-percent": 1}
        own |= {f"root.{queue}.{key}": n for queue in "ab" for key, n in (("capacity", 50), ("user-limit-factor", -1))}
        own |= {key.replace("__", ".").replace("_", "-"): value for key, value in keys.items()}
        return self.site(name, {f"yarn.scheduler.capacity.{key}": value for key, value in own.items()} | (site or {}))

    def site(self, name, settings):
        rows = (f"<property><name>{key}</name><value>{value}</value></property>" for key, value in settings.items())
        return self.write(name, f"<configuration>{''.join(rows)}</configuration>")

    def play(self, *jobs, nodes=1, **options):
        """The first run's results, by job. A node has 10 GiB."""
        return {each.job: each for each in simulate(self.trace(*jobs), nodes=nodes, **options).runs[0].jobs}

    def read(self, *contents, skips=False, seed=0, sls_settings=None, **columns):
        """The trace in these files. `notes` then has what was said of it."""
        texts = [each if isinstance(each, str | bytes) else json.dumps(each) for each in contents]
        paths = [self.write(f"trace{number or ''}", text) for number, text in enumerate(texts)]
        trace = read_trace(paths, TraceBuilder(sls_settings or SlsSettings(), notes := Notes(), columns, seed, skips))
        self.notes = " ".join(notes.all())
        return trace

    def nodes(self, content):
        path = self.write("nodes", content if isinstance(content, str) else json.dumps(content))
        machines = read_nodes(path, SlsSettings(), notes := Notes())
        self.notes = " ".join(notes.all())
        return machines


def durations(job):
    return [list(tasks.durations_ms) for tasks in job.tasks]


def containers(job):
    """How many containers a job has of each memory, vcores and GPUs."""
    return [(len(each.durations_ms), *amounts(each.shape.size)) for each in job.tasks]


def amounts(size):
    return size.memory_mib, size.vcores, size.get(GPU)
