"""The server's loop: it does the I/O and the arithmetic that its Shard asks for."""

from functools import partial

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.comm.pipe import Message
from dtrain.kernels.protocol import Kernels
from dtrain.plan.hosts import WORKER, Process
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Beat, Envelope, Setup
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.batching import Batcher
from dtrain.ps.shard import Apply, EndAt, Event, Fetched, Preserve, Pushed, Reached, Shard
from dtrain.ps.table import Table
from dtrain.runtime.calendar import is_checkpoint


class Server:
    def __init__(
        self,
        plan: Plan,
        number: int,
        setup: Setup,
        kernels: Kernels,
        mailbox: Mailbox,
        control: Control,
    ) -> None:
        self.number, self.mailbox, self.control = number, mailbox, control
        self.chunks = plan.chunks_of(number)
        self.table = Table(plan, number, mailbox.arena, kernels)
        self.table.initialise(setup.first_step, skipped=set(setup.loaded))
        self.shard = Shard(
            {n: chunk.contributors for n, chunk in self.chunks.items() if chunk.contributors},
            plan.voters,
            setup.first_step,
            plan.job.train_steps,
            partial(is_checkpoint, plan.job),
        )
        self.batcher = Batcher(plan.chunks, self._send_values)
        self.version = setup.first_step  # Of the values in the batcher.
        mailbox.handlers[Header.GRADIENTS] = lambda header: self._handle(
            Pushed(header.sender, header.step, header.chunks)
        )

    def describe(self) -> Beat:
        awaited = ", ".join(str(Process(WORKER, w)) for w in sorted(self.shard.awaited_workers()))
        return Beat(progress=self.shard.oldest, waiting_for=awaited or "the launcher")

    def run(self) -> None:
        for chunk in self.chunks:
            self._publish(chunk, self.version)
        self.batcher.flush()
        self.mailbox.serve(self.control.fileno(), lambda: self.obey(self.control.receive()))

    def obey(self, message: Message) -> None:
        order = message.envelope
        match order.WhichOneof("body"):
            case "load":
                self.table.load(order.load, self.shard.first_step, message.payload)
                self.control.send(Envelope(is_reply=True))
            case "hold":
                self._handle(EndAt(self.shard.newest))
                self.control.send(Envelope(is_reply=True, reached=self.shard.newest))
            case "end_at":
                self._handle(EndAt(order.end_at))
            case "fetch":
                arrays = self.table.take(order.fetch.chunk, order.fetch.step)
                self.control.send(Envelope(is_reply=True), [array.data for array in arrays])
                self._handle(Fetched(order.fetch.chunk, order.fetch.step))

    def _handle(self, event: Event) -> None:
        for action in self.shard.handle(event):
            match action:
                case Preserve(chunk, step):
                    self.table.preserve(chunk, step)
                case Apply(chunk, step):
                    self.table.apply(chunk, step)
                    self._publish(chunk, step + 1)
                case Reached(step):
                    self.control.send(Envelope(reached=step))
        self.batcher.flush()

    def _publish(self, chunk: int, version: int) -> None:
        if version != self.version:
            self.batcher.flush()
            self.version = version
        for reader in self.chunks[chunk].readers:
            self.batcher.add(reader, chunk)

    def _send_values(self, worker: int, chunks: list[int]) -> None:
        header = Header(kind=Header.VALUES, sender=self.number, step=self.version, chunks=chunks)
        spans = [self.table.span(chunk, self.version) for chunk in chunks]
        self.mailbox.send(Process(WORKER, worker), header, spans)
