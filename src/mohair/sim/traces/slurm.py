"""Slurm's notations: counts, memory, trackable and generic resources (TRES and GRES), and lists of hosts."""

import math
import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from mohair.model.errors import InputError
from mohair.sim.traces import fields
from mohair.sim.traces.builder import NODE_LIMIT

_PREFIXES = "KMGTP"
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d{1,9})?) ?(?:([KMGTP])(?:i?B)?)?", re.IGNORECASE | re.ASCII)
_GPU_NAMES = ("gpu", "7696487")  # Some releases print the plugin's number for its name.
_NOT_HELD = ("billing", "energy", "vmem", "pages")
_HOSTS = re.compile(r"(?:[^\[\],]|\[[^\[\]]*\])+")
_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
_MAX_NAME_CHARS = 1000


class Amounts(NamedTuple):
    """What a cell of TRES or GRES says. Zero is for what it does not give, and `others` are not simulated."""

    vcores: int = 0
    memory_mib: int = 0
    nodes: int = 0
    gpus: int = 0
    others: tuple[str, ...] = ()


def count(text: str, key: str) -> int:
    """Read a count, in which `1.50K` is 1536."""
    amount, power = _amount(text, key, "a count")
    if not (total := amount * 1024**power).is_integer() and not power:
        raise InputError(f"{key} is {fields.shown(text)}, which is not a whole number")
    return fields.whole(round(total), key)


def memory_mib(text: str, key: str) -> int:
    amount, power = _amount(text, key, "a size")
    return fields.whole(math.ceil(amount * 1024.0 ** (power - 2 if power else 0)), key)


def _amount(text: str, key: str, what: str) -> tuple[float, int]:
    check_whole(text, key)
    if not (found := _AMOUNT.fullmatch(text)):
        raise InputError(f"{key} is {fields.shown(text)}, which is not {what}")
    return float(found[1]), _PREFIXES.index(found[2].upper()) + 1 if found[2] else 0


def check_whole(text: str, key: str) -> None:
    if text.endswith("+"):
        raise InputError(f"{key} is {fields.shown(text)}, which was cut short; use sacct -P, or sinfo -N -e")


@lru_cache(4096)
def tres(text: str, key: str) -> Amounts:
    """Read a list such as `cpu=8,mem=32G,node=1,gres/gpu=2,gres/gpu:a100=2`, in which `gres/gpu` has every type."""
    check_whole(text, key)
    given: dict[str, str] = {}
    for item in filter(None, map(str.strip, text.split(","))):
        name, equals, value = item.partition("=")
        if not equals or not name[:1].isalpha() or name.lower() in given:
            raise InputError(f"{key} is {fields.shown(text)}, and should be a list such as cpu=8,mem=32G,node=1")
        given[name.lower()] = value
    vcores, nodes, gpus = (count(given.pop(name, "0"), f"{name} in {key}") for name in ("cpu", "node", "gres/gpu"))
    memory = memory_mib(given.pop("mem", "0"), f"mem in {key}")
    typed = sum(count(given.pop(name), f"{name} in {key}") for name in list(given) if name.startswith("gres/gpu:"))
    others = tuple(name for name, value in given.items() if name not in _NOT_HELD and value != "0")
    return Amounts(vcores, memory, nodes, gpus or typed, others)


@lru_cache(4096)
def gres(text: str, key: str) -> Amounts:
    """Read a list such as `gpu:a100:2(S:0-1),gpu:v100,nic:1`. An entry with no count is one."""
    if "=" in text and re.search(r"(?:^|,)(?:cpu|mem|node|billing|gres/gpu)=", text):
        return tres(text, key)
    check_whole(text, key)
    gpus, others = 0, []
    for item in filter(None, map(str.strip, re.sub(r"\([^()]*\)", "", text.lower()).split(","))):
        name, *rest = re.split("[:=]", re.sub(r"^(?:per_node:)?(?:gres[:/])?", "", item))
        if not re.fullmatch(r"[\w.-]+", name) or "" in rest or name.startswith("per_") or "(" in item:
            raise InputError(f"{key} is {fields.shown(text)}, and should be a list such as gpu:a100:2")
        if name not in _GPU_NAMES:
            others.append(f"gres/{name}")
        elif (len(rest) > 1 and rest[-1] != "no_consume") or (rest and re.fullmatch(r"[-\d.]+k?", rest[-1])):
            gpus += count(rest[-1], f"gpu in {key}")
        else:
            gpus += 1
    return Amounts(gpus=gpus, others=tuple(others))


def hosts(text: str, key: str) -> list[str]:
    """Expand a list such as `login,gpu[01-08,11],rack[1-2]n[1-4]`."""
    check_whole(text, key)
    names: list[str] = []
    if re.search(r"[\[\]]", re.sub(r"\[[^\[\]]*\]", "", text)):
        raise InputError(f"{key} is {fields.shown(text)}, whose brackets do not match")
    for pattern in filter(None, map(str.strip, _HOSTS.findall(text))):
        parts, total = [], 1
        for at, part in enumerate(re.split(r"[\[\]]", pattern)):
            parts.append(_numbers(part, key) if at % 2 else [part])
            if len(names) + (total := total * len(parts[-1])) > NODE_LIMIT:
                raise InputError(f"{key} is over the limit of {NODE_LIMIT:,} nodes")
        if sum(len(part[-1]) for part in parts) > _MAX_NAME_CHARS:
            raise InputError(f"a name in {key} has over {_MAX_NAME_CHARS} characters")
        names += map("".join, product(*parts))
    return names


def _numbers(ranges: str, key: str) -> list[str]:
    numbers: list[str] = []
    for each in ranges.split(","):
        if not (found := _RANGE.fullmatch(each.strip())):
            raise InputError(f"{key} has {fields.shown(each)} in brackets, which is not a range such as 01-08")
        first, last = sorted((int(found[1]), int(found[2] or found[1])))
        if len(numbers) + last - first >= NODE_LIMIT:
            raise InputError(f"{key} is over the limit of {NODE_LIMIT:,} nodes")
        numbers += (str(number).zfill(len(found[1])) for number in range(first, last + 1))
    return numbers
