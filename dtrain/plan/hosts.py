"""Which host each process runs on, and its share of that host's cores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtrain.layers.shapes import even_share
from dtrain.proto.cluster_pb2 import ClusterProto

WORKER, SERVER, AGENT = "worker", "server", "agent"


class Process(NamedTuple):
    role: str
    number: int

    def __str__(self) -> str:
        return f"{self.role} {self.number}"


@dataclass(frozen=True)
class Hosts:
    """The number of the host that each worker and server is on."""

    workers: tuple[int, ...]
    servers: tuple[int, ...]

    @property
    def processes(self) -> list[Process]:
        workers = [Process(WORKER, number) for number in range(len(self.workers))]
        return workers + [Process(SERVER, number) for number in range(len(self.servers))]

    def of(self, process: Process) -> int:
        if process.role == AGENT:
            return process.number
        return (self.workers if process.role == WORKER else self.servers)[process.number]

    def cores(self, process: Process, available: Sequence[int]) -> Sequence[int]:
        """Its cores, among those of its host. Servers overlap workers, who wait for them."""
        host = self.of(process)
        alike = [p for p in self.processes if p.role == process.role and self.of(p) == host]
        place = alike.index(process)
        return available[even_share(len(available), len(alike), place)] or [
            available[place % len(available)]
        ]


def spread(cluster: ClusterProto) -> Hosts:
    return Hosts((0,) * cluster.nworkers_per_group, (0,) * cluster.nservers_per_group)
