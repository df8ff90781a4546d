"""The files of NVIDIA's driver that a container in an image needs. They must match the kernel, so no image has them."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping

from mohair.system.image_root import Bind

_LIBRARIES, _PROGRAMS = "/usr/local/nvidia/lib64", "/usr/local/nvidia/bin"  # Where CUDA's own images look.
_LISTED = re.compile(r"(?m)^\s+(lib(?:cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+)\.so[.\d]*) \(.*64.*\) => (/.*)$")


def find() -> tuple[Bind, ...]:
    """Return the mounts for the driver's libraries, as the dynamic linker lists them, and for nvidia-smi. Blocks."""
    search_path = f"{os.environ.get('PATH', os.defpath)}:/sbin:/usr/sbin"
    if not (ldconfig := shutil.which("ldconfig", path=search_path)):
        return ()
    listing = os.fsdecode(subprocess.run([ldconfig, "-p"], capture_output=True, check=False).stdout)
    files = {f"{_LIBRARIES}/{name}": path for name, path in reversed(_LISTED.findall(listing))}
    if program := shutil.which("nvidia-smi", path=search_path):
        files[f"{_PROGRAMS}/nvidia-smi"] = program
    real = {target: os.path.realpath(path) for target, path in files.items() if os.path.isfile(path)}
    return tuple(Bind(os.fsencode(path), target.encode()) for target, path in real.items())


def with_paths(env: Mapping[str, str]) -> dict[str, str]:
    """Return an image's variables, with the driver's directories last on its search paths."""
    added = {"LD_LIBRARY_PATH": _LIBRARIES, "PATH": _PROGRAMS}
    return {**env, **{name: ":".join(filter(None, (env.get(name), path))) for name, path in added.items()}}
