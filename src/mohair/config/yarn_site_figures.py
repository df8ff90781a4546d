"""The values that Hadoop takes from a site file, for `mohair queues check`."""

import re
from collections.abc import Callable
from functools import partial

from mohair.config.discovery import HA_ENABLED, HA_IDS, HOSTNAME, MANAGER_PORTS
from mohair.config.hadoop_defaults import MAX_MIB, MAX_VCORES, MIN_MIB, MIN_VCORES, NODE_MEMORY_MIB, NODE_VCORES
from mohair.config.properties import Properties
from mohair.config.queues import CLASS, CLASSES
from mohair.config.queues.resources import read_node_amounts, read_types
from mohair.config.queues.values import BadValueError, Keys, integer, names
from mohair.config.yarn_site_node import NODE_HOSTNAME
from mohair.model.declarations import RM
from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES

_PORTS = {key.removeprefix(RM): port for key, port in MANAGER_PORTS.items()}
_SIZES = {
    "node_mb": NODE_MEMORY_MIB,
    "node_vcores": NODE_VCORES,
    "minimum_mb": MIN_MIB,
    "minimum_vcores": MIN_VCORES,
    "maximum_mb": MAX_MIB,
    "maximum_vcores": MAX_VCORES,
}
# Those of Hadoop's defaults that other values refer to.
_DEFAULTS = {
    HOSTNAME: "0.0.0.0",
    NODE_HOSTNAME: "0.0.0.0",
    **{RM + name: f"${{{HOSTNAME}}}:{port}" for name, port in _PORTS.items()},
    **{size.key: str(size.default) for size in _SIZES.values()},
}
# What java.net.URI takes for a host: no underscore, and a last part that starts with a letter.
_PART = r"[A-Za-z0-9-]*(?<!-)"
_ADDRESS = re.compile(
    rf"(\w+://)?(?:[^@/\s]*@)?(\d+\.\d+\.\d+\.\d+|\[[0-9a-fA-F:.]+\]|(?:(?:[A-Za-z0-9]{_PART}\.)+(?=[A-Za-z]))?"
    rf"[A-Za-z0-9]{_PART}\.?)(?::(\d{{0,9}}))?(?(1)(?:/\S*)?)"
)


def site_figures(properties: Properties) -> dict[str, object]:
    """Read each value as Hadoop would.

    Hadoop fails only when it uses a bad value, so such a value holds its own error, which is also added to the
    warnings.
    """
    properties.assume({key: value for key, value in _DEFAULTS.items() if key not in properties}, "Hadoop's defaults")
    site = Keys(properties, "")

    def attempt(read: Callable[[], object]) -> object:
        try:
            return read()
        except InputError as error:
            properties.warnings.append(str(error))
            return {"error": str(error)}

    ha = site.value(HA_ENABLED)
    ids = site.get(HA_IDS, names, list[str]()) if ha else [""]
    return {
        "ha": ha,
        "scheduler_class": attempt(lambda: site.get(CLASS, str.strip, CLASSES["capacity"])),
        **{name: attempt(partial(site.get, size.key, integer, size.default)) for name, size in _SIZES.items()},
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
        return site.get(RM + name, parse, f"0.0.0.0:{_PORTS[name]}")
    hostname = f"{HOSTNAME}.{manager}"
    found = site.get(f"{RM}{name}.{manager}", parse, None)
    found = found or site.get(hostname, lambda host: parse(f"{host.strip()}:{_PORTS[name]}"), None)
    if not found:
        raise site.refuse(hostname, f"and the manager {manager} needs an address; set it")
    return found
