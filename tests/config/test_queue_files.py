import json
import subprocess
import sys

import pytest

from mohair.config.cluster_config import ClusterConfig, make_config
from mohair.config.properties import as_xml, read_directory
from mohair.config.queue_files import read_queue_file
from mohair.config.queues import ALLOCATION_FILE, CLASS, CLASSES
from mohair.model.errors import InputError
from mohair.store.state_dir import StateDir
from tests.config.queue_support import HALVES, keys

SETTINGS = keys(HALVES, "root.acl_submit_applications= ")
FAIR = '<allocations><queue name="f"/></allocations>'
LARGE_NODE = {"yarn.nodemanager.resource.memory-mb": "8192"}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25))


@pytest.fixture
def write(tmp_path):
    def write(name, text, encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return write


def paths(cluster_config):
    return [queue.path for queue in cluster_config.interpret("test").manager.scheduler.queues.root.walk()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        as_xml(SETTINGS).partition("\n")[2],
        "# Queues\r\n" + "".join(f"  {key} ={value}\r\n" for key, value in SETTINGS.items()),
        "".join(f'{key}: "{value}"\n' for key, value in SETTINGS.items()),
        "yarn:\n scheduler.capacity.root:\n  queues: [a, b]\n  a: &q {capacity: 50}\n"
        "  b: *q\n  acl_submit_applications: ' '",
        "half: &half {capacity: 50}\nyarn.scheduler.capacity.root:\n queues: a,b\n a: {<<: *half}\n b: {<<: *half}\n"
        " acl_submit_applications: ' '",
        json.dumps({"items": [{"properties": SETTINGS, "properties_attributes": dict.fromkeys(SETTINGS, "true")}]}),
        json.dumps([{"Classification": "capacity-scheduler", "Properties": SETTINGS}], indent="\t"),
        json.dumps({"property": [{"name": key, "value": value} for key, value in SETTINGS.items()]}),
    ],
    ids=["xml", "lines", "yaml", "nested-yaml", "merged-yaml", "ambari", "emr", "rest"],
)
def test_every_form_gives_the_same_settings(write, text, encoding):
    assert read_queue_file(write("queues", text, encoding)).settings == SETTINGS | {CLASS: CLASSES["capacity"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "the file is empty"),
        ("a=b", "no setting of YARN's"),
        ("a=b\nwhat", "line 2: this is not a setting"),
        ('{\n"a": }', "line 2: not valid JSON"),
        ("a: b\n c: d", "line 2: not valid YAML"),
        ("\0\1", "file: it is not text"),
        ("[" * 100_000, "nested more than"),
        ("a: " + "[" * 3000, "nested more than"),
        (BOMB, "aliases counted"),
        ("<queues/>", "should be <configuration>"),
        ("<!DOCTYPE allocations>" + FAIR, "no DOCTYPE"),
        (as_xml(keys("root.default.capacity=100")), "line 3: there are no queues"),
        (as_xml(LARGE_NODE), "holds no queues"),
    ],
    ids=range(13),
)
def test_a_file_that_is_no_queue_file_is_refused(write, text, message):
    with pytest.raises(InputError, match=message):
        read_queue_file(write("file", text))


def test_a_cluster_config_keeps_the_allocation_file_with_its_includes(write, tmp_path):
    write("more.xml", '<allocations><queue name="a&amp;b"/></allocations>')
    write("fair-scheduler.xml", FAIR.replace("<queue", '<xi:include href="more.xml"/><queue'))
    state_dir = StateDir(tmp_path)
    state_dir.save_cluster_config(make_config(tmp_path, LARGE_NODE, 1, "--set")[0])
    (tmp_path / "more.xml").unlink()
    assert paths(state_dir.cluster_config()) == ["root", "root.a&b", "root.f"]


def test_a_path_from_another_machine_is_looked_for_in_the_directory(write, tmp_path):
    write("yarn-site.xml", as_xml(LARGE_NODE | {CLASS: CLASSES["fair"], ALLOCATION_FILE: "/no/such/pools.xml"}))
    with pytest.raises(InputError, match="no such file here"):
        make_config(tmp_path, {}, 1, "--set")
    write("pools.xml", FAIR)
    cluster_config, (warning,) = make_config(tmp_path, {}, 1, "--set")
    assert (paths(cluster_config), "is not here" in warning) == (["root", "root.f"], True)


def test_new_queues_replace_the_old_and_are_judged_by_the_clusters_settings(write):
    large = write("large.xml", as_xml(keys("root.queues=c; root.c.capacity=100; root.c.maximum-allocation-mb=9000")))
    old = ClusterConfig(settings=SETTINGS | LARGE_NODE)
    with pytest.raises(InputError, match=r"large.xml, line 4: .* over the cluster's maximum"):
        old.with_queues(read_queue_file(large))
    roomy = ClusterConfig(settings=old.settings | {"yarn.scheduler.maximum-allocation-mb": "9000"})
    assert paths(roomy.with_queues(read_queue_file(large))) == ["root", "root.c"]
    new = old.with_queues(read_queue_file(write("fair.xml", FAIR)))
    assert new == ClusterConfig(settings=LARGE_NODE | {CLASS: CLASSES["fair"]}, allocations=FAIR)


def test_named_resources_reach_nodes_and_clients(write, tmp_path):
    types = {"yarn.resource-types": "disk", "yarn.resource-types.disk.units": "Gi"}
    write("resource-types.xml", as_xml(types))
    write("node-resources.xml", as_xml({f"yarn.nodemanager.resource-type.{name}": "2Ti" for name in ("disk", "tape")}))
    cluster_config, (warning,) = make_config(tmp_path, {}, 1, "--set")
    assert cluster_config.interpret("test").node.capacity.named == (("disk", 2048),)
    assert "add tape to yarn.resource-types" in warning
    StateDir(tmp_path).write_client_files(
        cluster_config.settings, {"yarn.resourcemanager.webapp.address": "127.0.0.1:1"}
    )
    assert read_directory(tmp_path / "conf", "resource-types.xml").expanded() == types


def test_the_readers_are_not_imported_until_there_are_queues():
    code = (
        "import sys, mohair.cli, mohair.config.cluster_config as c;"
        " c.ClusterConfig().interpret(''); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"yaml", "mohair.config.queues.capacity", "mohair.config.queues.fair"} & set(loaded)
