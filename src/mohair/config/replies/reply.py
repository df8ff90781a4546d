"""What is made of a reply, whichever scheduler gave it."""

from pathlib import Path

from msgspec import Struct

from mohair.config.hadoop_defaults import MAX_MIB, MAX_VCORES
from mohair.config.queue_aspects import Aspect
from mohair.config.queues.resources import TYPES
from mohair.config.queues.values import LONG_MAX
from mohair.config.reply_fields import Fields
from mohair.config.xml import Element
from mohair.model.queues import MEMORY, VCORES
from mohair.model.resources import Resource


class Reply(Struct, frozen=True, kw_only=True):
    """What a reply says: Capacity's `keys` or Fair's `allocations`, and the settings of yarn-site.xml that it shows.

    `unknown` is what it does not say, and `caveats` what it says only in part. `totals` is what the nodes have, by
    label. `draining` has the queues that were stopped and still have applications.
    """

    kind: str
    keys: dict[str, str] = {}
    allocations: Element | None = None
    site: dict[str, str] = {}
    unknown: tuple[Aspect, ...] = ()
    caveats: tuple[str, ...] = ()
    totals: dict[str, Resource] = {}
    draining: frozenset[str] = frozenset()

    def warning(self, path: Path) -> str:
        """Say what the reply leaves out."""
        lacks = f", so defaults stand in for what it lacks: {', '.join(self.unknown)}" if self.unknown else ""
        return ". ".join([f"{path} is a saved reply{lacks}", *self.caveats])


def site_of(fields: Fields, name: str) -> dict[str, str]:
    """The settings that follow from the resource under `name` being the largest container."""
    largest = fields.amounts(name)
    units = {each.text("name"): each.text("units", "") for each in fields.within(name).resource_types()}
    named = [each for each in largest if each not in (MEMORY, VCORES)]
    site = {TYPES: ",".join(named)} | {f"{TYPES}.{each}.units": units[each] for each in named}
    if largest.get(MEMORY):
        limits = {f"{TYPES}.{each}.maximum-allocation": largest[each] for each in named}
        limits |= {MAX_MIB.key: largest[MEMORY], MAX_VCORES.key: largest[VCORES]}
        site |= {key: str(amount) for key, amount in limits.items() if 0 < amount < LONG_MAX}
    return {key: value for key, value in site.items() if value}


def as_list(amounts: dict[str, int]) -> str:
    """Write amounts as both schedulers' files take them."""
    return ",".join(f"{name}={amount}" for name, amount in amounts.items())
