"""Picks out the settings that decide who gets room, so that they can be shown or saved without the rest."""

import re
from collections.abc import Mapping

from mohair.config.queue_files import QueueFile

_WANTED = re.compile(
    r"yarn\.scheduler\.(capacity\.|fair\.|(minimum|maximum|increment)-allocation-)"
    r"|yarn\.resource-types|yarn\.cluster\.max-application-priority|yarn\.node-labels\.enabled|mohair\.node-labels\."
    r"|yarn\.resourcemanager\.(scheduler\.(class|monitor\.)|monitor\.capacity\.|opportunistic-container-allocation\.)"
    r"|yarn\.nodemanager\.opportunistic-containers-max-queue-length"
    r"|yarn\.resourcemanager\.nodemanagers\.heartbeat-interval-ms"
)
# Only a key's last part is looked at, since a queue may have any name.
_UNWANTED = re.compile(
    r"(acl_|password|secret|token|keytab|credential|queue-mappings|mapping-rule|priority-mappings)[^.]*$"
    r"|queue-mappings-override\.enable$|allocation\.file$",
    re.IGNORECASE,
)


def scheduler_only(settings: Mapping[str, str], allocations: str | None) -> QueueFile:
    """Keep shares, limits, sizes, ordering and preemption. ACLs, placement rules and comments go, with all else."""
    kept = {key: settings[key] for key in sorted(settings) if _WANTED.match(key) and not _UNWANTED.search(key)}
    if allocations is None:
        return QueueFile(settings=kept)
    from xml.etree import ElementTree  # Every manager loads this module, and few have an allocation file.

    root = ElementTree.fromstring(allocations.lstrip("\ufeff"))
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if not child.tag.startswith(("acl", "queuePlacementPolicy"))]
    return QueueFile(settings=kept, allocations=ElementTree.tostring(root, "unicode"))
