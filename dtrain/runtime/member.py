"""A worker's or server's life: it joins a generation of the job, runs, is halted, and so on."""

import os
from functools import partial
from typing import Protocol

from dtrain.comm.arena import Arena
from dtrain.comm.control import Control
from dtrain.comm.footprint import resident_bytes
from dtrain.comm.mailbox import Mailbox, Route
from dtrain.comm.pipe import Message
from dtrain.kernels.cpu import load_kernels
from dtrain.proto.control_pb2 import Disconnected, Envelope, Halted, Heartbeat, Joined, Setup, Start
from dtrain.ps.topology import WORKER, Process
from dtrain.runtime.backend import torch_kernels
from dtrain.runtime.probes import start_stopwatch
from dtrain.runtime.server import Server
from dtrain.runtime.setup import unpack_plan
from dtrain.runtime.worker import Worker
from dtrain.stopwatch import Stopwatch

COMPILING = "Compiling kernels for this processor. Later launches load them from the cache."


class Role(Protocol):
    def join(self, setup: Setup, mailbox: Mailbox) -> None: ...

    def run(self) -> None:
        """Take part until the launcher halts the generation."""

    def halt(self) -> int:
        """Give up what is under way, and say how many steps are done."""

    def describe(self) -> Heartbeat:
        """Called from the heartbeat's thread."""

    def obey(self, message: Message) -> None: ...


class _HaltError(BaseException):
    """Unwinds whatever the role is waiting in."""

    def __init__(self, generation: int) -> None:
        self.generation = generation


class Member:
    def __init__(self, process: Process, threads: int, control: Control, shared_file: int) -> None:
        self.process, self.control, self.shared_file = process, control, shared_file
        print(f"{process}: pid {os.getpid()}, {threads} thread(s)")
        self.kernels = load_kernels(threads, lambda: control.send(Envelope(notice=COMPILING)))
        self.threads = threads
        self.role: Role | None = None
        self.mailbox: Mailbox | None = None

    def live(self) -> None:
        while True:
            try:
                self._obey()
            except _HaltError as halt:
                self.control.describe = lambda: Heartbeat(waiting_for="the launcher")
                halted = Halted(generation=halt.generation)
                if self.role and self.mailbox:
                    halted.step = self.role.halt()
                    self.mailbox.close()
                self.control.send(Envelope(halted=halted))

    def _obey(self) -> None:
        message = self.control.receive()
        match (order := message.envelope).WhichOneof("body"):
            case "setup":
                self._join(order.setup)
            case "start":
                self._run(order.start)
            case "halt":
                raise _HaltError(order.halt)
            case _ if self.role:
                self.role.obey(message)

    def _join(self, setup: Setup) -> None:
        if not self.role:  # Another plan gets other processes.
            self.plan = plan = unpack_plan(setup)
            self.is_profiled = setup.profile
            shares = plan.job.cluster.share_memory
            self.arena = Arena(plan.layout.size, self.shared_file if shares else None)
            if self.process.role == WORKER:
                kernels = torch_kernels(plan, self.process, self.threads, self.control)
                self.role = Worker(plan, self.process.number, kernels or self.kernels, self.control)
            else:
                self.role = Server(plan, self.process.number, self.kernels, self.control)
        self.plan.job.train_steps = setup.job.train_steps  # Early stopping may have lowered it.
        self.mailbox = Mailbox(self.arena, setup.network, self.plan.layout.largest_tensor)
        self.mailbox.watch(self.control.fileno(), self._obey)
        self.mailbox.on_disconnect = partial(self._report_disconnect, setup.generation)
        self.role.join(setup, self.mailbox)
        print(f"{self.process}: generation {setup.generation}, from step {setup.first_step}")
        joined = Joined(generation=setup.generation, endpoint=self.mailbox.endpoint)
        self.control.send(Envelope(joined=joined))

    def _report_disconnect(self, generation: int, peer: Process) -> None:
        report = Disconnected(generation=generation, role=peer.role, number=peer.number)
        self.control.send(Envelope(disconnected=report))

    def _run(self, start: Start) -> None:
        assert self.role
        assert self.mailbox
        hosts, shares = self.plan.topology, self.plan.job.cluster.share_memory
        self.mailbox.routes = {
            peer: Route(endpoint, is_remote, shares and not is_remote)
            for peer, endpoint in zip(hosts.processes, start.endpoints, strict=True)
            for is_remote in [hosts.of(peer) != hosts.of(self.process)]
        }
        watch = start_stopwatch(self.role, self.plan, self.control, self.mailbox, self.is_profiled)
        self.control.describe = partial(_describe, self.role, self.mailbox, watch)
        self.role.run()


def _describe(role: Role, mailbox: Mailbox, stopwatch: Stopwatch) -> Heartbeat:
    beat = role.describe()
    beat.seconds.update(stopwatch.seconds())
    beat.sent_bytes.update({str(peer): n for peer, n in mailbox.sent_bytes.copy().items()})
    beat.memory_bytes = resident_bytes()
    return beat
