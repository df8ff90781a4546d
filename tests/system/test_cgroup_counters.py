"""A cgroup's counters, in stand-in files as each version words them."""

import pytest

from mohair.system.cgroups import Cgroup, CgroupCounters

FILES = {
    1: {
        "memory.stat": "cache 700\nrss 1\nshmem 2\ntotal_cache 700\ntotal_rss 200\ntotal_rss_huge 9\ntotal_shmem 50\n",
        "memory.usage_in_bytes": "1000\n",
        "memory.max_usage_in_bytes": "0\n",
        "cpuacct.usage": "{ms}000000\n",
    },
    2: {
        "memory.stat": "anon 200\nfile 700\nkernel 100\nshmem 50\nanon_thp 9\nshmem_thp 3\ninactive_anon 7\n",
        "memory.current": "1000\n",
        "memory.peak": "0\n",
        "cpu.stat": "usage_usec {ms}000\nuser_usec 1\ncore_sched.force_idle_usec 0\n",
    },
}


@pytest.mark.parametrize("version", [1, 2])
def test_cached_files_are_told_apart_and_cpu_time_counts_from_a_reset(version, tmp_path):
    def write(ms):
        for name, text in FILES[version].items():
            (tmp_path / name).write_text(text.format(ms=ms))

    write(1500)
    counters = CgroupCounters(group := Cgroup(version, str(tmp_path), str(tmp_path)))
    assert (group.held_bytes(), group.cached_bytes(), group.cpu_ms()) == (250, 750, 1500)
    for before_ms in (1500, 1800):
        counters.reset()
        write(before_ms + 300)
        assert counters.cpu_ms() == 300


def test_counters_that_the_kernel_lacks_say_nothing(tmp_path):
    (counters := CgroupCounters(group := Cgroup(1, str(tmp_path)))).reset()
    assert (group.cpu_ms(), counters.cpu_ms(), counters.peak_bytes()) == (None, 0, 0)
