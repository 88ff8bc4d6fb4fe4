import os
import subprocess
import sys

import psutil
import pytest

from dtrain.machine import physical_cores, usable_cores, usable_memory_bytes
from dtrain.ps.topology import SERVER, WORKER, Process, Topology
from tests.jobs import Runner, smooth_job

V2 = "30 25 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = (
    "31 25 0:27 {top} /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 25 0:28 {top} /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
    "33 25 0:29 {top} /cg/memory rw - cgroup cgroup rw,memory\n"
)
V1_GROUPS = "3:cpuset:/\n2:cpu,cpuacct:/job/step\n1:memory:/job/step\n0::/\n"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


def v1(folder, quota, memory):
    return {
        f"cg/cpu,cpuacct/{folder}/cpu.cfs_quota_us": quota,
        f"cg/cpu,cpuacct/{folder}/cpu.cfs_period_us": 50_000,
        f"cg/memory/{folder}/memory.limit_in_bytes": memory,
    }


def v2(folder, quota, memory):
    return {f"cg/{folder}/cpu.max": f"{quota} 50000", f"cg/{folder}/memory.max": memory}


@pytest.mark.parametrize(
    ("groups", "mounts", "files", "cores", "memory"),
    [
        ("0::/\n", V2, v2("", 100_000, 4096), 2, 4096),
        ("0::/a/b\n", V2, v2("a", 125_000, 4096) | v2("a/b", "max", "max"), 3, 4096),
        ("0::/a/b\n", V2, v2("a", 400_000, 8192) | v2("a/b", 5_000, 4096), 1, 4096),
        ("0::/a\n", V2, v2("a", "max", "max") | v2("other", 50_000, 4096), 64, None),
        ("0::/a\n", V2, v2("a", 5_000_000, 1 << 60), 64, None),
        (
            V1_GROUPS,
            V1.format(top="/"),
            v1("job", 200_000, 4096) | v1("job/step", -1, 2**63),
            4,
            4096,
        ),
        (V1_GROUPS, V1.format(top="/job/step") + V2, v1("", 100_000, 4096), 2, 4096),
        (V1_GROUPS, V1.format(top="/other"), v1("", 100_000, 4096), 64, None),
        ("", "", {}, 64, None),
    ],
)
def test_the_tightest_limit_holds(tmp_path, monkeypatch, groups, mounts, files, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    write(tmp_path, {"proc/self/cgroup": "", **files})
    (tmp_path / "proc/self/cgroup").write_text(groups)
    (tmp_path / "proc/self/mountinfo").write_text(mounts)
    assert usable_cores(tmp_path) == cores
    assert usable_memory_bytes(tmp_path) == (memory or psutil.virtual_memory().total)


# In a mount namespace of its own, plain files stand in for each hierarchy's top cgroup.
IN_A_CONTAINER = """
for top in $(findmnt --noheadings --list --output TARGET --types cgroup,cgroup2); do
    mount -t tmpfs tmpfs "$top"
    echo 100000 100000 >"$top/cpu.max"
    echo 3000000000 >"$top/memory.max"
done
exec "$@"
"""


@pytest.mark.root
def test_launches_and_nets_keep_to_a_containers_limits(tmp_path, data):
    runner = Runner(tmp_path, ["unshare", "--mount", "sh", "-ec", IN_A_CONTAINER, "sh"])
    (tmp_path / "cluster.conf").write_text("")
    row = runner.dtrain("hosts", "check", "cluster.conf").stdout.splitlines()[2]
    assert row.split()[-2:] == ["1", "3.0"]

    run = runner.start(smooth_job(data), "train_steps=1000000")
    try:
        worker = psutil.Process(run.until_step(4).pid("worker"))
        threads, *cpus = map(int, worker.cmdline()[worker.cmdline().index("worker") + 4 :])
    finally:
        runner.close()
    assert (threads, set(cpus)) == (1, os.sched_getaffinity(0))

    script = "import dtrain.api.local_worker as w; w.load_kernels = print; w.local_kernels()"
    assert subprocess.check_output([*runner.prefix, sys.executable, "-c", script]) == b"1\n"


def test_sibling_threads_are_grouped_socket_by_socket(tmp_path):
    for cpu in range(8):  # Sockets alternate, and CPUs n and n + 4 are one core.
        topology = tmp_path / f"sys/devices/system/cpu/cpu{cpu}/topology"
        siblings = f"{cpu % 4},{cpu % 4 + 4}"
        write(topology, {"physical_package_id": cpu % 2, "thread_siblings_list": siblings})
    assert physical_cores(range(8), tmp_path) == [[0, 4], [2, 6], [1, 5], [3, 7]]
    assert physical_cores({5, 1, 4}, tmp_path) == [[4], [1, 5]]
    assert physical_cores({1, 0}, tmp_path / "no sysfs") == [[0], [1]]


@pytest.mark.parametrize(
    "expected",
    [
        [[0, 4, 1, 5], [2, 6, 3, 7]],
        [[0, 4, 1, 5], [2, 6], [3, 7]],
        [[0, 4], [1, 5], [2, 6], [3, 7]],
        [[0, 4], [1, 5], [2], [6], [3], [7]],
    ],
)
def test_workers_get_whole_physical_cores_while_there_are_enough(expected):
    hosts = Topology((0,) * len(expected), (0,))
    cpus, physical = [0, 4, 1, 5, 2, 6, 3, 7], [0, 0, 1, 1, 2, 2, 3, 3]
    shares = [hosts.cores(Process(WORKER, n), cpus, physical) for n in range(len(expected))]
    assert shares == expected
    assert hosts.cores(Process(SERVER, 0), cpus, physical) == cpus
