"""The Fair scheduler's placement rules."""

from mohair.config.queues.fair_values import Fields, refusal
from mohair.config.queues.values import Keys
from mohair.config.xml import Element
from mohair.model.declarations import Setting
from mohair.model.queue_names import full_path
from mohair.model.queues import PlacementRule
from mohair.scheduler.policies.fair.rules import is_valid_name

_UNDECLARED = Setting("yarn.scheduler.fair.allow-undeclared-pools", True)
"""Where the file has no placement rules, whether a submission may create its queue."""
_BY_USER = Setting("yarn.scheduler.fair.user-as-default-queue", True)
"""Where it has none, whether a submission that names no queue goes to one named for its user."""
_ALLOWS_UNREACHABLE = Setting("yarn.scheduler.fair.no-terminal-rule.check", False)
"""Accept placement rules that can never be reached."""

_SECONDARY = "secondaryGroupExistingQueue"
_NAMES = ("specified", "user", "primaryGroup", _SECONDARY, "nestedUserQueue", "default", "reject")


def read_rules(site: Keys, top: Fields) -> tuple[PlacementRule, ...]:
    """Read the file's placement rules, or else make those that the site's settings stand for."""
    policy = next(reversed(top.all("queuePlacementPolicy")), None)
    if policy and not (policy.children or policy.text):
        raise refusal(policy, "is empty; give it rules, or remove it")
    if not policy or not (elements := _rules_in(policy, top)):
        create, names = site.value(_UNDECLARED), ("specified", "user") if site.value(_BY_USER) else ("specified",)
        return (*(PlacementRule(name=name, create=create) for name in names), PlacementRule(name="default"))
    rules = tuple(_nested(element, top) for element in elements)
    for rule, following in zip(rules, elements[1:], strict=False):
        if _always_decides(rule) and not site.value(_ALLOWS_UNREACHABLE):
            raise refusal(following, 'can never be reached; remove it, or give the rule before it create="false"')
    if not _always_decides(rules[-1]):
        raise refusal(elements[-1], 'is the last, and may place nothing; add <rule name="default"/> or name="reject"')
    return rules


def _rules_in(parent: Element, top: Fields) -> list[Element]:
    for element in parent.children:
        if element.tag.lower() != "rule":
            top.warn(element, 'is ignored here; write each rule as <rule name="..."/>')
    return [element for element in parent.children if element.tag.lower() == "rule"]


def _nested(element: Element, top: Fields) -> PlacementRule:
    inner = _rules_in(element, top)
    rule = _rule(element, _rule(inner[-1], None) if inner else None)
    if not rule.parent:
        if element.attributes["name"] == "nestedUserQueue":
            raise refusal(element, "is nestedUserQueue and has no rule inside it; add the one that picks the parent")
    elif rule.name in ("specified", "default", "reject"):
        raise refusal(element, f"is {rule.name}, which takes no rule inside it; remove the inner rule")
    elif rule.parent.name == rule.name or inner[-1].attributes["name"] in ("reject", "nestedUserQueue"):
        raise refusal(inner[-1], "cannot pick the parent for the rule round it; use another kind of rule")
    return rule


def _rule(element: Element, parent: PlacementRule | None) -> PlacementRule:
    name, queue = element.attributes.get("name", ""), element.attributes.get("queue", "")
    if name not in _NAMES:
        raise refusal(element, f"has the name {name!r}, which is no rule; use one of {', '.join(_NAMES)}")
    return PlacementRule(
        name="user" if name == "nestedUserQueue" else name,
        create=name != _SECONDARY and element.attributes.get("create", "").lower() in ("", "true"),
        queue=full_path(queue if is_valid_name(queue) else "default"),
        parent=parent,
    )


def _always_decides(rule: PlacementRule) -> bool:
    own = rule.name == "reject" or (rule.create and rule.name != "specified")
    return own and (rule.parent is None or _always_decides(rule.parent))
