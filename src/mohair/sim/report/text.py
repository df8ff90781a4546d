"""The summary for a terminal."""

from collections.abc import Iterator, Sequence

from mohair.sim.findings import Findings, RunFindings
from mohair.sim.report import words

_MAX_ROWS = 20
_MAX_REASONS = 3


def as_text(findings: Findings) -> str:
    runs = findings.runs
    rows = words.headline_rows(runs)
    if len(runs) == 1:
        return "\n\n".join([words.setting(findings), _table(rows), "\n".join(_details(runs[0]))])
    blocks = [words.setting(findings), _table([["", *(run.name for run in runs)], *rows])]
    blocks += ["\n".join([f"With {run.name}:", *_details(run)]) for run in runs]
    return "\n\n".join(blocks + [words.verdict(run, runs[0]) for run in runs[1:]])


def _details(run: RunFindings) -> Iterator[str]:
    queues = run.summary.queues
    busiest = set(sorted(queues, key=lambda name: -queues[name].jobs)[:_MAX_ROWS])
    rows = [["QUEUE", "JOBS", "MEDIAN WAIT", "P95", "WORST", "PREEMPTED", "MOSTLY WAITED FOR"]]
    for name, queue in queues.items():
        if name in busiest:
            reason = next(iter(queue.waited_s), "-")
            rows.append([name[:60], f"{queue.jobs:,}", *words.spread(queue.wait_s), f"{queue.preempted:,}", reason])
    yield _table(rows)
    if len(queues) > _MAX_ROWS:
        yield f"summary.json has {len(queues) - _MAX_ROWS} more queues."
    if reasons := words.reasons(run.summary.overall):
        yield f"Jobs waited for: {', '.join(f'{cause} {part:.0%}' for cause, part in reasons)}."
    unfinished = words.unfinished(run)
    for job in unfinished[:_MAX_REASONS]:
        yield f"Job {_one_line(job.job)[:80]} is {job.state}: {_one_line(job.reason)}"
    if len(unfinished) > _MAX_REASONS:
        yield f"{len(unfinished) - _MAX_REASONS:,} more did not finish. The run's jobs.csv, under --out, says why."


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = [list(map(_one_line, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _one_line(text: str) -> str:
    return " ".join(text.split())
