"""What each worker computes on."""

from collections import Counter

from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.topology import Topology

TORCH_ON_CPU = -1


def torch_device(job: JobProto, topology: Topology, worker: int) -> int | None:
    """The worker's GPU, or TORCH_ON_CPU. None if it uses the CPU back end."""
    place = topology.workers[:worker].count(topology.workers[worker])
    if place < len(job.gpu):
        return job.gpu[place]
    return TORCH_ON_CPU if job.backend == "torch" else None


def device_notices(job: JobProto, topology: Topology) -> list[str]:
    most = max(Counter(topology.workers).values())
    if len(job.gpu) <= most:
        return []
    return [
        f"gpu lists {len(job.gpu)} devices, but no host has more than {most} worker(s), and a "
        "worker uses one. Raise nworkers_per_group to use them all."
    ]
