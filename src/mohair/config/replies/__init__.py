"""Reads a saved reply of /ws/v1/cluster/scheduler as the queue file that would give it.

`capacity` and `fair` each make a `reply`: the settings, and a list of what is not said.
"""

from pathlib import Path

from mohair.config.hadoop_defaults import MAX_MIB, MIN_MIB
from mohair.config.replies.capacity import read_capacity
from mohair.config.replies.fair import read_fair
from mohair.config.replies.reply import Reply
from mohair.config.reply_fields import Fields
from mohair.config.xml import Element


def read_reply(document: str | Element, path: Path) -> Reply:
    """Read a reply from JSON text or an XML tree. `path` is for messages."""
    info = Fields.of(document, path)
    for wrapper in ("scheduler", "schedulerInfo"):
        info = info.within(wrapper) if wrapper in info else info
    match info.text("type"):
        case "capacityScheduler":
            return read_capacity(info)
        case "fairScheduler":
            return read_fair(info.within("rootQueue"))
        case "fifoScheduler":
            sizes = {MIN_MIB.key: "minQueueMemoryCapacity", MAX_MIB.key: "maxQueueMemoryCapacity"}
            site = {key: str(info.integer(name)) for key, name in sizes.items()}
            return Reply(kind="fifo", site=site, caveats=("It does not say how many vcores a container may have",))
    raise info.refuse("type", "and should be capacityScheduler, fairScheduler or fifoScheduler")
