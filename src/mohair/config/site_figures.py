"""What Hadoop takes from a site file. It fails late, so a value that it cannot read holds its own error."""

import re
from collections.abc import Callable
from functools import partial

from mohair.config.discovery import HA, HA_IDS, HOSTNAME, MANAGER_PORTS
from mohair.config.properties import Properties
from mohair.config.queues import CLASS, CLASSES
from mohair.config.queues.resources import read_node_amounts, read_types
from mohair.config.queues.values import BadValueError, Keys, names, whole
from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES

_MANAGER = "yarn.resourcemanager."
_PORTS = {key.removeprefix(_MANAGER): port for key, port in MANAGER_PORTS.items()}
_SIZES = {
    "node_mb": ("yarn.nodemanager.resource.memory-mb", -1),
    "node_vcores": ("yarn.nodemanager.resource.cpu-vcores", -1),
    "minimum_mb": ("yarn.scheduler.minimum-allocation-mb", 1024),
    "minimum_vcores": ("yarn.scheduler.minimum-allocation-vcores", 1),
    "maximum_mb": ("yarn.scheduler.maximum-allocation-mb", 8192),
    "maximum_vcores": ("yarn.scheduler.maximum-allocation-vcores", 4),
}
# Those of Hadoop's defaults that other values refer to.
_DEFAULTS = {
    HOSTNAME: "0.0.0.0",
    "yarn.nodemanager.hostname": "0.0.0.0",
    **{_MANAGER + name: f"${{{HOSTNAME}}}:{port}" for name, port in _PORTS.items()},
    **{key: str(default) for key, default in _SIZES.values()},
}
# What java.net.URI takes for a host: no underscore, and a last part that starts with a letter.
_PART = r"[A-Za-z0-9-]*(?<!-)"
_ADDRESS = re.compile(
    rf"(\w+://)?(?:[^@/\s]*@)?(\d+\.\d+\.\d+\.\d+|\[[0-9a-fA-F:.]+\]|(?:(?:[A-Za-z0-9]{_PART}\.)+(?=[A-Za-z]))?"
    rf"[A-Za-z0-9]{_PART}\.?)(?::(\d{{0,9}}))?(?(1)(?:/\S*)?)"
)


def site_figures(properties: Properties) -> dict[str, object]:
    """Each error is also added to the warnings."""
    properties.assume({key: value for key, value in _DEFAULTS.items() if key not in properties}, "Hadoop's defaults")
    site = Keys(properties, "")

    def attempt(read: Callable[[], object]) -> object:
        try:
            return read()
        except InputError as error:
            properties.warnings.append(str(error))
            return {"error": str(error)}

    ha = site.flag(HA, False)
    ids = site.get(HA_IDS, names, list[str]()) if ha else [""]
    return {
        "ha": ha,
        "scheduler_class": attempt(lambda: site.get(CLASS, str.strip, CLASSES["capacity"])),
        **{name: attempt(partial(site.get, key, whole, default)) for name, (key, default) in _SIZES.items()},
        "resource_types": attempt(lambda: dict(sorted(({MEMORY: "Mi", VCORES: ""} | read_types(site)).items()))),
        "node_resources": attempt(lambda: _node_resources(site)),
        "resource_managers": {
            manager: {name: attempt(partial(_address, site, name, manager)) for name in _PORTS} for manager in ids
        },
    }


def _node_resources(site: Keys) -> dict[str, str]:
    try:
        types = read_types(site)
    except InputError:
        types = {}
    amounts = read_node_amounts(site, types)
    return {name: f"{amount}{types.get(name, '')}" for name, amount in amounts.items() if name not in (MEMORY, VCORES)}


def _address(site: Keys, name: str, manager: str) -> str:
    def parse(text: str) -> str:
        if len(text) > 1000 or not (match := _ADDRESS.fullmatch(text.strip())) or int(match[3] or 0) > 65535:
            raise BadValueError("which is not a valid host:port authority; write one, with any variables defined")
        return f"{match[2]}:{int(match[3] or _PORTS[name])}"

    if not manager or (name == "webapp.address" and site.get("yarn.http.policy", str.upper, "") == "HTTPS_ONLY"):
        return site.get(_MANAGER + name, parse, f"0.0.0.0:{_PORTS[name]}")
    hostname = f"{HOSTNAME}.{manager}"
    found = site.get(f"{_MANAGER}{name}.{manager}", parse, None)
    if not (found := found or site.get(hostname, lambda host: parse(f"{host.strip()}:{_PORTS[name]}"), None)):
        raise site.refuse(hostname, f"and the manager {manager} needs an address; set it")
    return found
