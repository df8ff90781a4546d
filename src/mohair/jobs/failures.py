"""Says why an instance or a master failed, in the same words on Mohair and on Hadoop."""

import re

from mohair.jobs.plan import Outcome
from mohair.model.records import ApplicationReport, ContainerStatus, ExitStatus, FinalStatus

TIMED_OUT = 124  # As timeout(1) has it.
NEVER_FITS = 2

_KILLED = 137
_TERMINATED = 143
_LAST_LINES = 20
_HADOOPS_TAIL = re.compile(r"Last \d+ bytes of (?:stderr|prelaunch\.err) :\n")
_OVER_MEMORY = (ExitStatus.OVER_MEMORY, ExitStatus.OVER_VIRTUAL_MEMORY)


def of_instance(who: str, status: ContainerStatus) -> Outcome:
    """Return the outcome of a job that fails because this instance did."""
    code = status.exit_status
    if code > 0:
        summary = f"{who} failed with exit code {code}."
        return Outcome(FinalStatus.FAILED, min(code, 255), summary, _last_output(status.diagnostics))
    # Hadoop stamps each part with the time, and may add a table of processes or a stack trace.
    why = re.split(r"\nDump of the process-tree|\n\s+at ", re.sub(r"\[\d{4}-[\d :.-]+\]", "", status.diagnostics))[0]
    summary = f"{who} failed with exit status {code}. {why.strip().rstrip('.')}."
    return Outcome(FinalStatus.FAILED, _KILLED if code in _OVER_MEMORY else 1, summary)


def of_application(report: ApplicationReport) -> Outcome:
    """Work out a job's outcome from its report, for a caller who did not hear it from the master."""
    status, said = report.final_status, report.diagnostics.strip()
    if status is FinalStatus.SUCCEEDED:
        return Outcome(status, 0)
    if status is FinalStatus.KILLED:
        return Outcome(status, TIMED_OUT if said.startswith("Killed because it ") else _TERMINATED, said)
    if ours := re.match(r"Instance [^\n]*? failed with exit (?:code|status) (-?\d+)\.", said):
        code = int(ours[1])
        return Outcome(status, _KILLED if code in _OVER_MEMORY else min(max(code, 1), 255), said)
    if last_words := re.findall(r"^mohair: (the job's master .*)", said, re.MULTILINE):
        return Outcome(status, 1, last_words[-1])
    if _HADOOPS_TAIL.search(said) and (last_output := _last_output(said.partition("\nFor more detailed output")[0])):
        return Outcome(status, 1, f"{said.splitlines()[0]}\n{last_output}")
    return Outcome(status, 1, said)


def _last_output(diagnostics: str) -> str:
    *before, tail = _HADOOPS_TAIL.split(diagnostics)
    if before:
        lines = ["The end of its stderr:", *tail.rstrip().splitlines()] if tail.strip() else []
    else:
        lines = diagnostics.splitlines()[1:]  # Mohair's node gives the code, then a heading, then the output.
    return "\n".join(lines[:1] + lines[1:][-_LAST_LINES:])
