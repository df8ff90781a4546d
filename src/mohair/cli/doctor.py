"""The command `doctor`."""

import sys
from contextlib import ExitStack
from pathlib import Path

import click

from mohair.cli import options
from mohair.cli.target import target
from mohair.cli.terminal import escaped, print_json, print_text
from mohair.config.discovery import named_directory
from mohair.model.errors import InputError


@click.command()
@options.conf
@options.as_json
def doctor(conf: Path | None, as_json: bool) -> None:
    """Check that this machine can run jobs on a cluster.

    It submits nothing. It exits with 1 if a step fails, and that step says what to do.

    \b
    Example:  mohair doctor --conf /etc/hadoop/conf
    """
    import asyncio

    from mohair.client.doctor import Finding, check

    async def run(directory: Path) -> list[Finding]:
        findings = []
        async for finding in check(directory):
            findings.append(finding)
            if not as_json:
                detail = escaped(finding.detail).replace("\n", "\n" + " " * 20)
                print_text(f"{finding.step:<11}{finding.outcome:<9}{detail}")
        return findings

    with ExitStack() as stack:
        try:
            directory, _ = stack.enter_context(target(conf))
        except InputError:
            if not (named := named_directory(conf)):
                raise
            directory = named  # The first step will meet the same fault, and report it.
        findings = asyncio.run(run(directory))
    if as_json:
        print_json(findings)
    if any(finding.outcome == "failed" for finding in findings):
        sys.exit(1)
