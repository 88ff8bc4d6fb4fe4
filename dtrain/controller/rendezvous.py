"""Brings a job's hosts to the point where its processes can start and meet."""

import asyncio
from collections import Counter
from collections.abc import Callable, Mapping
from itertools import permutations
from pathlib import Path

from dtrain.config.files import input_paths
from dtrain.controller.process_group import ProcessGroup
from dtrain.errors import InputError, RunError
from dtrain.hosts.agent_link import GoneError
from dtrain.hosts.file_sender import FileSender
from dtrain.hosts.starters import is_local
from dtrain.plan.processes import place_processes
from dtrain.proto.control_pb2 import Endpoint, Envelope, Probe
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.topology import Process, Topology
from dtrain.text import printable


class Muster:
    def __init__(self, job: JobProto, crew: ProcessGroup, notify: Callable[[str], None]) -> None:
        self.cut_off: dict[int, str] = {}  # Hosts to go on without, and why.
        self.job, self.crew, self.fleet, self.notify = job, crew, crew.fleet, notify
        self.cargo = FileSender(notify, crew.watchdog.progressed)
        self.paths: dict[int, dict[str, str]] = {}  # By host: where it has the job's inputs.

    async def gather_hosts(self) -> None:
        """Have an agent wherever one is needed, and place the processes if that is yet to do.

        A host that refuses at the launch is the user's to fix. Later, the job goes on without it.
        """
        crew, fleet, has_begun = self.crew, self.fleet, bool(self.paths)
        while refusals := self.cut_off or await fleet.connect(crew.hosts.used or list(fleet.hosts)):
            self.cut_off = {}
            if not has_begun:
                raise InputError("\n".join(refusals.values()))
            for number in refusals:
                del fleet.hosts[number]
            if not fleet.hosts:
                raise RunError(f"no host is left: {' '.join(refusals.values())}")
            for reason in refusals.values():
                self.notify(f"Going on without a host, since {reason}")
            await fleet.close()
            crew.hosts = Topology((), ())
        if not all(map(fleet.is_up, crew.hosts.used or fleet.hosts)):
            raise GoneError
        if not crew.hosts.used:
            hosts = place_processes(self.job.cluster, fleet.hosts)
            await fleet.locate(hosts.used)
            crew.hosts = hosts

    async def deliver_inputs(self) -> None:
        used = self.crew.hosts.used
        copies = [asyncio.create_task(self._deliver(host)) for host in used]
        # All to their end: one that ran on would be in the way of the next muster's.
        await asyncio.gather(*copies, return_exceptions=True)
        self.paths = {host: copy.result() for host, copy in zip(used, copies, strict=True)}

    async def check_links(self, endpoints: Mapping[Process, Endpoint], has_trained: bool) -> str:
        """Refuse a port that another host cannot reach or, later, say which host is cut off."""
        for has_waited in (False, True):
            if not (broken := await self._broken_links(endpoints)):
                return ""
            if not has_waited:
                # If a process or host has died instead, its fault comes first and cancels this.
                await asyncio.sleep(self.job.cluster.heartbeat_timeout + 1 if has_trained else 0.5)
            if not has_trained:
                raise InputError(
                    f"{next(iter(broken.values()))}. Open a range of ports and name it with "
                    "first_port and last_port, or set that host's `address`."
                )
        blame = Counter(host for pair in broken for host in pair)
        worst = max(blame, key=lambda host: (blame[host], host))
        text = next(text for pair, text in broken.items() if worst in pair)
        self.cut_off = {worst: f"{self.fleet.hosts[worst].name} is cut off from its peers."}
        return f"{text}."

    async def _broken_links(
        self, endpoints: Mapping[Process, Endpoint]
    ) -> dict[tuple[int, int], str]:
        hosts, pairs = self.crew.hosts, list(permutations(self.crew.hosts.used, 2))

        async def try_link(source: int, target: int) -> str:
            for process in (process for process in hosts.processes if hosts.of(process) == target):
                end = endpoints[process]
                probe = Envelope(probe=Probe(endpoint=end))
                if reason := await self.fleet.links[source].errand(probe):
                    return (
                        f"host {self.fleet.hosts[source].name} cannot reach "
                        f"{self.crew.name(process)} at port {end.port} of {end.address} ({reason})"
                    )
            return ""

        texts = await asyncio.gather(*(try_link(*pair) for pair in pairs))
        return {pair: text for pair, text in zip(pairs, texts, strict=True) if text}

    async def _deliver(self, host: int) -> dict[str, str]:
        if is_local(self.job.cluster, self.fleet.hosts[host]):
            return {}
        # User code travels with the plan. It may look for files beside it on a shared disk.
        code = {path: printable(str(Path(path).absolute())) for path in self.job.user_code}
        data = input_paths(self.job) if host in self.crew.hosts.workers else []
        return code | await self.cargo.deliver(self.fleet.links[host], data)
