import json
import subprocess
from pathlib import Path

import pytest

from mohair.config.client_files import variables, write_files
from mohair.config.properties import read_directory


def test_the_class_path_is_exported_with_its_variables_filled_in_unless_the_shell_has_one():
    settings = {"yarn.application.classpath": "$HADOOP_CONF_DIR, ${JARS}/*,\n{{JARS}}/lib/*,$UNSET"}
    always = variables(Path("/c"), {}, {})
    assert variables(Path("/c"), settings, {"JARS": "/j"}) == always | {
        "HADOOP_CONF_DIR": "/c",
        "HADOOP_CLASSPATH": "/c:/j/*:/j/lib/*",
    }
    own = {"HADOOP_CLASSPATH": "/mine", "YARN_CONF_DIR": "/other"}
    assert variables(Path("/c"), settings, own) == always | {"HADOOP_CONF_DIR": "/c", "YARN_CONF_DIR": "/c"}


def test_each_setting_is_in_the_file_that_its_framework_reads_last(tmp_path):
    write_files(tmp_path, {"fs.defaultFS": "hdfs://nn", "dfs.replication": "1", "tez.lib.uris": "/t"}, Path("/s"))
    assert read_directory(tmp_path, "hdfs-site.xml").expanded() == {"dfs.replication": "1"}
    assert read_directory(tmp_path, "tez-site.xml").text("tez.lib.uris") == "/t"
    assert read_directory(tmp_path, "mapred-site.xml").text("yarn.app.mapreduce.am.staging-dir") == "/user"


@pytest.mark.parametrize(
    ("env", "addresses"),
    [
        ({}, []),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_VISIBLE_DEVICES": "2,MIG-a1"}, ["2", "MIG-a1"]),
        ({"CUDA_VISIBLE_DEVICES": "2,MIG-a1", "MOHAIR_GPU_ADDRESSES": "ordinals"}, ["0", "1"]),
    ],
)
def test_the_discovery_script_lists_only_the_containers_gpus(env, addresses):
    script = variables(Path("/c"), {}, {})["MOHAIR_GPU_DISCOVERY"]
    assert json.loads(subprocess.check_output([script], env=env)) == {"name": "gpu", "addresses": addresses}
