"""A job's running processes: how to reach them, and what becomes of them, as events."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from dtrain.comm.pipe import HEARTBEAT_SECONDS, Message
from dtrain.controller import events
from dtrain.controller.watchdog import Watchdog
from dtrain.hosts.agent_link import GoneError, describe_exit
from dtrain.hosts.pool import AgentPool
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.control_pb2 import Envelope, Spawn
from dtrain.ps.topology import AGENT, Process, Topology
from dtrain.workspace.writer import WorkspaceWriter

# With more than this waiting for a slow disk, the processes have to wait too.
MOST_UNWRITTEN_BYTES = 64 << 20


class Tell(Protocol):
    def __call__(self, event: events.Event, seconds_ago: float = 0) -> None: ...


class ProcessGroup:
    def __init__(
        self,
        cluster: ClusterProto,
        journal: WorkspaceWriter,
        tell: Tell,
        on_report: Callable[[Process, Message], None],
    ) -> None:
        self.journal, self.tell, self.on_report = journal, tell, on_report
        self.fleet = AgentPool(cluster, self._receive)
        self.fleet.has_room = lambda: journal.disk.pending_bytes < MOST_UNWRITTEN_BYTES
        self.watchdog = Watchdog(cluster.heartbeat_timeout, cluster.step_timeout)
        self.hosts = Topology((), ())
        self.pids: dict[Process, int] = {}  # Of those that have not exited; 0 until it is known.
        self._errands_done: dict[int, int] = {}
        self._failures: set[tuple[Process, str]] = set()  # The same exception twice is a bug.

    def spawn(self, process: Process) -> None:
        host = self.hosts.of(process)
        hello, granted = self.fleet.hellos[host], self.fleet.hosts[host].cores
        if granted == len(hello.cores):
            share = self.hosts.cores(process, hello.cores, hello.physical_cores)
            order = Spawn(cores=share, threads=len(share))
        else:  # Given only some of a host's cores, we cannot know which ones others use.
            order = Spawn(cores=hello.cores, threads=len(self.hosts.cores(process, range(granted))))
        self.pids[process] = 0
        self.watchdog.expect(process)
        self.send(process, Envelope(spawn=order))

    def kill(self, process: Process) -> None:
        self.watchdog.forget(process)
        self.send(process, Envelope(kill=True))

    def send(self, process: Process, envelope: Envelope) -> None:
        envelope.role, envelope.number = process
        if process in self.pids:
            self.fleet.links[self.hosts.of(process)].send(envelope)

    def ask(
        self, process: Process, request: Envelope, payload: bytes = b""
    ) -> asyncio.Future[Message]:
        """Send a request now. The watchdog bounds the wait for its reply."""
        if process not in self.pids:
            raise GoneError
        request.role, request.number = process
        return self.fleet.links[self.hosts.of(process)].ask(request, payload)

    def name(self, process: Process) -> str:
        return f"{process} on {self.fleet.links[self.hosts.of(process)].name}"

    def machines(self) -> dict[int, dict[str, Any]]:
        fleet = self.fleet
        return {
            n: {"host": fleet.links[n].name, "cores": fleet.hosts[n].cores} for n in self.hosts.used
        }

    def listing(
        self, vitals: Callable[[Process], dict[str, Any]] = lambda _: {}
    ) -> list[dict[str, Any]]:
        fleet = self.fleet
        agents = {Process(AGENT, n): h.pid for n, h in fleet.hellos.items() if fleet.is_up(n)}
        members = {p: self.pids[p] for p in self.hosts.processes if self.pids.get(p)}
        return [
            {
                "role": process.role,
                "index": process.number,
                "host": fleet.links[self.hosts.of(process)].name,
                "pid": pid,
                **vitals(process),
            }
            for process, pid in (members | agents).items()
        ]

    async def watch(self, on_stall: Callable[[str], None]) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            # Counted, not read from a clock: time that the launcher overslept is nobody's fault.
            self.watchdog.advance(HEARTBEAT_SECONDS)
            for process in self.watchdog.silent_processes():
                silence = self.watchdog.silence[process]
                self._blame(process, f"has been silent for {silence:.0f} s", [process], silence)
            if report := self.watchdog.stall_report():
                on_stall(report)
                self.watchdog.progressed()

    def _receive(self, host: int, message: Message) -> None:
        envelope, body = message.envelope, message.envelope.WhichOneof("body")
        process = Process(envelope.role, envelope.number) if envelope.role else Process(AGENT, host)
        self.watchdog.heard(process, envelope.heartbeat if body == "heartbeat" else None)
        if body == "log":
            self.journal.add_log(process, envelope.log)
        elif body == "heartbeat":
            if process.role == AGENT:
                self._on_agent_beat(host, envelope.heartbeat.progress)
            self.on_report(process, message)
        elif envelope.is_reply:
            self.watchdog.progressed()
        elif body == "started":
            self.pids[process] = envelope.started
            self.journal.update_status(processes=self.listing())
        elif body == "failure":
            what = f"failed: {envelope.failure.cause.rstrip('.')}"
            is_final = envelope.failure.is_final or (process, what) in self._failures
            self._failures.add((process, what))
            self._blame(process, what, [process], is_final=is_final)
        elif body == "exited" and process.role == AGENT:
            link = self.fleet.links[host]
            lost = [member for member in self.pids if self.hosts.of(member) == host]
            is_needed = host in self.hosts.used or not self.hosts.used
            if is_needed and (link.hello or not link.is_refusal):  # A refusal is the muster's.
                self._blame(process, link.fate, lost, link.silence)
            self._bury(lost)
        elif body == "exited":
            self._blame(process, describe_exit(envelope.exited), [process])
            self._bury([process])
        else:
            self.on_report(process, message)

    def _on_agent_beat(self, host: int, errands_done: int) -> None:
        # Its beats are its processes' clock, so a slow or silent link is not held against them.
        here = [process for process in self.pids if self.hosts.of(process) == host]
        self.watchdog.count_silence(here, HEARTBEAT_SECONDS)
        if self._errands_done.get(host) != errands_done:
            self._errands_done[host] = errands_done
            self.watchdog.progressed()

    def _blame(
        self,
        process: Process,
        what: str,
        lost: Sequence[Process],
        seconds_ago: float = 0,
        is_final: bool = False,
    ) -> None:
        if not self.fleet.links[self.hosts.of(process)].is_dismissed:
            end = "\n" if "\n" in what else ". "  # A traceback's last line stays as it was raised.
            log = self.journal.workspace.log(*process)
            cause = f"{self.name(process)} {what}{end}Its log is {log}."
            self.tell(events.Fault(cause, lost, process.role == AGENT, is_final), seconds_ago)

    def _bury(self, processes: Sequence[Process]) -> None:
        for process in processes:
            del self.pids[process]
            self.watchdog.forget(process)
        for process in processes:
            self.tell(events.Gone(process))
