"""Reads a node's settings, and computes those that depend on the machine or on each other."""

import re

from msgspec.structs import replace

from mohair.config.hadoop_defaults import NODE_MEMORY_MIB, NODE_VCORES
from mohair.config.images import read_images
from mohair.config.opportunistic import read_queue_limit
from mohair.config.properties import Properties
from mohair.config.queues.resources import NODE_AMOUNT, TYPES, read_node_amounts
from mohair.config.queues.values import Keys
from mohair.model import settings
from mohair.model.declarations import NM, Setting
from mohair.model.errors import InputError
from mohair.model.queues import MEMORY, VCORES, as_resource
from mohair.model.resources import GPU, Resource
from mohair.system import host

MAX_NODES = 256
_SHUFFLE = "mapreduce_shuffle"

NODE_HOSTNAME = f"{NM}hostname"
"""`mohair node`'s `--host`. Default: Its address towards the manager."""
NODE_BIND_HOST = f"{NM}bind-host"
"""`mohair node`'s `--bind`. Default: The same."""
_GPU_DEVICES = Setting(f"{NM}resource-plugins.gpu.allowed-gpu-devices", ("auto",))
"""Or the devices to divide among the nodes, each as INDEX:MINOR, such as `0:0,1:1`."""
_AUX_SERVICES = Setting(f"{NM}aux-services", (_SHUFFLE, settings.SPARK_SHUFFLE))
"""Which [shuffle services](frameworks.md#the-shuffle-services) a node has, or `none`."""
SPARK_PORT = Setting(settings.SPARK_PORT_KEY, settings.USUAL_SPARK_PORT, min=0, max=65535)
"""[The port of `spark_shuffle`](frameworks.md#its-port); 0 is any.
Default: 7337 if that is free, and any on a local cluster."""
_ADMIN_ENV = f"{NM}admin-env"
"""[Variables for every container](nodes.md#directories), as `A=1,B=$B:2`. Default: None."""
_ADMIN_VARIABLE = Setting(f"{_ADMIN_ENV}.NAME", "")
"""One such variable, whose value may have commas."""
_SCRIPTS = Setting(f"{settings.HEALTH_SCRIPT}scripts", ("script",))
"""The names of the [health scripts](nodes.md#health)."""


def read_node(properties: Properties, node_count: int, manager: settings.ManagerSettings) -> settings.NodeSettings:
    """The settings of each of `node_count` nodes that share this machine."""
    services = _aux_services(properties)
    computed = settings.NodeSettings(
        capacity=_capacity(properties, node_count, manager.scheduler),
        allowed_gpus=_gpus(properties, manager.scheduler),
        shuffles=_SHUFFLE in services,
        serves_spark=settings.SPARK_SHUFFLE in services,
        submitters=properties.fill(settings.SubmitterSettings()),
        images=read_images(properties),
        health=_health(properties),
        admin_variables=_admin_variables(properties),
        expiry_ms=manager.node_expiry_ms,
        queue_limit=read_queue_limit(properties),
    )
    # `mohair node` reads the first. Mohair has no plugins to switch on, and only the built-in shuffles.
    properties.accept(NODE_BIND_HOST, f"{NM}resource-plugins")
    properties.accept(*(f"{_AUX_SERVICES.key}.{service}.class" for service in _AUX_SERVICES.default))
    return properties.fill(computed)


def _capacity(properties: Properties, node_count: int, scheduler: settings.SchedulerSettings) -> Resource:
    memory_mib, vcores = properties.get(NODE_MEMORY_MIB), properties.get(NODE_VCORES)
    if memory_mib == -1:
        memory_mib = int(host.memory_mib() * 0.8) // max(node_count, 1)
        if memory_mib > 1024:
            memory_mib -= memory_mib % 256
    amounts = {MEMORY: memory_mib, VCORES: max(int(host.cores()), 8) if vcores == -1 else vcores}
    capacity = as_resource(amounts | _amounts_by_type(properties, scheduler))
    if not scheduler.minimum.fits_in(capacity):
        raise InputError(
            f"a node would have {capacity}, less than the minimum allocation of {scheduler.minimum}: "
            f"raise {NODE_MEMORY_MIB.key} or {NODE_VCORES.key}"
        )
    return capacity


def _amounts_by_type(properties: Properties, scheduler: settings.SchedulerSettings) -> dict[str, int]:
    amounts = {}
    for name, amount in read_node_amounts(Keys(properties, ""), scheduler.resource_types).items():
        maximum = {VCORES: NODE_VCORES.max, GPU: 4096}.get(name) or 1 << 54
        if name not in (MEMORY, VCORES, *scheduler.resource_types):
            properties.warn(NODE_AMOUNT + name, f"has no effect; add {name} to {TYPES}")
        elif not 0 <= amount <= maximum:
            raise properties.refuse(NODE_AMOUNT + name, f"and must come to between 0 and {maximum}")
        elif amount:
            amounts[name] = amount
    return amounts


def _gpus(properties: Properties, scheduler: settings.SchedulerSettings) -> tuple[int, ...] | None:
    """The indexes of the GPUs to use, or None to discover them."""
    devices = properties.get(_GPU_DEVICES)
    if GPU not in scheduler.resource_types or properties.text(NODE_AMOUNT + GPU) == "0":
        return ()
    if [device.lower() for device in devices] == ["auto"]:
        return None
    indexes = [device.partition(":")[0].strip() for device in devices]
    are_numbers = all(index.isascii() and index.isdigit() and len(index) < 5 for index in indexes)
    if not are_numbers or len(set(map(int, indexes))) < len(indexes):
        raise properties.refuse(_GPU_DEVICES.key, "and must be auto, or different devices such as 0:0,1:1")
    return tuple(map(int, indexes))


def _aux_services(properties: Properties) -> tuple[str, ...]:
    services, ours = properties.get(_AUX_SERVICES), _AUX_SERVICES.default
    if others := [service for service in services if service not in (*ours, "none")]:
        properties.warn(_AUX_SERVICES.key, f"names {others[0]}, and Mohair's nodes have only {' and '.join(ours)}")
    return services


def _admin_variables(properties: Properties) -> dict[str, str]:
    listed = [(_ADMIN_ENV, *item.partition("=")) for item in properties.items(_ADMIN_ENV) or ()]
    for key in properties:
        if (name := key.removeprefix(f"{_ADMIN_ENV}.")) != key:
            listed.append((key, name, "=", properties.get(_ADMIN_VARIABLE, name)))
    variables = {}
    for key, name, equals, value in listed:
        if equals and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            variables[name] = value
        else:  # Hadoop passes over it too.
            properties.warn(key, f"has {name!r}, which is not NAME=VALUE; put a value with commas in {_ADMIN_ENV}.NAME")
    return variables


def _health(properties: Properties) -> settings.HealthSettings:
    scripts = []
    for name in properties.get(_SCRIPTS):
        script, key = properties.fill(settings.HealthScript(), name), f"{settings.HEALTH_SCRIPT}{name}.path"
        if script.path.startswith("/"):
            scripts.append(script)
        elif script.path:
            raise properties.refuse(key, "which is not an absolute path")
        elif name not in _SCRIPTS.default:
            raise properties.refuse(_SCRIPTS.key, f"and {key} is not set")
        elif script.arguments:
            properties.warn(f"{settings.HEALTH_SCRIPT}{name}.opts", f"has no effect, since {key} is not set")
    health = properties.fill(settings.HealthSettings(scripts=tuple(scripts)))
    return replace(  # A watermark is never looser than its limit.
        health,
        return_used_percent=min(health.return_used_percent, health.max_used_percent),
        return_free_mib=max(health.return_free_mib, health.min_free_mib),
    )
