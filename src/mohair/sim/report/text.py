"""The summary for a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from mohair.sim.findings import Findings, RunFindings
from mohair.sim.report import words
from mohair.sim.summary import QueueSummary

_MAX_ROWS = 20
_MAX_REASONS = 3


def as_text(findings: Findings) -> str:
    runs = findings.runs
    rows = words.headline_rows(runs)
    if len(runs) == 1:
        return "\n\n".join(
            [words.setting(findings), table(rows), "\n".join(_details(runs[0])), *accuracy_blocks(findings)]
        )
    blocks = [words.setting(findings), table([["", *(run.name for run in runs)], *rows])]
    blocks += ["\n".join([f"With {run.name}:", *_details(run)]) for run in runs]
    return "\n\n".join(blocks + accuracy_blocks(findings) + [words.verdict(run, runs[0]) for run in runs[1:]])


def accuracy_blocks(findings: Findings) -> list[str]:
    """What really happened beside the replay, if the trace says."""
    rows, more = words.accuracy_rows(findings, _MAX_ROWS)
    if not rows:
        return []
    lines = [words.accuracy_caption(findings), table([[each.upper() for each in words.ACCURACY_HEADINGS], *rows])]
    return ["\n".join(lines + [f"Those are the least accurate. summary.json has {more} more."] * bool(more))]


def _details(run: RunFindings) -> Iterator[str]:
    yield from _queue_table("QUEUE", run.summary.queues)
    if run.summary.parents:
        yield from _queue_table("ALL UNDER", run.summary.parents)
    if reasons := words.reasons(run.summary.overall):
        yield f"Jobs waited for: {', '.join(f'{cause} {words.percent(part)}' for cause, part in reasons)}."
    unfinished = words.unfinished(run)
    for job in unfinished[:_MAX_REASONS]:
        yield f"Job {_one_line(job.job)[:80]} is {job.state}: {_one_line(job.reason)}"
    if len(unfinished) > _MAX_REASONS:
        yield f"{len(unfinished) - _MAX_REASONS:,} more did not finish. The run's jobs.csv, under --out, says why."


def _queue_table(heading: str, queues: Mapping[str, QueueSummary]) -> Iterator[str]:
    times = ["MEDIAN WAIT", "P95", "WORST", "MEAN TO FINISH", "P95"]
    rows = [[heading, "JOBS", *times, "PREEMPTED", "MOSTLY WAITED FOR"]]
    for name in words.worst_first([queues])[:_MAX_ROWS]:
        queue = queues[name]
        times = [*words.spread(queue.wait_s)[1:], *words.spread(queue.total_s)[::2]]
        rows.append([name[:60], words.job_count(queue), *times, f"{queue.preempted:,}", words.queue_reason(queue)])
    yield table(rows)
    if len(queues) > _MAX_ROWS:
        yield f"Those are the worst. summary.json has {len(queues) - _MAX_ROWS} more."


def table(rows: Sequence[Sequence[str]]) -> str:
    """Lay out rows in columns, each cell on one line."""
    cells = [list(map(_one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _one_line(text: str) -> str:
    return " ".join(text.split())
