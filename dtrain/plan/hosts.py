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
    """The number of the host that each worker and server is on, group after group.

    A process's rank is its place in its group.
    """

    workers: tuple[int, ...]
    servers: tuple[int, ...]
    worker_groups: int = 1
    server_groups: int = 1

    @property
    def workers_per_group(self) -> int:
        return len(self.workers) // self.worker_groups

    @property
    def servers_per_group(self) -> int:
        return len(self.servers) // self.server_groups

    def workers_of(self, group: int) -> range:
        return _share(len(self.workers), self.worker_groups, group)

    def servers_of(self, server_group: int) -> range:
        return _share(len(self.servers), self.server_groups, server_group)

    def served_by(self, server_group: int) -> range:
        """The worker groups that use a server group."""
        return _share(self.worker_groups, self.server_groups, server_group)

    def server_group_of(self, group: int) -> int:
        return group * self.server_groups // self.worker_groups

    @property
    def first_group(self) -> "Hosts":
        return Hosts(self.workers[: self.workers_per_group], self.servers[: self.servers_per_group])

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

    def cores(
        self, process: Process, available: Sequence[int], physical: Sequence[int] = ()
    ) -> Sequence[int]:
        """Its CPUs, among those of its host. Servers overlap workers, who wait for them."""
        host = self.of(process)
        alike = [p for p in self.processes if p.role == process.role and self.of(p) == host]
        return _cpu_share(available, physical, len(alike), alike.index(process))

    def rivals_of(self, process: Process) -> set[Process]:
        """The processes that share its cores, on a host that has a core for each of a role."""
        host = self.of(process)
        available = range(max(self.workers.count(host), self.servers.count(host)))
        own = set(self.cores(process, available))
        neighbours = (p for p in self.processes if p != process and self.of(p) == host)
        return {p for p in neighbours if own.intersection(self.cores(p, available))}


def _cpu_share(
    cpus: Sequence[int], physical: Sequence[int], processes: int, place: int
) -> Sequence[int]:
    """Whole physical cores if there are enough. `physical` numbers the core of each CPU."""
    cores = list(dict.fromkeys(physical))
    if len(cores) >= processes:
        own = set(cores[even_share(len(cores), processes, place)])
        return [cpu for cpu, core in zip(cpus, physical, strict=True) if core in own]
    return cpus[even_share(len(cpus), processes, place)] or [cpus[place % len(cpus)]]


def _share(total: int, groups: int, group: int) -> range:
    return range(total)[even_share(total, groups, group)]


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
        _deal(WORKER, cluster, hosts, for_workers),
        _deal(SERVER, cluster, hosts, for_servers),
        cluster.nworker_groups,
        cluster.nserver_groups,
    )


def _total(cluster: ClusterProto, role: str) -> int | None:
    size = {field.name: value for field, value in cluster.ListFields()}.get(f"n{role}s_per_group")
    return None if size is None else int(size * getattr(cluster, f"n{role}_groups"))


def _deal(
    role: str, cluster: ClusterProto, hosts: Mapping[int, HostProto], allowed: Sequence[int]
) -> tuple[int, ...]:
    total, groups = _total(cluster, role), getattr(cluster, f"n{role}_groups")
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
    while (placed := sum(counts.values())) < (total or 1) or placed % groups:
        counts[min(free or allowed, key=crowding)] += 1
    return tuple(number for number, count in counts.items() for _ in range(count))
