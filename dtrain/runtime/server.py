"""The server: it does the I/O and the arithmetic that its Shard asks for."""

from functools import partial

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.comm.pipe import Message
from dtrain.kernels.protocol import Kernels
from dtrain.plan.chunks import teams
from dtrain.plan.hosts import WORKER, Process
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Beat, Envelope, Setup
from dtrain.proto.wire_pb2 import Header
from dtrain.ps import shard
from dtrain.ps.batching import Batcher
from dtrain.ps.table import Table
from dtrain.runtime.calendar import is_cut


class Server:
    def __init__(self, plan: Plan, number: int, kernels: Kernels, control: Control) -> None:
        self.plan, self.number, self.kernels, self.control = plan, number, kernels, control
        self.chunks = chunks = plan.chunks_of(number)
        self.readers = {n: teams(c.readers, number, plan.hosts) for n, c in chunks.items()}
        self.teams = {n: teams(c.contributors, number, plan.hosts) for n, c in chunks.items()}
        self.batcher = Batcher(plan.chunks, self._send_values, self._is_near)

    def join(self, setup: Setup, mailbox: Mailbox) -> None:
        self.mailbox, self.first_step = mailbox, setup.first_step
        mailbox.handlers[Header.GRADIENTS] = self._on_gradients
        if setup.keep:
            return
        self.table = Table(self.plan, self.number, mailbox.arena, self.kernels)
        self.table.initialise(setup.first_step, skipped=set(setup.loaded))
        self.shard = shard.Shard(
            {n: chunk.contributors for n, chunk in self.chunks.items() if chunk.contributors},
            len(self.plan.hosts.workers),
            setup.first_step,
            self.plan.job.train_steps,
            partial(is_cut, self.plan.job),
        )

    def run(self) -> None:
        for number, chunk in self.chunks.items():
            if not chunk.contributors:
                self._publish(number, self.first_step)
        self._handle(shard.Started(self.first_step))
        self.mailbox.wait_until(lambda: False, "the launcher")

    def halt(self) -> int:
        self._handle(shard.Halted())
        return self.shard.oldest

    def describe(self) -> Beat:
        awaited = ", ".join(str(Process(WORKER, w)) for w in sorted(self.shard.awaited_workers()))
        step = self.shard.oldest
        return Beat(step=step, progress=step, waiting_for=awaited or "the launcher")

    def obey(self, message: Message) -> None:
        order = message.envelope
        match order.WhichOneof("body"):
            case "load":
                self.table.load(order.load, self.first_step, message.payload)
                self.control.send(Envelope(is_reply=True))
            case "hold":
                self._handle(shard.Limited(self.shard.newest, self.shard.cut))
                self.control.send(Envelope(held=self.shard.newest))
            case "go":
                self._handle(shard.Limited(order.go.last_step, order.go.cut))
            case "fetch":
                arrays = self.table.take(order.fetch.chunk, order.fetch.step)
                self.control.send(Envelope(is_reply=True), [array.data for array in arrays])
                self._handle(shard.Fetched([order.fetch.chunk], order.fetch.step))
            case "release":
                for chunk in self.chunks:
                    self.table.take(chunk, order.release)
                self._handle(shard.Fetched(self.chunks, order.release))

    def _on_gradients(self, header: Header) -> None:
        pushed: dict[int, list[int]] = {header.sender: []}
        for chunk in header.chunks:
            for member in self.teams[chunk][header.sender]:
                pushed.setdefault(member, []).append(chunk)
        for worker, chunks in pushed.items():
            self._handle(shard.Pushed(worker, header.step, chunks))

    def _handle(self, event: shard.Event) -> None:
        for action in self.shard.handle(event):
            match action:
                case shard.Preserve(chunk, step):
                    self.table.preserve(chunk, step)
                case shard.Apply(chunk, step):
                    self.table.apply(chunk, step)
                case shard.Publish(chunk, version):
                    self._publish(chunk, version)
                case shard.Reached(step):
                    self.control.send(Envelope(reached=step))
        self.batcher.flush()

    def _is_near(self, worker: Process) -> bool:
        return self.mailbox.routes[worker].shares_arena

    def _publish(self, chunk: int, version: int) -> None:
        for leader in self.readers[chunk]:
            self.batcher.add(Process(WORKER, leader), version, chunk)

    def _send_values(self, worker: Process, version: int, chunks: list[int]) -> None:
        header = Header(kind=Header.VALUES, sender=self.number, step=version, chunks=chunks)
        self.mailbox.send(worker, header, [self.table.span(chunk, version) for chunk in chunks])
