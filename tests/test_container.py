"""The limits of a container, read from control groups that the tests lay out as files."""

import os
import sys

import proclimits
import psutil
import pytest
from proclimits import _cgroup

from gradrace.race.launch import default_memory
from gradrace.runs import machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="control groups are Linux's")

MB = 2**20


def files_of(version, cores, memory):
    """A group's files. None is no limit."""
    if version == 2:
        return {
            "cgroup.controllers": "cpu memory",
            "cpu.max": f"{int(cores * 100_000) if cores else 'max'} 100000",
            "memory.max": memory or "max",
            "memory.current": MB,
            "memory.stat": "inactive_file 0",
        }
    return {
        "cpu.cfs_quota_us": int(cores * 100_000) if cores else -1,
        "cpu.cfs_period_us": 100_000,
        "memory.limit_in_bytes": memory or 2**63 - 4096,
        "memory.usage_in_bytes": MB,
        "memory.stat": "total_inactive_file 0",
    }


@pytest.fixture(params=[1, 2], ids=["v1", "v2"])
def contain(request, tmp_path, monkeypatch):
    """Puts the process in a box in a pod, each with limits on cores and memory. It may use 8 cores of 16."""

    def contain(pod, box):
        for group, limits in {"": (None, None), "pod": pod, "pod/box": box}.items():
            (folder := tmp_path / "groups" / group).mkdir()
            for name, content in files_of(request.param, *limits).items():
                (folder / name).write_text(f"{content}\n")
        member, mount = (
            ("0:", "cgroup2 none rw") if request.param == 2 else ("1:cpu,memory", "cgroup none rw,cpu,memory")
        )
        for name, content in {
            "_PROC_SELF_CGROUP": f"{member}:/pod/box",
            "_PROC_SELF_MOUNTINFO": f"30 20 0:30 / {tmp_path / 'groups'} rw - {mount}",
            "_SYS_CPU_ONLINE": "0-15",
        }.items():
            (tmp_path / name).write_text(f"{content}\n")
            monkeypatch.setattr(_cgroup, name, tmp_path / name)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
        proclimits.clear_cache()

    yield contain
    proclimits.clear_cache()


@pytest.mark.parametrize(
    ("pod", "box", "cores", "memory"),
    [
        ((None, None), (2.5, 400 * MB), 2, 400 * MB),
        ((3, 200 * MB), (None, None), 3, 200 * MB),
        ((0.5, 800 * MB), (4, 400 * MB), 1, 400 * MB),
        ((12, 2**60), (None, None), 8, None),
        ((None, None), (None, None), 8, None),
    ],
)
def test_the_tightest_limit_describes_the_machine_and_sets_the_default_memory(contain, pod, box, cores, memory):
    contain(pod, box)
    memory, described = memory or psutil.virtual_memory().total, machine.describe()
    assert (described["cores"], described["memory_bytes"], default_memory()) == (cores, memory, int(0.75 * memory))
