"""Small images of this machine's programs, in a Podman of their own or a stand-in for Docker. Nothing is pulled."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mohair.model.settings import ALLOWED_RUNTIMES, IMAGE_ENGINE
from tests.node.separated import require

PROGRAMS = ("sh", "cat", "ls", "sleep", "id", "env", "grep", "ln", "setsid", "tail", "head")
PATH = "/own/bin:/bin"

# It answers as Docker does, from a directory for each image. `registry` has those that can be pulled.
_STAND_IN = """\
#!/bin/sh
cd "${0%/*}" && echo "$*" >>calls && env >>environments
for last; do :; done
name=$(echo "$last" | tr / _)
case $1 in
image) cat "images/$name/inspect" 2>/dev/null || { echo "Error: No such image: $last" >&2; exit 1; };;
pull) cp -a "registry/$name" images/;;
create) grep -l "$last" images/*/inspect | head -1 >"containers/${2#--name=}";;
export) while [ -e stuck ]; do sleep 0.02; done; tar -c -C "$(dirname "$(cat "containers/$2")")/files" .;;
rm) rm "containers/$last";;
esac
"""


def files_of(root, programs=PROGRAMS, says="first"):
    """Make an image's files: some programs with their libraries, and what only it has."""
    for directory in ("bin", "etc", "own/bin"):
        (root / directory).mkdir(parents=True)
    paths = [shutil.which(each) for each in programs]
    for path in paths:
        shutil.copy(path, root / "bin")
    for library in set(re.findall(r"\s(/\S+) \(0x", subprocess.check_output(["ldd", *paths], text=True))):
        (copy := root / library[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(library, copy)
    (root / "etc" / "passwd").write_text("root:x:0:0::/root:/bin/sh\n")
    for name, text in (("which-image", f"echo {says}"), ("entry", 'ENTERED=yes exec "$@"')):
        (script := root / "own" / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        script.chmod(0o700)
    return root


class StandIn:
    def __init__(self, directory):
        self.directory, self.path = directory, directory / "docker"
        for name in ("images", "registry", "containers"):
            (directory / name).mkdir()
        self._write(_STAND_IN)

    @property
    def settings(self):
        return {ALLOWED_RUNTIMES: "default,docker", IMAGE_ENGINE: str(self.path)}

    @property
    def calls(self):
        return (self.directory / "calls").read_text().splitlines()

    def add(self, name, where="images", size=1 << 20, change=lambda files: None, **contents):
        shutil.rmtree(image := self.directory / where / name.replace("/", "_"), ignore_errors=True)
        change(files_of(image / "files", **contents))
        config = {"Env": [f"PATH={PATH}", "OWN=the image's"], "Entrypoint": ["entry"]}
        described = {"Id": f"sha256:{(digest := os.urandom(32).hex())}", "Size": size, "Config": config}
        (image / "inspect").write_text(json.dumps([described]))
        return digest

    def containers(self):
        return os.listdir(self.directory / "containers")

    def close(self):
        (self.directory / "stuck").unlink(missing_ok=True)

    def _write(self, script):
        self.path.write_text(script)
        self.path.chmod(0o755)


class Podman(StandIn):
    def __init__(self, directory):
        if not (program := shutil.which("podman")):
            pytest.skip("needs Podman")
        self.directory, self.path = directory, directory / "podman"
        self._run = Path(f"/tmp/mohair-podman-{os.urandom(4).hex()}")  # Podman wants a short name.
        places = f"--root {directory}/root --runroot {self._run}/run --tmpdir {self._run}/tmp"
        self._write(f'#!/bin/sh\nexec {program} {places} --storage-driver vfs --events-backend none "$@"\n')

    def add(self, name, **contents):
        files = files_of(self.directory / os.urandom(4).hex(), **contents)
        changes = [f"--change={each}" for each in (f"ENV PATH={PATH}", "ENV OWN=the image's", 'ENTRYPOINT ["entry"]')]
        subprocess.run(["tar", "-cf", f"{files}.tar", "-C", files, "."], check=True)
        subprocess.check_output([self.path, "import", "--quiet", *changes, f"{files}.tar", name])

    def containers(self):
        return subprocess.check_output([self.path, "ps", "--all", "--quiet"]).split()

    def close(self):
        subprocess.check_output([self.path, "rmi", "--all", "--force"])
        if os.geteuid():  # It ends the process that holds an ordinary user's namespace.
            subprocess.run([self.path, "system", "migrate"], check=True)
        shutil.rmtree(self._run)


@contextlib.contextmanager
def engine_in(directory, kind=StandIn):
    """Yields an engine with the images `localhost/small`, which has no bash, and `localhost/bash`."""
    require("sandbox")
    if sys.platform != "linux" or "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("needs overlayfs")
    with contextlib.closing(kind(directory)) as engine:
        engine.add("localhost/small")
        engine.add("localhost/bash", programs=(*PROGRAMS, "bash"))
        yield engine
        assert not engine.containers()
