"""What `simulate` returns."""

import os
from collections.abc import Sequence
from pathlib import Path

from mohair.sim.findings import Findings, RunFindings
from mohair.sim.results import JobResult
from mohair.sim.summary import Change, Summary


class Run:
    """The trace under one queue file. `jobs` are in the order of submission, and `changes` are from the first run."""

    name: str
    jobs: Sequence[JobResult]
    summary: Summary
    changes: Sequence[Change]

    def __init__(self, findings: RunFindings) -> None:
        self.name = findings.name
        self.jobs = findings.result.jobs
        self.summary = findings.summary
        self.changes = findings.changes


class Simulation:
    """The runs of one trace.

    `notes` say what was assumed or left out. As text, it is the summary that `mohair sim` prints.
    """

    runs: Sequence[Run]
    notes: Sequence[str]

    def __init__(self, findings: Findings) -> None:
        self.runs = [Run(run) for run in findings.runs]
        self.notes = findings.notes
        self._findings = findings

    def __str__(self) -> str:
        from mohair.sim.report.text import as_text

        return as_text(self._findings)

    def write(self, directory: str | os.PathLike[str]) -> None:
        """Write the report, the summary and each run's tables. With several runs, those go in a directory for each."""
        from mohair.sim.report.files import write_all

        write_all(self._findings, Path(directory))
