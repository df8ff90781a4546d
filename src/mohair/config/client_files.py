"""The files and variables by which Spark, MapReduce, Tez and Flink find a cluster."""

import re
from collections.abc import Mapping
from pathlib import Path

from mohair.config import storage
from mohair.config.discovery import CLIENT_ADDRESS, TOKEN_FILE, TOKEN_VARIABLE
from mohair.config.properties import as_xml
from mohair.config.queues.resources import TYPES
from mohair.config.queues.values import names
from mohair.model.resources import GPU
from mohair.system.files import replace_private

_CLASSPATH = "yarn.application.classpath"
_VARIABLE = r"\$(\w+)|\$\{(\w+)\}|\{\{(\w+)\}\}"
_MAPREDUCE_STAGING, _TEZ_STAGING = "yarn.app.mapreduce.am.staging-dir", "tez.staging-dir"

# Without it, MapReduce's and Tez's commands say nothing, even when a job fails.
_LOGGING = b"""\
log4j.rootLogger=INFO, stderr
log4j.appender.stderr=org.apache.log4j.ConsoleAppender
log4j.appender.stderr.target=System.err
log4j.appender.stderr.layout=org.apache.log4j.PatternLayout
log4j.appender.stderr.layout.ConversionPattern=%d{ISO8601} %p %c{1}: %m%n
"""


def write_files(conf: Path, settings: Mapping[str, str], staging: Path | None) -> None:
    """Write a directory of client files, with each setting in the file whose reader needs it.

    Each part of Hadoop reads its own file after the others, and its built-in defaults just before that.
    """

    def with_prefix(*prefixes: str) -> dict[str, str]:
        return {key: value for key, value in settings.items() if key.startswith(prefixes)}

    if staging and storage.keeps_log_copies(settings):  # The cluster is local.
        settings = {**settings, storage.REMOTE_LOGS: str(storage.log_copies(conf).root)}
    mapreduce = {"mapreduce.framework.name": "yarn"}
    if manager := settings.get(CLIENT_ADDRESS):  # It says how a job ended. Hadoop's default is tried for half a minute.
        mapreduce["mapreduce.jobhistory.address"] = manager
    tez = {"tez.use.cluster.hadoop-libs": "true"}
    # The paths are on the default file system. On HDFS, each user has a directory in /user.
    if not (settings.get("fs.defaultFS") or settings.get("fs.default.name") or "file:").startswith("file:"):
        mapreduce[_MAPREDUCE_STAGING], tez[_TEZ_STAGING] = "/user", "/user/${user.name}/.tez-staging"
    elif staging:
        mapreduce[_MAPREDUCE_STAGING], tez[_TEZ_STAGING] = str(staging), str(staging / "tez")
    files = {
        "core-site.xml": {key: value for key, value in settings.items() if not key.startswith(("yarn.", "mohair."))},
        "hdfs-site.xml": with_prefix("dfs."),
        "yarn-site.xml": dict(settings),
        "mapred-site.xml": mapreduce | with_prefix("mapreduce.", "yarn.app."),
        "tez-site.xml": tez | with_prefix("tez."),
        "resource-types.xml": with_prefix(TYPES) or {TYPES: GPU},
    }
    if trust := with_prefix("ssl.client."):
        files["ssl-client.xml"] = trust
    conf.mkdir(0o700, exist_ok=True)
    for name, content in files.items():
        replace_private(conf / name, as_xml(content).encode())
    replace_private(conf / "log4j.properties", _LOGGING)


def variables(conf: Path, settings: Mapping[str, str], env: Mapping[str, str]) -> dict[str, str]:
    """The variables that a shell with the environment `env` must export to use the files in `conf`."""
    exports = {"HADOOP_CONF_DIR": str(conf), "MOHAIR_GPU_DISCOVERY": str(Path(__file__).with_name("mohair-gpus.sh"))}
    if (token := conf.with_name(TOKEN_FILE)).exists():
        exports[TOKEN_VARIABLE] = str(token)
    if env.get("YARN_CONF_DIR"):  # It would win over the other.
        exports["YARN_CONF_DIR"] = str(conf)
    if settings.get(_CLASSPATH) and not env.get("HADOOP_CLASSPATH"):  # Flink finds Hadoop's jars by it.
        exports["HADOOP_CLASSPATH"] = ":".join(application_class_path(settings, {**env, **exports}))
    return exports


def application_class_path(settings: Mapping[str, str], env: Mapping[str, str]) -> list[str]:
    """The entries of `yarn.application.classpath`, with their variables replaced."""
    text = re.sub(_VARIABLE, lambda found: env.get(found[1] or found[2] or found[3], ""), settings.get(_CLASSPATH, ""))
    return list(names(text))
