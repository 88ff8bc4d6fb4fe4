"""A job's running processes: how to reach them, and the first thing that goes wrong."""

import asyncio
import signal
from collections import defaultdict, deque
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from dtrain.cluster.agent_link import AgentLink
from dtrain.cluster.journal import Journal
from dtrain.cluster.watchdog import Watchdog
from dtrain.comm.pipe import BEAT_SECONDS, Message
from dtrain.errors import RunError
from dtrain.plan.hosts import AGENT, Hosts, Process
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.control_pb2 import Beat, Envelope, Hello, Spawn


class Crew:
    def __init__(
        self,
        cluster: ClusterProto,
        journal: Journal,
        on_report: Callable[[Process, Envelope], None],
    ) -> None:
        self.cluster, self.journal, self.on_report = cluster, journal, on_report
        self.watchdog = Watchdog(cluster.heartbeat_timeout, cluster.step_timeout)
        self.agents: list[AgentLink] = []
        self.hosts = Hosts((), ())
        self.pids: dict[Process, int] = {}
        self.failure: asyncio.Future[BaseException] = asyncio.get_running_loop().create_future()
        self._replies: dict[Process, deque[asyncio.Future[Message]]] = defaultdict(deque)
        self._tasks: list[asyncio.Task[None]] = []
        self._closing = False

    async def start_agents(self) -> list[Hello]:
        self.agents = [AgentLink("localhost", partial(self._receive, 0))]
        self.watchdog.expect(Process(AGENT, number) for number in range(len(self.agents)))
        for work in (*(agent.run() for agent in self.agents), self._watch()):
            self.in_background(work)
        return [await asyncio.shield(agent.hello) for agent in self.agents]

    async def spawn(self, hosts: Hosts) -> None:
        self.hosts = hosts
        self.watchdog.expect(hosts.processes)
        await asyncio.gather(*map(self._spawn_on, range(len(self.agents))))

    def send(self, process: Process, envelope: Envelope, payload: bytes = b"") -> None:
        envelope.role, envelope.number = process
        self.agents[self.hosts.of(process)].send(envelope, payload)

    def ask(
        self, process: Process, request: Envelope, payload: bytes = b""
    ) -> asyncio.Future[Message]:
        """Send a request now. The watchdog bounds the wait for its reply."""
        self._replies[process].append(reply := asyncio.get_running_loop().create_future())
        self.send(process, request, payload)
        return reply

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Run something whose failure is the job's."""

        def check(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        self._tasks.append(asyncio.create_task(work))
        self._tasks[-1].add_done_callback(check)

    def listing(self) -> list[dict[str, Any]]:
        return [
            {"role": p.role, "index": p.number, "host": self._agent(p).host_name, "pid": pid}
            for p, pid in self.pids.items()
        ]

    async def close(self) -> None:
        self._closing = True
        await asyncio.gather(*(agent.close() for agent in self.agents))
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _agent(self, process: Process) -> AgentLink:
        return self.agents[self.hosts.of(process)]

    async def _spawn_on(self, host: int) -> None:
        agent, hello = Process(AGENT, host), self.agents[host].hello.result()
        here = [process for process in self.hosts.processes if self.hosts.of(process) == host]
        children = [
            Spawn.Child(role=p.role, number=p.number, cores=self.hosts.cores(p, hello.cores))
            for p in here
        ]
        self.journal.add_log(agent, f"{agent}: pid {hello.pid}, cores {hello.cores}\n".encode())
        order = Spawn(children=children, heartbeat_timeout=self.cluster.heartbeat_timeout)
        reply = await self.ask(agent, Envelope(spawn=order))
        self.pids.update(zip([*here, agent], [*reply.envelope.pids.pids, hello.pid], strict=True))

    def _receive(self, host: int, message: Message) -> None:
        envelope, body = message.envelope, message.envelope.WhichOneof("body")
        process = Process(envelope.role, envelope.number) if envelope.role else Process(AGENT, host)
        self.watchdog.heard(process, envelope.beat if body == "beat" else None)
        if body == "log":
            self.journal.add_log(process, envelope.log)
        elif self._closing:
            return
        elif envelope.is_reply:
            self.watchdog.progressed()
            if not (reply := self._replies[process].popleft()).cancelled():
                reply.set_result(message)
        elif body == "failure":
            self._blame(process, f"failed: {envelope.failure.rstrip('.')}")
        elif body == "exited":
            words = self._agent(process).last_words if process.role == AGENT else ""
            self._blame(
                process, _describe_exit(envelope.exited) + (words and f": {words.rstrip('.')}")
            )
        else:
            self.on_report(process, envelope)

    async def _watch(self) -> None:
        while True:
            for link in self.agents:
                link.send(Envelope(beat=Beat()))
            await asyncio.sleep(BEAT_SECONDS)
            # Counted, not read from a clock: time that the launcher overslept is nobody's fault.
            self.watchdog.advance(BEAT_SECONDS)
            if silent := self.watchdog.silent_process():
                agent = Process(AGENT, self.hosts.of(silent))
                # A silent agent silences its whole host.
                culprit = agent if self.watchdog.is_fading(agent) else silent
                self._blame(culprit, f"has been silent for {self.watchdog.silence[silent]:.0f} s")
            if report := self.watchdog.stall_report():
                self._fail(RunError(report))

    def _blame(self, process: Process, what: str) -> None:
        host, log = self._agent(process).host_name, self.journal.workspace.log(*process)
        self._fail(RunError(f"{process} on {host} {what}. Its log is {log}."))

    def _fail(self, error: BaseException) -> None:
        if not self.failure.done():
            self.failure.set_result(error)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    hint = " (by someone, or for lack of memory)" if -status == signal.SIGKILL else ""
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed with {names.get(-status, f'signal {-status}')}{hint}"
