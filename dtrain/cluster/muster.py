"""Brings a job's hosts to the point where its processes can start and meet."""

import asyncio
from collections.abc import Callable, Mapping
from itertools import product

from dtrain.cluster.agent_link import GoneError
from dtrain.cluster.cargo import Cargo
from dtrain.cluster.crew import Crew
from dtrain.cluster.starters import is_local
from dtrain.config.files import input_paths
from dtrain.errors import InputError, RunError
from dtrain.plan.hosts import Hosts, Process, spread
from dtrain.proto.control_pb2 import Endpoint, Envelope, Probe
from dtrain.proto.job_pb2 import JobProto


class Muster:
    def __init__(self, job: JobProto, crew: Crew, notify: Callable[[str], None]) -> None:
        self.job, self.crew, self.fleet, self.notify = job, crew, crew.fleet, notify
        self.cargo = Cargo(notify, crew.watchdog.progressed)
        self.paths: dict[int, dict[str, str]] = {}  # By host: where it has the job's inputs.

    async def gather_hosts(self) -> None:
        """Have an agent wherever one is needed, and place the processes if that is yet to do.

        A host that refuses at the launch is the user's to mend. Later, the job goes on without it.
        """
        crew, fleet, has_begun = self.crew, self.fleet, bool(self.paths)
        while refusals := await fleet.connect(crew.hosts.used or list(fleet.hosts)):
            if not has_begun:
                raise InputError("\n".join(refusals.values()))
            for number in refusals:
                del fleet.hosts[number]
            if not fleet.hosts:
                raise RunError(f"no host is left: {' '.join(refusals.values())}")
            for reason in refusals.values():
                self.notify(f"Going on without a host, since {reason}")
            await fleet.close()
            crew.hosts = Hosts((), ())
        if not all(map(fleet.is_up, crew.hosts.used or fleet.hosts)):
            raise GoneError
        if not crew.hosts.used:
            hosts = spread(self.job.cluster, fleet.hosts)
            await fleet.locate(hosts.used)
            crew.hosts = hosts

    async def deliver_inputs(self) -> None:
        used = self.crew.hosts.used
        self.paths = dict(zip(used, await asyncio.gather(*map(self._deliver, used)), strict=True))

    async def blocked_port(self, endpoints: Mapping[Process, Endpoint]) -> str:
        """What is wrong with the first port that another host cannot reach, if there is one."""
        hosts = self.crew.hosts
        pairs = [(h, p) for h, p in product(hosts.used, hosts.processes) if hosts.of(p) != h]
        probes = [
            asyncio.create_task(
                self.fleet.links[host].errand(Envelope(probe=Probe(endpoint=endpoints[process])))
            )
            for host, process in pairs
        ]
        try:
            for (host, process), probe in zip(pairs, probes, strict=True):
                if reason := await probe:
                    place = f"port {endpoints[process].port} of {endpoints[process].address}"
                    return (
                        f"host {self.fleet.hosts[host].name} cannot reach {self.crew.name(process)}"
                        f" at {place} ({reason}). Open a range of ports and name it with "
                        "first_port and last_port, or set that host's `address`."
                    )
        finally:
            for probe in probes:
                probe.cancel()
            await asyncio.gather(*probes, return_exceptions=True)
        return ""

    async def _deliver(self, host: int) -> dict[str, str]:
        if is_local(self.job.cluster, self.fleet.hosts[host]):
            return {}
        reads = host in self.crew.hosts.workers
        paths = input_paths(self.job) if reads else self.job.user_code
        return await self.cargo.deliver(self.fleet.links[host], paths)
