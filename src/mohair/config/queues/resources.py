"""Named resources: their types and units, and how much of each a node has."""

import re

from mohair.config.queues.values import LONG_MAX, BadValueError, Keys, long, names
from mohair.model.queues import MEMORY, VCORES
from mohair.model.resources import GPU
from mohair.model.units import RESOURCE_UNITS

TYPES = "yarn.resource-types"
"""The named resources. Under `.NAME.units` each may have a unit, and under `.NAME.maximum-allocation` a limit."""
NODE_AMOUNT = "yarn.nodemanager.resource-type."
"""How much of a named resource a node has, such as `4` or `16Gi`.
Default: 0, but for `yarn.io/gpu` the machine's, divided among the nodes."""

_NAME = r"(?:[A-Za-z0-9][A-Za-z0-9.-]*(?<![.-])/)?[A-Za-z][\w.-]*"
_UNIT_HINT = f"use one of {', '.join(filter(None, RESOURCE_UNITS))}, or none"


def convert(amount: int, unit: str, to_unit: str) -> int:
    """Convert an amount between two of Hadoop's units, rounding towards zero."""
    if unit not in RESOURCE_UNITS:
        raise BadValueError(f"and {unit} is not a unit; {_UNIT_HINT}")
    size = abs(amount) * RESOURCE_UNITS[unit] // RESOURCE_UNITS[to_unit]
    if size > LONG_MAX:
        raise BadValueError("which is too large; write a smaller amount")
    return size if amount >= 0 else -size


def with_unit(text: str) -> tuple[int, str]:
    """Split text such as `16Gi` into its amount and its unit."""
    if not (match := re.fullmatch(r"([+-]?\d+) ?([A-Za-z]*)", text.strip(), re.ASCII)):
        raise BadValueError("which is not an amount; write a whole number and perhaps a unit, such as 4 or 16Gi")
    return long(match[1]), match[2]


def read_types(site: Keys) -> dict[str, str]:
    """Read the declared named resources, with their units."""
    types: dict[str, str] = {}
    for name in site.get(TYPES, names, list[str]()):
        if name in ("memory", MEMORY, VCORES):
            raise site.refuse(TYPES, f"and {name} is built in; take it out of the list")
        if name in types:
            raise site.refuse(TYPES, f"which has {name} twice; list it once")
        if not re.fullmatch(_NAME, name, re.ASCII):
            raise site.refuse(TYPES, f"and {name!r} is not a resource name; write one such as {GPU}")
        types[name] = unit = site.get(f"{TYPES}.{name}.units", str, "")
        if unit not in RESOURCE_UNITS:
            raise site.refuse(f"{TYPES}.{name}.units", f"which is not a unit; {_UNIT_HINT}")
        if unit and name in (GPU, "yarn.io/fpga"):
            raise site.refuse(f"{TYPES}.{name}.units", "and devices are counted whole; remove the setting")
        if site.get(f"{TYPES}.{name}.type", str, "COUNTABLE") != "COUNTABLE":
            raise site.refuse(f"{TYPES}.{name}.type", "and the only type is COUNTABLE; remove the setting")
    return types


def read_node_amounts(site: Keys, types: dict[str, str]) -> dict[str, int]:
    """Read each amount that a node is given, in its type's unit, whether or not the type is declared."""
    amounts = {}
    for name in site.under(NODE_AMOUNT):

        def parse(text: str, to_unit: str = "Mi" if name == MEMORY else types.get(name, "")) -> int:
            return convert(*with_unit(text), to_unit)

        amounts[name] = site.get(NODE_AMOUNT + name, parse, 0)
    return amounts
