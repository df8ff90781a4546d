import pytest

from mohair.config.discovery import read_endpoints
from mohair.config.properties import Properties, as_xml
from mohair.config.yarn_site import read_cluster
from mohair.model.errors import InputError
from mohair.model.resources import Resource
from mohair.system import host

MEMORY = "yarn.nodemanager.resource.memory-mb"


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
