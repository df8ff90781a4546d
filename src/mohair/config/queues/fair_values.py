"""Reads the elements of an allocation file, and the four ways in which it writes resources."""

import re
from collections.abc import Callable, Collection, Iterable

from mohair.config.hints import hint
from mohair.config.queues.values import INT_MAX, BadValueError, Default, integer, long
from mohair.config.xml import Element
from mohair.model.declarations import T
from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, ResourceLimit

_EXAMPLES = 'write "4096 mb, 4 vcores", "memory-mb=4096, vcores=4" or "50%"'
_POLICY_CLASSES = {"FairSharePolicy": "fair", "FifoPolicy": "fifo", "DominantResourceFairnessPolicy": "drf"}


class Fields:
    """Some elements by their tags. Of several with one tag, all must be valid and the last counts."""

    def __init__(self, elements: Iterable[Element], warnings: list[str]) -> None:
        self._elements = list(elements)
        self._warnings = warnings

    def all(self, *tags: str) -> list[Element]:
        return [element for element in self._elements if element.tag in tags]

    def get(self, tags: str, parse: Callable[[str], T], default: Default) -> T | Default:
        """Parse the last element that has one of `tags`, which are separated by spaces."""
        value: T | Default = default
        for element in self.all(*tags.split()):
            try:
                if not element.text:
                    raise BadValueError("and may not be empty; remove it, or in an ACL write one space for nobody")
                value = parse(element.text)
            except BadValueError as error:
                raise refusal(element, f"is {element.text.strip()[:200]!r}, {error}") from None
        return value

    def warn(self, element: Element, what: str) -> None:
        self._warnings.append(f"{element.origin}: <{element.tag}> {what}")

    def warn_of_others(self, known: Collection[str], elsewhere: Collection[str], where: str) -> None:
        """Warn of elements that are not `known`. Those of `elsewhere` are said to belong `where`."""
        for element in [element for element in self._elements if element.tag not in known][:50]:
            if element.tag in elsewhere:
                self.warn(element, f"is ignored here; it belongs {where}")
            else:
                self.warn(element, f"is not an element of this file, and is ignored{hint(element.tag, known)}")


def refusal(element: Element, why: str) -> InputError:
    return InputError(f"{element.origin}: <{element.tag}> {why}")


def policy(text: str) -> str:
    package, _, name = text.strip().rpartition(".")
    found = _POLICY_CLASSES.get(name) if package else name.lower()
    if found is None or found not in _POLICY_CLASSES.values():
        raise BadValueError("which is not a policy; write fair, drf or fifo")
    return found


def seconds_as_ms(text: str) -> int:
    return max(long(text), 0) * 1000


def resource_limit(text: str, types: Collection[str]) -> ResourceLimit:
    """Parse an amount in any of its forms. `types` are the named resources that it may mention."""
    text = text.strip().rstrip(",")
    if "=" in text:
        return _by_name(text, types)
    parts = [part.strip() for part in text.lower().split(",")]
    if "%" in text:
        if len(parts) == 1:
            return ResourceLimit(others=_fraction(parts[0]), relative=True)
        words = {MEMORY: "memory", VCORES: "cpu"}
        fractions = {name: _fraction(_part_with(parts, word), word) for name, word in words.items()}
        return ResourceLimit(values=fractions, others=0, relative=True)
    if len(parts) != 2:
        parts = re.findall(r"-?\d+(?:\.\d*)?\s*[a-z]+\s*", text.lower()[:1000])
    values: dict[str, float] = {}
    for name, unit in ((MEMORY, "mb"), (VCORES, "vcores")):
        if len(parts) != 2 or not (match := re.match(rf"(\d+)(?:\.\d*)?\s*{unit}", _part_with(parts, unit))):
            raise BadValueError(f"which is not an amount of memory and one of vcores; {_EXAMPLES}")
        values[name] = integer(match[1])
    return ResourceLimit(values=values, others=0)


def _part_with(parts: list[str], word: str) -> str:
    if not (found := [part for part in parts if word in part]):
        raise BadValueError(f"which has no amount in {word}; {_EXAMPLES}")
    return found[0]


def _fraction(text: str, word: str = "") -> float:
    if not (match := re.fullmatch(rf"(\d{{1,20}}(?:\.\d*)?)\s*%\s*{word}", text, re.ASCII)):
        raise BadValueError(f"and {text!r} is not a percentage; if one amount is a percentage, all must be")
    return float(match[1]) / 100


def _by_name(text: str, types: Collection[str]) -> ResourceLimit:
    relative, values = "%" in text, dict[str, float]()
    for pair in text.split(","):
        name, _, value = map(str.strip, pair.partition("="))
        if name not in (MEMORY, VCORES, *types):
            fix = "write memory-mb, vcores or one in yarn.resource-types"
            raise BadValueError(f"and {name!r} is not a resource; {fix}")
        if not relative and not re.fullmatch(r"\+?\d+", value, re.ASCII):
            raise BadValueError(f"and {value!r} is not an amount; write a whole number from 0 up, with no unit")
        values[name] = _fraction(value) if relative else long(value)
    if not relative:
        # Hadoop means no limit for vcores that are left out, but that overflows an int and comes to none.
        values[VCORES] = min(values.get(VCORES, 0), INT_MAX)
    return ResourceLimit(values=values, others=1 if relative else None, relative=relative)
