"""The `mohair` command. Results go to standard output, and notes to standard error.

Each command imports the network stack only when it runs, so that `--help` and `up --detach` are quick.
"""

import os
import sys

import click

from mohair import __version__
from mohair.cli import applications, broker, doctor, drain, lifecycle, manager, node, queues, run, sim, token
from mohair.cli.terminal import note
from mohair.model.errors import InputError, MohairError

WRONG_CALL = 2
INTERRUPTED = 130


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mohair")
def mohair() -> None:
    """Apache Hadoop YARN in Python, with no JVM.

    \b
    Try:  mohair run -n 4 -- python -c "print('hi')"
    """


for _command in (
    *(run.run, lifecycle.up, lifecycle.down, lifecycle.env, queues.queues, queues.why, sim.sim),
    *(applications.apps, applications.status, applications.logs, applications.kill, applications.nodes),
    *(drain.drain, doctor.doctor, broker.broker),
    *(manager.manager, node.node, token.token),
):
    mohair.add_command(_command)


def main() -> None:
    try:
        sys.exit(mohair(prog_name="mohair", standalone_mode=False))
    except click.Abort:
        sys.exit(INTERRUPTED)
    except click.ClickException as error:
        error.show()
        sys.exit(error.exit_code)
    except MohairError as error:
        note(str(error))
        sys.exit(WRONG_CALL if isinstance(error, InputError) else 1)
    except OSError as error:
        note(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
        os._exit(1)  # Flushing a standard output that is full would only fail again, with a traceback.
