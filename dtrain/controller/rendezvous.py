"""Starts a generation: gathers the hosts, makes the plan, and lets the processes meet."""

import asyncio
from collections import Counter
from contextlib import suppress
from itertools import permutations
from pathlib import Path

from dtrain.comm.sockets import new_network
from dtrain.config.files import input_paths
from dtrain.controller import events
from dtrain.controller.checkpoint_manager import CheckpointManager
from dtrain.controller.metrics import waits_for_each_step
from dtrain.controller.process_group import ProcessGroup
from dtrain.controller.request import RunContext
from dtrain.errors import InputError, RunError
from dtrain.hosts.agent_link import GoneError
from dtrain.hosts.file_sender import FileSender
from dtrain.hosts.starters import is_local
from dtrain.plan.capacity import require_memory
from dtrain.plan.plan import Plan, make_plan
from dtrain.plan.processes import place_processes
from dtrain.proto.control_pb2 import Endpoint, Envelope, Probe, Start
from dtrain.ps.topology import Process, Topology
from dtrain.runtime.setup import pack_plan
from dtrain.text import printable


class Rendezvous:
    """Carries out the actions GatherHosts, Join, Prepare and Start."""

    plan: Plan  # Made once the hosts are gathered, and again when one is lost.

    def __init__(
        self, context: RunContext, processes: ProcessGroup, checkpoints: CheckpointManager
    ) -> None:
        self.job, self.guard, self.restore_point = context.job, context.guard, context.restore_point
        self.request, self.writer, self.observer = context.request, context.writer, context.observer
        self.processes, self.agents, self.checkpoints = processes, processes.agents, checkpoints
        self.file_sender = FileSender(self.notice_long_wait, processes.watchdog.progressed)
        self.paths: dict[int, dict[str, str]] = {}  # By host: where it has the job's inputs.
        self.cut_off: dict[int, str] = {}  # Hosts to go on without, and why.
        self.endpoints: dict[Process, Endpoint] = {}
        self.planned_for: Topology | None = None
        self.has_started = False

    async def gather_hosts(self, restore: bool, last_step: int) -> events.HostsGathered:
        membership = None
        if self.has_started:  # Before a host is sent a file that has changed.
            await asyncio.to_thread(self.guard.require_unchanged, is_starting=True)
        with suppress(GoneError):  # That is a fault, after which the action comes again.
            await self._connect()
            if self.planned_for is not self.processes.topology:
                membership = await self._make_plan(last_step)  # It may refuse: before any copy.
            await self._deliver_inputs()
        if not (restore or membership):
            return events.HostsGathered(None, None)
        self.restore_point = point = await self.checkpoints.newest()
        return events.HostsGathered(membership, point.step, point.is_checkpointed)

    def join(self, action: events.Join) -> None:
        self.processes.watchdog.is_starting = True
        network = new_network(self.job.cluster)
        for process in self.plan.topology.processes:
            host = self.plan.topology.host_of(process)
            setup = pack_plan(self.plan, self.paths[host])
            setup.generation, setup.first_step, setup.last_step, setup.servers_keep_state = action
            setup.reports_each_step = waits_for_each_step(self.plan.model)
            setup.profile = self.request.profiles is not None
            setup.loaded.extend(self.restore_point.files)
            setup.network.CopyFrom(network)
            setup.network.address = self.agents.addresses.get(host, "")
            self.processes.send(process, Envelope(setup=setup))

    async def prepare(self, action: events.Prepare) -> events.Prepared | events.Fault:
        if broken := await self._check_links():
            return events.Fault(broken)
        await asyncio.to_thread(self.guard.require_unchanged, is_starting=True)
        if not action.servers_keep_state:
            await self.checkpoints.load(self.plan.params, self.restore_point)
        return events.Prepared(action.generation)

    def start(self) -> None:
        members = self.plan.topology.processes
        start = Start(endpoints=[self.endpoints[process] for process in members])
        for process in members:
            self.processes.send(process, Envelope(start=start))
        self.processes.watchdog.is_starting, self.has_started = False, True
        self.processes.watchdog.progressed()

    def notice_long_wait(self, text: str) -> None:
        """Say why a start is slow. A detached launch does not wait for its end."""
        self.observer.notice(text)
        self.writer.disk.put(self.observer.under_way)

    async def _make_plan(self, last_step: int) -> events.Membership:
        self.planned_for = topology = self.processes.topology
        model = self.request.model
        self.plan = plan = await asyncio.to_thread(make_plan, self.job, model, topology)
        # The steps that an early stop has cut off need no memory, like those that are done.
        skipped = self.restore_point.step + self.job.train_steps - last_step
        hosts, hellos = self.agents.hosts, self.agents.hellos
        await asyncio.to_thread(require_memory, plan, hosts, hellos, skipped, self.has_started)
        for text in [] if self.has_started else plan.notices():
            self.observer.notice(text)
        owners = {plan.params.owner_of(c) for c in plan.params.chunks if c.contributors}
        return events.Membership(tuple(topology.processes), tuple(sorted(owners)))

    async def _connect(self) -> None:
        """Have an agent wherever one is needed, and place the processes if that is yet to do.

        A host that refuses at the launch is the user's to fix. Later, the job goes on without it.
        """
        processes, agents, has_begun = self.processes, self.agents, bool(self.paths)
        while refusals := self.cut_off or await agents.connect(
            processes.topology.used_hosts or list(agents.hosts)
        ):
            self.cut_off = {}
            if not has_begun:
                raise InputError("\n".join(refusals.values()))
            for number in refusals:
                del agents.hosts[number]
            if not agents.hosts:
                raise RunError(f"no host is left: {' '.join(refusals.values())}")
            for reason in refusals.values():
                self.notice_long_wait(f"Going on without a host, since {reason}")
            await agents.close()
            processes.topology = Topology((), ())
        if not all(map(agents.is_up, processes.topology.used_hosts or agents.hosts)):
            raise GoneError
        if not processes.topology.used_hosts:
            hosts = place_processes(self.job.cluster, agents.hosts)
            await agents.locate(hosts.used_hosts)
            processes.topology = hosts

    async def _deliver_inputs(self) -> None:
        used = self.processes.topology.used_hosts
        copies = [asyncio.create_task(self._deliver(host)) for host in used]
        # All to their end: one that ran on would be in the way of the next attempt's.
        await asyncio.gather(*copies, return_exceptions=True)
        self.paths = {host: copy.result() for host, copy in zip(used, copies, strict=True)}

    async def _check_links(self) -> str:
        """Refuse a port that another host cannot reach or, later, say which host is cut off."""
        for has_waited in (False, True):
            if not (broken := await self._broken_links()):
                return ""
            if not has_waited:
                # If a process or host has died instead, its fault comes first and cancels this.
                timeout = self.job.cluster.heartbeat_timeout
                await asyncio.sleep(timeout + 1 if self.has_started else 0.5)
            if not self.has_started:
                raise InputError(
                    f"{next(iter(broken.values()))}. Open a range of ports and name it with "
                    "first_port and last_port, or set that host's `address`."
                )
        failures = Counter(host for pair in broken for host in pair)
        worst = max(failures, key=lambda host: (failures[host], host))
        text = next(text for pair, text in broken.items() if worst in pair)
        self.cut_off = {worst: f"{self.agents.hosts[worst].name} is cut off from its peers."}
        return f"{text}."

    async def _broken_links(self) -> dict[tuple[int, int], str]:
        hosts, pairs = (
            self.processes.topology,
            list(permutations(self.processes.topology.used_hosts, 2)),
        )

        async def try_link(source: int, target: int) -> str:
            for process in (
                process for process in hosts.processes if hosts.host_of(process) == target
            ):
                end = self.endpoints[process]
                if reason := await self.agents.links[source].query(probe=Probe(endpoint=end)):
                    return (
                        f"host {self.agents.hosts[source].name} cannot reach "
                        f"{self.processes.name(process)} at port {end.port} of {end.address} "
                        f"({reason})"
                    )
            return ""

        texts = await asyncio.gather(*(try_link(*pair) for pair in pairs))
        return {pair: text for pair, text in zip(pairs, texts, strict=True) if text}

    async def _deliver(self, host: int) -> dict[str, str]:
        if is_local(self.job.cluster, self.agents.hosts[host]):
            return {}
        # User code travels with the plan. It may look for files beside it on a shared disk.
        code = {path: printable(str(Path(path).absolute())) for path in self.job.user_code}
        data = input_paths(self.job) if host in self.processes.topology.workers else []
        return code | await self.file_sender.deliver(self.agents.links[host], data)
