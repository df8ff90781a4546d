"""The top-level command, which lists the others and imports each when it is named."""

from contextlib import suppress
from importlib import import_module

import click

from mohair import __version__

INTERRUPTED = 130

# The headings of `--help`, and each command under them with its module.
_SECTIONS = {
    "Jobs": {
        "run": "run",
        "rerun": "rerun",
        "apps": "apps",
        "status": "status",
        "top": "top",
        "logs": "logs",
        "fetch": "fetch",
        "exec": "exec",
        "forward": "forward",
        "wait": "wait",
        "why": "why",
        "hold": "queueing",
        "release": "queueing",
        "priority": "queueing",
        "kv": "kv",
        "kill": "apps",
    },
    "The local cluster": {"up": "lifecycle", "down": "lifecycle", "env": "lifecycle"},
    "Any cluster": {
        "login": "login",
        "logout": "login",
        "nodes": "nodes",
        "queues": "queues",
        "usage": "usage",
        "doctor": "doctor",
    },
    "Several machines": {"manager": "manager", "node": "node", "token": "token", "drain": "nodes"},
    "More": {"record": "record", "sim": "sim", "tune": "tune", "broker": "broker", "completion": "completion"},
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}

# Other tools' words for what is here. By spelling alone, click would take --cpus for --gpus, and start for status.
_SUGGESTED_COMMANDS = {
    "submit": "run",
    "ssh": "exec",
    "port-forward": "forward",
    **dict.fromkeys(("list", "ls", "ps", "jobs", "application"), "apps"),
    **dict.fromkeys(("cancel", "rm"), "kill"),
    "start": "up",
    "stop": "down' or 'kill",
    "help": "--help",
    "version": "--version",
}
_SUGGESTED_OPTIONS = {"--cpus": "--vcores", "--cpu": "--vcores", "--cores": "--vcores", "-d": "--detach"}


def _with_full_summary(command: click.Command) -> click.Command:
    """Give a command and its subcommands their whole summaries, which click would cut to 45 letters."""
    command.short_help = command.get_short_help_str(200)
    for each in getattr(command, "commands", {}).values():
        _with_full_summary(each)
    return command


class _Commands(click.Group):
    """The top-level group, which imports each command when it is named."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in _SUGGESTED_COMMANDS and not ctx.resilient_parsing:
            ctx.fail(f"No such command '{cmd_name}'. Did you mean '{_SUGGESTED_COMMANDS[cmd_name]}'?")
        # For an unknown name all are loaded, so that click can suggest the nearest.
        for name in [cmd_name] if cmd_name in _MODULES else _MODULES:
            self.add_command(_with_full_summary(getattr(import_module(f"{__package__}.{_MODULES[name]}"), name)))
        return self.commands.get(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULES))
        for heading, names in _SECTIONS.items():
            commands = {name.ljust(width): command for name in names if (command := self.get_command(ctx, name))}
            with formatter.section(heading):
                formatter.write_dl([(name, command.get_short_help_str()) for name, command in commands.items()])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="mohair")
def mohair() -> None:
    """Apache Hadoop YARN in Python, with no JVM.

    \b
    Example:  mohair run -n 4 -- python3 -c "print('hi')"
    """


def _with_suggestion(error: click.ClickException) -> click.ClickException:
    """Name Mohair's option where the user gave another tool's."""
    if isinstance(error, click.NoSuchOption) and error.ctx:
        ours = _SUGGESTED_OPTIONS.get(error.option_name)
        if any(ours in parameter.opts for parameter in error.ctx.command.params):
            return click.UsageError(f"No such option '{error.option_name}'. Did you mean '{ours}'?", error.ctx)
    return error


def parse_and_run() -> int | None:
    """Run the command that the arguments name, and return its exit code."""
    try:
        return mohair(prog_name="mohair", standalone_mode=False)  # type: ignore[no-any-return]
    except click.Abort:
        return INTERRUPTED
    except click.ClickException as error:
        with suppress(OSError):
            _with_suggestion(error).show()
        return error.exit_code
