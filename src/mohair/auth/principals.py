"""Reads Hadoop's settings about Kerberos names: the `auth_to_local` rules, and patterns for servers' principals."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from mohair.config.properties import Properties
from mohair.config.security import MANAGER_PRINCIPAL
from mohair.model.errors import AuthenticationError

_RULES = "hadoop.security.auth_to_local"
_RULE = r"\s*(?:DEFAULT|RULE:\[(\d{1,3}):([^\]]*)\](?:\(([^)]*)\))?(?:s/([^/]*)/([^/]*)/(g?))?)/?(L?)"
_FORM = "it should look like RULE:[1:$1@$0](.*@REALM)s/@.*//, with no ) inside the brackets"
_CLASSES = {"Lower": "a-z", "Upper": "A-Z", "Alpha": "a-zA-Z", "Digit": "0-9", "Alnum": "a-zA-Z0-9"}


class _Rule(NamedTuple):
    """A rule for principals of so many `components`. `form` has $0 for the realm, and $1 and on for those."""

    components: int
    form: str
    wanted: re.Pattern[str] | None
    old: re.Pattern[str] | None
    new: str
    is_global: bool
    lowers: bool

    def apply(self, realm: str, components: list[str]) -> str | None:
        if len(components) != self.components:
            return None
        text = re.sub(r"\$(\d+)", lambda field: [realm, *components][int(field[1])], self.form)
        if self.wanted and not self.wanted.fullmatch(text):
            return None
        if self.old:
            text = self.old.sub(self.new, text, count=0 if self.is_global else 1)
        return text.lower() if self.lowers else text


class ShortNames:
    """Gives principals the user names that a cluster knows them by, as Hadoop's KerberosName does.

    DEFAULT is for the servers' own realm, which is taken to be that of the manager's principal.
    """

    def __init__(self, properties: Properties) -> None:
        self._rules = list(_read_rules(properties))
        self._own_realm = (properties.text(MANAGER_PRINCIPAL) or "").partition("@")[2]
        self._is_mit = (properties.text(f"{_RULES}.mechanism") or "").lower() == "mit"

    def of(self, principal: str) -> str:
        name, _, realm = principal.partition("@")
        components = name.split("/")
        if not realm and len(components) == 1:
            return name
        for rule in self._rules:
            if rule is None and self._own_realm in (realm, ""):
                return components[0]
            if rule and (short := rule.apply(realm, components)) is not None:
                if re.search("[/@]", short) and not self._is_mit:
                    raise AuthenticationError(f"{_RULES} turns {principal} into {short}, which is not a user name")
                return short
        if self._is_mit:
            return principal
        if None in self._rules:  # The servers' realm may be another than we took it for. If not, they will refuse.
            return components[0]
        raise AuthenticationError(f"no rule of {_RULES} applies to {principal}")


def fits(principal: str, pattern: str) -> bool:
    """Say whether a server's name, which has no realm, fits one of Hadoop's globs. Those may have {one,other}."""
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        before, after = pattern[: choice.start()], pattern[choice.end() :]
        return any(fits(principal, before + each + after) for each in choice[1].split(","))
    return fnmatchcase(principal, pattern.partition("@")[0].replace("\\", ""))


def _read_rules(properties: Properties) -> Iterator[_Rule | None]:
    """Yield the rules in order, with None for DEFAULT."""
    text, position = properties.text(_RULES) or "DEFAULT", 0
    while position < len(text):
        try:
            if not (found := re.compile(_RULE).match(text, position)):
                raise ValueError(_FORM)
            yield _rule(*found.groups()) if found[1] else None
        except (ValueError, re.error, IndexError, OverflowError, RecursionError) as error:
            start = position if found else max(text.rfind("RULE:", 0, position + 6), text.rfind("\n", 0, position + 1))
            rule = text[max(start, 0) :].strip().partition("\n")[0][:200]
            raise properties.refuse(_RULES, f"and its rule {rule!r} cannot be read: {error}") from None
        position = found.end()


def _rule(components: str, form: str, wanted: str | None, old: str | None, new: str, every: str, lower: str) -> _Rule:
    if any(not number or int(number) > int(components) for number in re.findall(r"\$(\d*)", form)):
        raise ValueError(f"{form} may use only $0 to ${components}")
    template = re.sub(r"\\(.)|\$(\d)|\$\{(\w+)\}", _template_part, new or "")
    rule = _Rule(int(components), form, _pattern(wanted), _pattern(old), template, bool(every), bool(lower))
    if rule.old:
        rule.old.sub(template, "")  # Refuses a group that the pattern lacks.
    return rule


def _template_part(found: re.Match[str]) -> str:
    return found[1].replace("\\", "\\\\") if found[1] else rf"\g<{found[2] or found[3]}>"


def _pattern(java: str | None) -> re.Pattern[str] | None:
    """Compile one of Java's regular expressions."""

    def translated(found: re.Match[str]) -> str:
        if found[1] is not None:
            return re.escape(found[1])
        if found[2] in _CLASSES:
            is_in_class = found.string.rfind("[", 0, found.start()) > found.string.rfind("]", 0, found.start())
            return _CLASSES[found[2]] if is_in_class else f"[{_CLASSES[found[2]]}]"
        if found[0] == "&&":
            raise ValueError("Mohair does not read && in a pattern")
        return {r"\z": r"\Z", "(?<": "(?P<"}.get(found[0], found[0])

    if java is None:
        return None
    return re.compile(re.sub(r"\\Q(.*?)(?:\\E|$)|\\p\{(\w+)\}|\\.|\(\?<(?=\w)|&&", translated, java), re.ASCII)
