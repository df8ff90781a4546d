"""The Capacity scheduler's `capacity` and `maximum-capacity`: their forms, and how they must add up."""

import re
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from mohair.config.queues.resources import convert
from mohair.config.queues.values import BadValueError, Keys, long, number
from mohair.model.errors import InputError
from mohair.model.queue_names import ROOT
from mohair.model.queues import MEMORY, NO_LABEL, VCORES, CapacityEntry, CapacityQueue, Quota, as_resource
from mohair.model.resources import NOTHING, Resource
from mohair.model.settings import SchedulerSettings
from mohair.model.units import RESOURCE_UNITS
from mohair.scheduler.floats import f32, float_sum, fraction

LABELS = "accessible-node-labels"

_ABSOLUTE = re.compile(r"\[[\w.,\-= /]+\]\n?", re.ASCII)
_VECTOR = re.compile(r"\[[\w.,\-%/]+(?:=[\w.,\-%/]+)+\]\n?", re.ASCII)
_KINDS: dict[str, Literal["absolute", "percent", "weight"]] = {"%": "percent", "w": "weight"}
_PRECISION = f32(0.0005)
_MAX_WEIGHT = 10_000


def label_key(label: str, name: str = "capacity") -> str:
    """The key of a queue's setting under a label."""
    return f"{LABELS}.{label}.{name}" if label else name


def labels_in(keys: Keys) -> list[str]:
    """The labels under which a queue has any setting, with NO_LABEL first."""
    return sorted({NO_LABEL, *(rest.partition(".")[0] for rest in keys.under(f"{LABELS}."))})


def read_quota(keys: Keys, label: str, settings: SchedulerSettings, parent: CapacityQueue | None) -> Quota:
    """Read a queue's capacity and maximum under one label, in every form that they may be taken for."""
    low, high = label_key(label), label_key(label, "maximum-capacity")
    resources = (MEMORY, VCORES, *settings.resource_types)
    is_root = parent is None
    minimum, maximum = (_read_absolute(keys, name, resources) for name in (low, high))
    quota = Quota(
        percent=100 if is_root else keys.get(low, _percent, 0),
        weight=keys.get(low, _weight, None),
        min_resources=minimum,
        maximum_percent=100 if is_root and label else keys.get(high, _label_maximum if label else _maximum, 100),
        max_resources=None if maximum == NOTHING else maximum,
        vector={} if is_root else keys.get(low, lambda text: _vector(text, resources), {}),
        maximum_vector={} if is_root else keys.get(high, lambda text: _vector(text, resources), {}),
    )
    keys.properties.accept(keys.key(high))  # Root's is often written out under a label, where it means nothing.
    match list(set(quota.vector.values())):
        case [entry] if entry.kind == "weight":  # The same weight for every resource.
            quota = replace(quota, weight=entry.value)
    above = parent.quotas[label].max_resources if parent and label in parent.quotas else None
    if quota.max_resources and above and _exceeds(quota.max_resources, above, settings):
        raise keys.refuse(high, f"which is over its parent's maximum of {above}; lower it, or raise the parent's")
    if minimum not in (None, NOTHING) and not quota.max_resources:
        quota = replace(quota, max_resources=above)
    if minimum and quota.max_resources and _exceeds(minimum, quota.max_resources, settings):
        raise keys.refuse(low, f"which is over its maximum of {quota.max_resources}; lower it, or raise the maximum")
    return quota


def check_children(
    keys: list[Keys], own: Keys, parent: CapacityQueue, children: list[CapacityQueue], settings: SchedulerSettings
) -> None:
    """Check that capacities add up as Hadoop's legacy mode requires. `keys` are the children's, `own` the parent's."""

    def refuse(label: str, why: str) -> InputError:
        first = next((each for each in keys if each.has(label_key(label))), None)
        origin = own.properties.origin(first.key(label_key(label)) if first else own.key("queues"))
        scope = f", for the label {label}," if label else ""
        return InputError(f"{origin}: the queues under {parent.path}{scope} {why}")

    forms, own_forms = _forms(children, parent), _forms([parent], parent)
    if len(forms) > 1:
        fix = "use one form, or turn legacy-queue-mode.enabled off"
        raise refuse(NO_LABEL, f"mix {' and '.join(sorted(forms))}; {fix}")
    if len(own_forms) > 1 and parent.path != ROOT:
        raise refuse(NO_LABEL, "have a parent that mixes forms of capacity between its labels; use one form")
    if ("amounts" in forms) != ("amounts" in own_forms) and parent.path != ROOT:
        raise refuse(NO_LABEL, "and their parent must all have absolute amounts, or none; use one form for both")
    allows_zero = own.flag("allow-zero-capacity-sum", False)
    strict = own_forms <= {"percentages"} and not allows_zero
    for label, quota in parent.quotas.items():
        quotas = [child.quotas.get(label, Quota()) for child in children]
        wanted = sum((each.min_resources for each in quotas if each.min_resources), NOTHING)
        if quota.min_resources and quota.min_resources != NOTHING and _exceeds(wanted, quota.min_resources, settings):
            why = f"add up to {wanted}, over their parent's {quota.min_resources}"
            raise refuse(label, f"{why}; lower them, or raise that")
        if not forms <= {"percentages"}:
            continue
        total = float_sum(fraction(each.percent) for each in quotas)
        listed = ", ".join(f"{c.name} {q.percent:g}" for c, q in list(zip(children, quotas, strict=True))[:20])
        if abs(f32(1 - total)) <= _PRECISION:
            if strict and not quota.percent:
                raise refuse(label, f"have capacities and their parent has none; set {own.key(label_key(label))}")
        elif total > _PRECISION or (strict and fraction(quota.percent) > _PRECISION):
            fix = "make them add up to 100"
            if label and total <= _PRECISION:
                fix += f", or remove every key with {LABELS}.{label}. in it"
            raise refuse(label, f"have capacities that sum to {sum(q.percent for q in quotas):g} ({listed}); {fix}")


def _forms(queues: Sequence[CapacityQueue], parent: CapacityQueue) -> set[str]:
    """The forms of capacity that these queues use, under their parent's labels."""
    forms = set()
    for quota in (queue.quotas[label] for queue in queues for label in parent.quotas if label in queue.quotas):
        if quota.percent > 0:
            forms.add("percentages")
        if quota.weight is not None:
            forms.add("weights")
        if quota.min_resources is not None:
            # So Hadoop lets percentages pass if an absolute sibling comes after them.
            forms = forms - {"percentages"} | {"amounts"}
    return forms


def _exceeds(amount: Resource, limit: Resource, settings: SchedulerSettings) -> bool:
    """Whether an amount is over a limit, to Hadoop.

    It compares before any node has joined, when neither of two crossing amounts is the larger.
    """
    if settings.counts_vcores:
        return amount != limit and limit.fits_in(amount)
    return amount.memory_mib > limit.memory_mib


def _is_bracketed(text: str) -> bool:
    return bool(_ABSOLUTE.fullmatch(text) or _VECTOR.fullmatch(text.replace(" ", "")))


def _percent(text: str, default: float = 0) -> float:
    if _is_bracketed(text) or text.endswith("w"):
        return default
    try:
        value = number(text)
    except BadValueError:
        raise BadValueError(
            "which is not a capacity; write 50, 2w or [memory=4096,vcores=4], with no % sign or blanks round it"
        ) from None
    if not 0 <= f32(value) <= 100:
        raise BadValueError("which is out of range; write a percentage from 0 to 100")
    return value


def _label_maximum(text: str) -> float:
    return _percent(text, 100)


def _maximum(text: str) -> float:
    return 100 if _is_bracketed(text) or number(text) == -1 else number(text)


def _weight(text: str) -> float | None:
    if not text.endswith("w") or (weight := number(text.partition("w")[0])) == -1:
        return None
    if not 0 <= weight <= _MAX_WEIGHT:
        raise BadValueError(f"which is out of range; write a weight from 0w to {_MAX_WEIGHT}w")
    return weight


def _pairs(text: str) -> list[tuple[str, str]]:
    pairs = (pair.split("=") for pair in text.strip()[1:-1].strip().split(","))
    return [(MEMORY if p[0].strip() == "memory" else p[0].strip(), p[1]) for p in pairs if len(p) > 1 and p[1]]


def _read_absolute(keys: Keys, name: str, resources: Sequence[str]) -> Resource | None:
    def parse(text: str) -> Resource | None:
        if not _ABSOLUTE.fullmatch(text):
            return None
        amounts = {}
        for resource, value in _pairs(text):
            digits = re.sub("[A-Za-z]+$", "", value[:100])
            unit = value[len(digits) :]
            if resource not in resources:
                keys.warn(name, f"names {resource}, which is skipped because yarn.resource-types does not list it")
            elif unit not in RESOURCE_UNITS:
                if unit != "w":
                    keys.warn(name, f"has the unknown unit {unit}, so its {resource} is skipped; write Mi, Gi or Ti")
            elif not re.fullmatch(r"-?\d+", digits):
                raise BadValueError(f"and {value!r} is not an amount; write a whole number, with no blanks")
            else:
                amounts[resource] = convert(long(digits), unit, "Mi") if unit else long(digits)
        return as_resource(amounts) if amounts.get(MEMORY) else NOTHING

    return keys.get(name, parse, None)


def _vector(text: str, resources: Sequence[str]) -> dict[str, CapacityEntry]:
    text = text.replace(" ", "")
    if uniform := re.fullmatch(r"([0-9.]+)(w?)(?:\n.*)?", text, re.DOTALL):
        return dict.fromkeys(resources, CapacityEntry("weight" if uniform[2] else "percent", number(uniform[1])))
    if not _VECTOR.fullmatch(text):
        return {}
    vector = {MEMORY: CapacityEntry("absolute", 0)}
    for resource, value in _pairs(text):
        suffix = re.sub("[0-9.]", "", value)
        if value.endswith(suffix):
            amount = number(value.removesuffix(suffix))
            if suffix and suffix in RESOURCE_UNITS:
                amount = convert(int(amount), suffix, "Mi")
            vector[resource] = CapacityEntry(_KINDS.get(suffix, "absolute"), amount)
    return vector
