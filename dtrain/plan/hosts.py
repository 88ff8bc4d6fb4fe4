"""Which host each process runs on, and its share of that host's cores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dtrain.layers.shapes import even_share
from dtrain.proto.cluster_pb2 import ClusterProto, HostProto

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

    @property
    def used(self) -> list[int]:
        return sorted({*self.workers, *self.servers})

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


def spread(cluster: ClusterProto, hosts: Mapping[int, HostProto]) -> Hosts:
    """Place the processes on these hosts, given by number: as they say, or else by their cores."""
    numbers = list(hosts)
    for_workers = for_servers = numbers
    if cluster.server_worker_separate and len(numbers) > 1:
        workers, servers = (_total(cluster, role) or len(numbers) for role in (WORKER, SERVER))
        serving = round(len(numbers) * servers / (workers + servers))
        serving = max(1, min(serving, servers, len(numbers) - 1))
        # Hosts that ask for workers go first, and those that ask for servers last.
        numbers = sorted(numbers, key=lambda n: bool(hosts[n].servers) - bool(hosts[n].workers))
        for_workers, for_servers = numbers[:-serving], numbers[-serving:]
    return Hosts(
        _deal(WORKER, _total(cluster, WORKER), hosts, for_workers),
        _deal(SERVER, _total(cluster, SERVER), hosts, for_servers),
    )


def _total(cluster: ClusterProto, role: str) -> int | None:
    given = {field.name: value for field, value in cluster.ListFields()}
    return given.get(f"n{role}s_per_group")


def _deal(
    role: str, total: int | None, hosts: Mapping[int, HostProto], allowed: Sequence[int]
) -> tuple[int, ...]:
    stated = {
        number: count
        for number, host in hosts.items()
        for field, count in host.ListFields()
        if field.name == f"{role}s"
    }
    free = [number for number in allowed if number not in stated]
    counts = dict.fromkeys(hosts, 0) | stated
    if total is None:
        counts |= dict.fromkeys(free, 1)

    def crowding(number: int) -> tuple[float, int]:
        return (counts[number] + 1) / max(hosts[number].cores, 1), counts[number]

    # Once a host is lost, the others take its processes even if they had stated their own.
    while sum(counts.values()) < (total or 1):
        counts[min(free or allowed, key=crowding)] += 1
    return tuple(number for number, count in counts.items() for _ in range(count))
