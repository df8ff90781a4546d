"""`yarn classpath`: the client files, and the jars that the cluster's settings or HADOOP_CLASSPATH name."""

import os
import zipfile
from collections.abc import Iterator
from pathlib import Path

from mohair.config.client_files import application_class_path
from mohair.config.discovery import read_endpoints
from mohair.model.errors import InputError
from mohair.yarn_cli.java import complain, say

_USAGE = """classpath [--glob|--jar <path>|-h|--help] :
  Print the class path of the cluster's client files and Hadoop's jars.
  --glob        expand wildcards
  --jar <path>  write it as the manifest of a jar"""
_MANIFEST_COLUMNS = 70


def run(conf: Path, arguments: list[str]) -> int:
    settings = read_endpoints(conf).properties.expanded() if conf.exists() else {}
    named = application_class_path(settings, {**os.environ, "HADOOP_CONF_DIR": str(conf)})
    entries = list(dict.fromkeys(filter(None, [str(conf), *named, *os.environ.get("HADOOP_CLASSPATH", "").split(":")])))
    match arguments:
        case ["-h" | "--help", *_]:
            say(_USAGE)
            return 0
        case []:
            say(":".join(entries))
        case ["--glob"]:
            say(":".join(_expanded(entries)))
        case ["--jar", path]:
            _write_jar(path, entries)
        case _:
            raise InputError(f"unrecognized option\n{_USAGE}")
    if len(entries) == 1:
        complain("yarn: Mohair has no jars. Name Hadoop's in yarn.application.classpath or HADOOP_CLASSPATH")
    return 0


def _expanded(entries: list[str]) -> Iterator[str]:
    """Replace each DIR/* with the jars there, as Java does."""
    for entry in entries:
        jars = Path(entry).parent.glob("*.[jJ][aA][rR]") if Path(entry).name == "*" else ()
        yield from sorted(map(str, jars)) or [entry]


def _write_jar(path: str, entries: list[str]) -> None:
    urls = (Path(each).absolute().as_uri() + "/" * os.path.isdir(each) for each in _expanded(entries))
    line = f"Class-Path: {' '.join(urls)}"
    folded = "\r\n ".join(line[at : at + _MANIFEST_COLUMNS] for at in range(0, len(line), _MANIFEST_COLUMNS))
    with zipfile.ZipFile(path, "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", f"Manifest-Version: 1.0\r\n{folded}\r\n\r\n")
