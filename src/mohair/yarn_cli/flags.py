"""Parses a command's flags as Hadoop does: long names after one dash or two, each with the values that follow it."""

import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from mohair.model.errors import InputError
from mohair.net.session import Session

Flags = dict[str, list[str]]
Work = Callable[[Session, Flags], Awaitable[int | None]]

MANY = 1 << 30
STRAY = "stray"  # Among the flags, the words that are the value of none.
_GENERIC = ("D", "conf", "clusterId")  # The last names a cluster of a federation, and has no effect on any other.


class Flag(NamedTuple):
    """A flag's help, the name of its value if it has one, and the `most` values that it takes."""

    help: str
    value: str = ""
    most: int = 1


class Action(NamedTuple):
    """What one flag does. It `needs` some others, and if `only_with` is given, no others but those may be there."""

    work: Work
    needs: tuple[str, ...] = ()
    only_with: tuple[str, ...] | None = None


class UsageError(Exception):
    """The usage is to be printed: after a `remark` on standard output, or a `complaint` on standard error."""

    def __init__(self, *, remark: str = "", complaint: str = "", is_failure: bool = True) -> None:
        self.remark, self.complaint, self.is_failure = remark, complaint, is_failure


class Command(NamedTuple):
    """A command. The first of its `actions` whose flag is given is done, or else the one named by the empty string.

    With none to do, Hadoop's exit code is 0 unless the command `is_strict`. A word that is no flag's value is
    refused, unless it `takes_strays`.
    """

    name: str
    flags: Mapping[str, Flag]
    actions: Mapping[str, Action]
    is_strict: bool = False
    takes_strays: bool = False

    @property
    def usage(self) -> str:
        rows = {f" -{name} <{flag.value}>".removesuffix(" <>"): flag.help for name, flag in sorted(self.flags.items())}
        return "\n".join([f"usage: {self.name}", *(f"{left:<{max(map(len, rows))}}   {rows[left]}" for left in rows)])

    def choose(self, flags: Flags) -> Work:
        given = flags.keys() - _GENERIC
        name = next((name for name in self.actions if name in given), "")
        if not name and "help" in given:
            raise UsageError(is_failure=False)
        if not (action := self.actions.get(name)):
            raise UsageError(complaint="Invalid Command Usage : ", is_failure=self.is_strict)
        if not given >= set(action.needs) or (action.only_with is not None and given - {name, *action.only_with}):
            raise UsageError
        return action.work


def parse(command: Command, arguments: list[str]) -> Flags:
    known = {**command.flags, "help": Flag(""), **dict.fromkeys(_GENERIC, Flag("", "VALUE"))}
    words = [word for argument in arguments for word in _split(argument, known)]
    flags: Flags = {}
    while words:
        if not (name := _name(word := words.pop(0), known)):
            if not word.startswith("-"):
                if not command.takes_strays:
                    raise UsageError(complaint=f"Unexpected argument: {word}")
                flags.setdefault(STRAY, []).append(word)
                continue
            if "" in command.actions:  # Only `yarn logs` catches this.
                raise UsageError(complaint=f"options parsing failed: Unrecognized option: {word}")
            raise InputError(f"Unrecognized option: {word}; `yarn {command.name} -help` lists those of Mohair's yarn")
        values: list[str] = []
        while known[name].value and words and len(values) < known[name].most and not _name(words[0], known):
            values.append(words.pop(0))
        if known[name].value and not values:
            raise UsageError(remark="Missing argument for options\n")
        flags.setdefault(name, []).extend(values)
    return flags


def items(flags: Flags, name: str) -> list[str]:
    """Return a flag's values, which may have commas between them too."""
    return [item.strip() for value in flags.get(name, ()) for item in value.split(",") if item.strip()]


def number(flags: Flags, name: str, bits: int = 63) -> int | None:
    if name not in flags:
        return None
    if not re.fullmatch(r"[+-]?\d{1,19}", text := flags[name][0], re.ASCII) or not -1 << bits <= int(text) < 1 << bits:
        raise InputError(f"-{name} needs a whole number of up to {bits + 1} bits, and has {text!r}")
    return int(text)


def _name(word: str, known: Collection[str]) -> str:
    name = "all" if word.lower() == "-all" else word.removeprefix("-").removeprefix("-")
    return name if word.startswith("-") and name in known else ""


def _split(argument: str, known: Collection[str]) -> list[str]:
    """Part a flag from a value that is joined to it."""
    name, equals, value = argument.partition("=")
    if equals and _name(name, known):
        return [name, value]
    return ["-D", argument[2:]] if argument.startswith("-D") and equals else [argument]
