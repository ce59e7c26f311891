"""Limits are read from the process's own cgroup and from each ancestor."""

import pytest

from bregma.runtime.cgroups import read_cpu_limits, read_memory_limits

HIERARCHIES = {
    "version 2, limits on a parent": (
        "0::/parent/child\n",
        {
            "parent/cpu.max": "250000 100000\n",
            "parent/memory.max": "4096\n",
            "parent/child/cpu.max": "max 100000\n",
            "parent/child/memory.max": "max\n",
            "sibling/cpu.max": "100000 100000\n",
            "sibling/memory.max": "1\n",
        },
    ),
    "version 1, limits on a parent": (
        "5:memory:/parent/child\n4:cpu,cpuacct:/a:b/child\n3:cpuset:/other\n0::/\n",
        {
            "cpu/a:b/cpu.cfs_quota_us": "150000\n",
            "cpu/a:b/cpu.cfs_period_us": "50000\n",
            "cpu/a:b/child/cpu.cfs_quota_us": "-1\n",
            "cpu/a:b/child/cpu.cfs_period_us": "100000\n",
            "cpu/other/cpu.cfs_quota_us": "1\n",
            "cpu/other/cpu.cfs_period_us": "1\n",
            "memory/parent/memory.limit_in_bytes": "4096\n",
        },
    ),
    "own cgroup mounted as the root": (
        "0::/docker/container\n",
        {"cpu.max": "300000 100000\n", "memory.max": "4096\n"},
    ),
}


@pytest.mark.parametrize("hierarchy", HIERARCHIES)
def test_limits_of_ancestors_apply(tmp_path, hierarchy):
    membership, cgroup_files = HIERARCHIES[hierarchy]
    files = {f"sys/fs/cgroup/{name}": text for name, text in cgroup_files.items()}
    for name, text in (files | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(read_cpu_limits(tmp_path)) == [3]
    assert list(read_memory_limits(tmp_path)) == [4096]


def test_system_without_cgroups_has_no_limits(tmp_path):
    assert [*read_cpu_limits(tmp_path), *read_memory_limits(tmp_path)] == []
