"""The hosts of the Slurm allocation that the launcher runs in."""

import os
import re
import subprocess
from functools import cache

from dtrain.errors import InputError
from dtrain.proto.cluster_pb2 import ClusterProto, HostProto

QUERY_SECONDS = 30
# srun reads most of its options from variables too, and sbatch, salloc and an enclosing srun set
# them for tasks of another shape. Only those that describe the cluster or the job itself are kept.
JOB_VARIABLES = re.compile(
    r"SLURM_(JOB|ARRAY_|SUBMIT_|CONF|CLUSTER|WORKING_CLUSTER|NODE_ALIASES|JWT|SPANK_|HET_SIZE"
    r"|RESTART_COUNT|CONTAINER|NETWORK|UMASK)|SRUN_CONTAINER"
)


def allocated_hosts(cluster: ClusterProto) -> list[HostProto]:
    if not (nodes := os.environ.get("SLURM_JOB_NODELIST")):
        raise InputError(
            "scheduler is kSlurm, but this is no Slurm allocation. Launch inside sbatch or salloc."
        )
    names = _expand(nodes)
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


def gpus_per_node(job_details: str) -> dict[str, int]:
    """From `scontrol show job --details`, by Slurm's short form of a list of nodes."""
    lines = re.findall(r"^\s*Nodes=(\S+) CPU_IDs=.* GRES=(\S*)", job_details, re.MULTILINE)
    gpus = re.compile(r"(?:^|,)gpu(?::[^:,(]+)?(?::|\(CNT:)(\d+)(?=[(),]|$)")
    return {nodes: sum(map(int, gpus.findall(resources))) for nodes, resources in lines}


def srun_command(host: HostProto) -> list[str]:
    """Runs one task that has all of the job's cores, memory and GPUs on that node."""
    unset = [
        f"--unset={name}"
        for name in os.environ
        if name.startswith(("SLURM_", "SRUN_")) and not JOB_VARIABLES.match(name)
    ]
    # Without --overlap, a replacement would queue behind the step that it replaces.
    step = ["--nodes=1", "--ntasks=1", f"--nodelist={host.name}", "--overlap", "--export=ALL"]
    if host.cores:
        step.append(f"--cpus-per-task={host.cores}")
    if options := _gpu_options(os.environ.get("SLURM_JOB_ID", "")):
        step.append(options.get(host.name, "--gres=none"))
    return ["env", *unset, "srun", "--quiet", "--job-name=dtrain", *step]


def was_requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0)) > 0


@cache
def _gpu_options(job: str) -> dict[str, str]:
    """The option of srun that asks for all of a node's GPUs, for each node that has any.

    Without one, a step repeats the job's request, which may be for all nodes or for each task.
    """
    details = _ask("scontrol", "show", "job", "--details", job)
    # Only --gpus overrides the job's own --gpus, but not every cluster supports that option.
    option = "--gpus=" if "TresPerJob=" in details else "--gres=gpu:"
    counts = {nodes: count for nodes, count in gpus_per_node(details).items() if count}
    return {name: f"{option}{count}" for nodes, count in counts.items() for name in _expand(nodes)}


def _expand(nodes: str) -> list[str]:
    return _ask("scontrol", "show", "hostnames", nodes).split()


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=QUERY_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"cannot run {command[0]}: {error}. Check that Slurm is up.") from None
    if done.returncode:
        raise InputError(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout
