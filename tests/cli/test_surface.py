"""Scripts rely on these commands and options, so surface.txt may only gain lines."""

import re
from pathlib import Path

import click
import pytest

from tests.manual.pages import calls, commands, parse
from tests.surface.test_surface import assert_pinned

COMMANDS = dict(commands())


def described(parameter):
    if isinstance(parameter, click.Argument):
        name = f"{parameter.name.upper()}..." if parameter.nargs == -1 else parameter.name.upper()
        return name if parameter.required else f"{name} (optional)"
    kind = "|".join(getattr(parameter.type, "choices", ["VALUE"]))
    parts = {kind: not parameter.is_flag, "(required)": parameter.required, "(repeats)": parameter.multiple}
    return " ".join([", ".join(parameter.opts), *(part for part, applies in parts.items() if applies)])


def test_the_commands_and_options_are_those_that_were_promised():
    lines = [
        " ".join(("mohair", *path, *words))
        for path, command in COMMANDS.items()
        for words in [(), *((described(parameter),) for parameter in command.params)]
    ]
    assert_pinned(Path(__file__).with_name("surface.txt"), "\n".join([*lines, ""]))


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_help_explains_each_option_and_has_an_example_that_parses(path):
    command = COMMANDS[path]
    assert all(each.help for each in command.params if isinstance(each, click.Option))
    examples = re.sub(r"(?m)^ +", "", re.split(r"Examples?:", command.help)[1])
    assert path in [parse(arguments)[: len(path)] for arguments in calls(examples)]


def test_the_first_page_of_help_lists_every_command(own_mohair):
    listed = re.findall(r"(?m)^  ([a-z]+)  ", own_mohair("--help").stdout)
    assert listed == [path[0] for path in COMMANDS if len(path) == 1]


def test_a_mistyped_command_gets_an_error_and_not_a_cluster(own_mohair):
    assert "No such command 'stauts'" in own_mohair("stauts", code=2).stderr
    assert not Path(own_mohair.env["MOHAIR_HOME"]).exists()


@pytest.mark.parametrize(("typed", "ours"), [("start", "up"), ("run --cpus 2 true", "--vcores")])
def test_other_tools_words_lead_to_ours(own_mohair, typed, ours):
    assert f"Did you mean '{ours}'?" in own_mohair(*typed.split(), code=2).stderr


def test_no_summary_is_cut_short_in_help_or_in_a_shells_menu():
    assert not [path for path, command in COMMANDS.items() if path and command.get_short_help_str().endswith("...")]
