"""The hosts of the Slurm allocation that the launcher runs in."""

import os
import re
import subprocess

from dtrain.errors import InputError
from dtrain.proto.cluster_pb2 import ClusterProto, HostProto

QUERY_SECONDS = 30


def allocated_hosts(cluster: ClusterProto) -> list[HostProto]:
    if not (nodes := os.environ.get("SLURM_JOB_NODELIST")):
        raise InputError(
            "scheduler is kSlurm, but this is no Slurm allocation. Launch inside sbatch or salloc."
        )
    names = _ask("scontrol", "show", "hostnames", nodes).split()
    cores = cores_per_node(os.environ.get("SLURM_JOB_CPUS_PER_NODE", ""))
    hosts = {name: HostProto(name=name) for name in names}
    for host, count in zip(hosts.values(), cores, strict=False):
        host.cores = count
    for extra in cluster.host:
        if extra.name in hosts:
            hosts[extra.name].MergeFrom(extra)
    return list(hosts.values())


def cores_per_node(text: str) -> list[int]:
    """Slurm writes 4, 4 and 2 as "4(x2),2"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(count) for count, times in runs for _ in range(int(times or 1))]


def node_address(name: str) -> str:
    """The name or address by which Slurm itself reaches a node."""
    found = _ask("sinfo", "--all", "--Node", "--noheader", f"--nodes={name}", "--format=%o").split()
    return found[0] if found else name


def srun_command(host: HostProto) -> list[str]:
    cores = [f"--cpus-per-task={host.cores}"] if host.cores else []
    # Without --overlap, a replacement would queue behind the step that it replaces.
    step = ["--nodes=1", "--ntasks=1", f"--nodelist={host.name}", "--overlap", "--export=ALL"]
    return ["srun", "--quiet", "--job-name=dtrain", *step, *cores]


def was_requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=QUERY_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot run {command[0]}: {error}. Check that Slurm is up.") from None
    if done.returncode:
        raise InputError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
