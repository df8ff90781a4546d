"""The operating system, behind one interface. It knows nothing of YARN.

`linux` and `portable` offer the same names, and `host` is the one for this machine. They read the process
table, so call them off the event loop; only `peer_uid` is quick enough to be on it. `common` and `files`
hold for any POSIX system. `cgroups`, `cgroup_tree` and `accounts` can be imported anywhere, and say when they cannot
be used. `libproc` is macOS's. `daemon` sets up a server's process and its log, and `limits` gives a runner
its caller's. `sandbox` confines a process on Linux, and `beneath` opens what a job controls through no link.
`image_root` gives a sandbox an image, and both use `mount_calls`. `tmpfs` measures files that are kept in memory.
"""

import sys

if sys.platform == "linux":
    from mohair.system import linux as host
else:
    from mohair.system import portable as host

__all__ = ["host"]
