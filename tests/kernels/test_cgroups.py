import os

import pytest

from fanin_kernels import cgroups, host_memory

GIB = 2**30
V1 = {
    "proc/self/cgroup": "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n",
    "proc/self/mountinfo": "1 0 0:1 /docker/abc /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
    "2 0 0:2 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": GIB,
    "sys/fs/cgroup/memory/memory.stat": "cache 900\ntotal_rss 1000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 250_000,
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100_000,
}
SYSTEMD = {
    "proc/self/cgroup": "0::/system.slice/fanin.service\n",
    "proc/self/mountinfo": "1 0 0:1 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
    "sys/fs/cgroup/system.slice/fanin.service/memory.max": GIB,
    "sys/fs/cgroup/system.slice/fanin.service/memory.stat": "anon 1000\nfile 900\n",
    "sys/fs/cgroup/system.slice/fanin.service/cpu.max": "max 100000",
    "sys/fs/cgroup/system.slice/memory.max": "max",
    "sys/fs/cgroup/system.slice/cpu.max": "300000 100000",
}


@pytest.mark.parametrize(("files", "left", "cores"), [(V1, [GIB - 1000], 3), (SYSTEMD, [GIB - 1000], 3), ({}, [], 64)])
def test_limits_follow_the_processs_own_cgroup(files, left, cores, tmp_path, monkeypatch):
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(content))
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))

    assert (list(cgroups.memory_left()), cgroups.cores()) == (left, cores)
    assert all(host_memory.available() <= limit for limit in left)
