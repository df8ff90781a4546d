import re
import runpy
from pathlib import Path

import pytest

from mohair.config.discovery import read_endpoints
from mohair.config.properties import Properties, as_xml
from mohair.config.yarn_site import read_cluster
from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.model.settings import Isolation
from mohair.system import host

RM = "yarn.resourcemanager."
DISK = "yarn.nodemanager.disk-health-checker."
SCRIPTS = "yarn.nodemanager.health-checker."
MEMORY = "yarn.nodemanager.resource.memory-mb"
TOOL = runpy.run_path(str(Path(__file__).parents[2] / "tools" / "document_settings.py"))


def settings(values, nodes=1):
    properties = Properties()
    properties.update(values, "--set")
    return read_cluster(properties, nodes)


def test_nodes_share_the_machine_unless_their_size_is_set(monkeypatch):
    monkeypatch.setattr(host, "memory_mib", lambda: 10_240)
    monkeypatch.setattr(host, "cores", lambda: 2)
    assert settings({}, nodes=4).node.capacity == Resource(2048, 8)
    assert settings({MEMORY: " 3000 "}, nodes=4).node.capacity == Resource(3000, 8)


def test_a_scheduler_file_brings_hadoops_defaults():
    assert settings({}).manager.scheduler.counts_vcores
    scheduler = settings({"yarn.scheduler.capacity.maximum-applications": "5", MEMORY: "8192"}).manager.scheduler
    assert (scheduler.minimum, scheduler.maximum) == (Resource(1024, 1), Resource(8192, 4))
    assert not scheduler.counts_vcores


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({MEMORY: "8 GB"}, f"--set: {MEMORY} is '8 GB', which is not a whole number"),
        ({MEMORY: "0"}, "less than the minimum allocation"),
        ({"yarn.nodemanager.pmem-check-enabled": "yes"}, "must be true or false"),
        ({"yarn.resourcemanager.address": "18032"}, "not of the form host:port"),
        ({"yarn.resourcemanager.address": "a:b"}, "not of the form host:port"),
        ({"yarn.resourcemanager.address": "localhost:1", "yarn.nodemanager.address": "localhost:1"}, "has that port"),
        ({"yarn.scheduler.minimum-allocation-mb": "9", "yarn.scheduler.maximum-allocation-mb": "8"}, "over the max"),
        ({"hadoop.security.authentication": "kerberos"}, "only simple is supported"),
        ({"yarn.nodemanager.resource-plugins.gpu.allowed-gpu-devices": "0:0,00:1"}, "different devices"),
        ({"mohair.node.isolation": "docker"}, "is 'docker', and must be auto, cgroups or polling"),
        ({"mohair.log.format": "xml"}, "and must be text or json"),
        ({"mohair.history.days": "40000"}, "is '40000', over 36500"),
        ({"mohair.staging.limit-mb": "0"}, "--set: mohair.staging.limit-mb is '0', and must be at least 1"),
        ({"mohair.web.certificate-file": "web.pem"}, "which is not an absolute path"),
        ({f"{DISK}max-disk-utilization-per-disk-percentage": "101"}, "and must be from 0 to 100"),
    ],
)
def test_a_bad_setting_is_named(values, message):
    with pytest.raises(InputError, match=message):
        settings(values)


def test_a_setting_without_effect_warns_with_the_nearest_name():
    (warning,) = settings({"yarn.nodemanager.resource.memory_mb": "1", "fs.defaultFS": "file:///"}).warnings
    assert warning.endswith(f"did you mean {MEMORY}?")


def test_a_real_host_is_never_listened_on():
    read = settings({"yarn.resourcemanager.address": "rm.example.com:9032"})
    assert read.ports == {"yarn.resourcemanager.address": 9032}
    assert "only loopback is served" in read.warnings[0]


def test_a_client_falls_back_on_the_host_name_and_the_usual_ports(tmp_path):
    values = {"yarn.resourcemanager.hostname": "rm.example.com", "yarn.resourcemanager.address": "0.0.0.0:1"}
    (tmp_path / "yarn-site.xml").write_text(as_xml(values))
    endpoints = read_endpoints(tmp_path)
    assert (str(endpoints.client), str(endpoints.masters[0])) == ("127.0.0.1:1", "rm.example.com:8030")


def test_a_value_is_converted_to_its_fields_type_and_unit():
    read = settings({"mohair.history.days": "2", "mohair.node.isolation": " Polling", "mohair.staging-days": "0.5"})
    assert (read.retention.history_age_ms, read.staging.unused_days) == (2 * 86_400_000, 0.5)
    assert read.node.isolation is Isolation.POLLING


@pytest.mark.parametrize(("seconds", "timeout_ms"), [("", 3_600_000), ("0", 0), ("5", 5000), ("-1", None)])
def test_a_drain_timeout_of_minus_one_is_none(seconds, timeout_ms):
    key = f"{RM}nodemanager-graceful-decommission-timeout-secs"
    assert settings({key: seconds}).manager.drain_timeout_ms == timeout_ms


def test_a_fallback_key_counts_only_where_the_own_key_is_unset():
    values = {f"{SCRIPTS}scripts": "a,b", f"{SCRIPTS}a.path": "/a", f"{SCRIPTS}b.path": "/b"}
    read = settings(values | {f"{SCRIPTS}interval-ms": "5", f"{SCRIPTS}b.interval-ms": "7"})
    assert [(script.path, script.interval_ms) for script in read.node.health.scripts] == [("/a", 5), ("/b", 7)]
    assert read.warnings == ()


@pytest.mark.parametrize(
    ("values", "life_ms"),
    [
        ({}, 86_400_000),
        ({f"{RM}nm-tokens.master-key-rolling-interval-secs": "200000"}, 200_000_000),
        ({f"{RM}nm-tokens.master-key-rolling-interval-secs": "9", f"{RM}delegation.key.update-interval": "8000"}, 8000),
        ({f"{RM}nm-tokens.master-key-rolling-interval-secs": "7", f"{RM}delegation.key.update-interval": "8000"}, 7000),
    ],
)
def test_keys_roll_at_the_shortest_interval_that_is_set(values, life_ms):
    assert settings(values).access.key_life_ms == life_ms


@pytest.mark.parametrize(
    ("key", "warning"),
    [("mohair.staging.limit", "did you mean mohair.staging.limit-mb?"), (f"{SCRIPTS}script.opts", "path is not set")],
)
def test_a_setting_that_would_do_nothing_gets_a_warning(key, warning):
    (found,) = settings({key: "1"}).warnings
    assert found.endswith(warning)


def test_the_page_of_settings_is_up_to_date():
    page = TOOL["PAGE"].read_text()
    assert TOOL["render"](page) == page


@pytest.mark.parametrize("scheduler", ["", "FairScheduler"])
def test_every_key_that_a_server_reads_is_declared(scheduler):
    properties = Properties()
    properties.update({f"{RM}scheduler.class": scheduler, MEMORY: "8192"}, "--set")
    read_cluster(properties, 1)
    keys = {key for _, setting, _, _ in TOOL["declarations"]() for key in (setting.key, setting.fallback)}
    declared = re.compile("|".join(re.escape(key).replace("NAME", r"[\w-]+") for key in keys))
    assert {key for key in properties.consulted if not declared.fullmatch(key) and "resource-type" not in key} == {
        "mohair.local.home",  # Mohair writes it for itself. The others are accepted, and have no effect.
        "yarn.nodemanager.aux-services.mapreduce_shuffle.class",
        "yarn.nodemanager.aux-services.spark_shuffle.class",
        "yarn.nodemanager.resource-plugins",
    }
