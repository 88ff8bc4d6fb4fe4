"""The server: it does the I/O and the arithmetic that its Shard asks for."""

from collections.abc import Collection
from functools import partial

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.comm.pipe import Message
from dtrain.config.event_schedule import NEVER, EventSchedule
from dtrain.kernels.protocol import ServerKernels
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Heartbeat, Setup
from dtrain.proto.wire_pb2 import Header
from dtrain.ps import shard
from dtrain.ps.batching import Batcher
from dtrain.ps.chunks import teams_of
from dtrain.ps.row_server import RowServer
from dtrain.ps.table import Table
from dtrain.ps.topology import SERVER, WORKER, Process
from dtrain.runtime.dealing import DEALER, run_dealer
from dtrain.runtime.reconciler import Reconciler


class Server:
    def __init__(self, plan: Plan, number: int, kernels: ServerKernels, control: Control) -> None:
        self.plan, self.number, self.kernels, self.control = plan, number, kernels, control
        self.chunks, hosts = plan.chunks_of(number), plan.topology
        self.groups = hosts.served_by(number // hosts.servers_per_group)
        # By worker group, counted among those that it serves, and then by chunk.
        served = [plan.chunks_for(group) for group in self.groups]
        self.readers = [
            {
                n: [Process(WORKER, w) for w in teams_of(s[n], s[n].readers, hosts)]
                for n in self.chunks
            }
            for s in served
        ]
        self.teams = [
            {n: teams_of(s[n], s[n].contributors, hosts) for n in self.chunks} for s in served
        ]
        self.batcher = Batcher(plan, Process(SERVER, number), self._send_values)
        self.reconciler: Reconciler | None = None
        self.rows = RowServer(plan, number, kernels)

    def join(self, setup: Setup, mailbox: Mailbox) -> None:
        plan, step = self.plan, setup.first_step
        self.mailbox, self.first_step, self.newest_batch = mailbox, step, step
        mailbox.handlers[Header.GRADIENTS] = self._on_gradients
        self.rows.join(mailbox)
        if not setup.keep:
            self.rows.start_anew(step, skipped=set(setup.loaded))
            self.table = Table(plan, self.number, mailbox.arena, self.kernels, step)
            self.table.initialise(skipped=set(setup.loaded))
            if plan.topology.server_groups > 1:
                self.reconciler = Reconciler(plan, self.number, self.table, self.control, step)
        if not setup.keep or self.reconciler:  # Its copies start again from the anchors.
            self.shard = shard.Shard(
                {n: chunk.contributors for n, chunk in self.chunks.items() if chunk.contributors},
                plan.topology.workers_per_group,
                step,
                NEVER if self.reconciler else plan.job.train_steps,
                (lambda _: False)
                if self.reconciler
                else EventSchedule(plan.job, plan.job.train_steps).is_snapshot,
                len(self.groups),
            )

    @property
    def keeper(self) -> "Server | Reconciler":
        """Whose shard the checkpoints are cut from."""
        return self.reconciler or self

    def run(self) -> None:
        self.start()
        self.mailbox.wait_until(lambda: False, "the launcher")

    def start(self) -> None:
        if self.plan.topology.worker_groups > 1 and Process(SERVER, self.number) == DEALER:
            run_dealer(self.plan, self.mailbox, self.first_step)
        opening = partial(self._open, self.shard.handle(shard.Started(self.first_step)))
        if self.reconciler:
            self.reconciler.start(self.mailbox, self.first_step, opening)
        else:
            opening()

    def halt(self) -> int:
        self.rows.halt()
        self.keeper.handle(shard.Halted())
        kept = self.keeper.shard
        return kept.oldest if kept.repeats else kept.newest

    def describe(self) -> Heartbeat:
        awaited = ", ".join(
            str(Process(WORKER, self.plan.topology.workers_of(group)[rank]))
            for served, group in enumerate(self.groups)
            for rank in sorted(self.shard.awaited_workers(served))
        )
        step = self.shard.oldest
        waiting_for = "" if self.mailbox.is_handling else awaited or "the launcher"
        return Heartbeat(step=step, progress=step, waiting_for=waiting_for)

    def obey(self, message: Message) -> None:
        order, handle, kept = message.envelope, self.keeper.handle, self.keeper.shard
        match order.WhichOneof("body"):
            case "load":
                self._load(order.load, order.stripe, message.payload)
            case "pause":
                handle(shard.Limited(kept.newest, kept.cut))
                self.control.send(Envelope(paused=kept.newest))
            case "limit":
                handle(shard.Limited(order.limit.last_step, order.limit.snapshot_step))
            case "fetch":
                self._fetch(order.fetch.chunk, order.stripe, order.fetch.step)
            case "release":
                self.table.release(order.release)
                self._release(self.chunks, order.release)

    def handle(self, event: shard.Event) -> None:
        self._do(self.shard.handle(event))

    def _load(self, chunk: int, stripe: int, data: bytes) -> None:
        if share := self.rows.shares.get(chunk):
            share.load(stripe, data)
        else:
            self.table.load(chunk, data)
        self.control.send(Envelope(is_reply=True))

    def _fetch(self, chunk: int, stripe: int, step: int) -> None:
        share = self.rows.shares.get(chunk)
        arrays = self.rows.take(chunk, stripe, step) if share else self.table.take(chunk, step)
        self.control.send(Envelope(is_reply=True), [array.data for array in arrays])
        if not share or share.is_last(stripe):
            self._release([chunk], step)

    def _release(self, chunks: Collection[int], step: int) -> None:
        self.rows.release(chunks, step)
        self.keeper.handle(shard.Fetched(chunks, step))

    def _open(self, actions: list[shard.Action]) -> None:
        if self.plan.topology.worker_groups > 1:
            self.table.level(self.first_step)
        for number, chunk in self.chunks.items():
            for group in range(0 if chunk.contributors else len(self.groups)):
                self._publish(number, self.first_step, group)
        self._do(actions)

    def _on_gradients(self, header: Header) -> None:
        self.newest_batch = max(self.newest_batch, header.batch)
        group = self._group_of(header.sender)
        pushed: dict[int, list[int]] = {header.sender: []}
        for chunk in header.chunks:
            for member in self.teams[group][chunk][header.sender]:
                pushed.setdefault(member, []).append(chunk)
        for worker, chunks in pushed.items():
            rank = worker % self.plan.topology.workers_per_group
            self.handle(shard.Pushed(rank, header.step, chunks, group))

    def _do(self, actions: list[shard.Action]) -> None:
        for action in actions:
            match action:
                case shard.Publish(chunk, turn, group):
                    self._publish(chunk, turn, group)
                case shard.Apply(chunk, version, turn, group):
                    self._apply(chunk, version, turn, group)
                case shard.Preserve(chunk, step) if chunk in self.rows.shares:
                    self.rows.shares[chunk].preserve(step)
                case shard.Preserve(chunk, step):
                    self.table.preserve(chunk, step)
                case shard.Reached(step):
                    self.control.send(Envelope(reached=step))
        self.batcher.flush()
        if self.reconciler:
            self.reconciler.changes.flush()

    def _apply(self, chunk: int, version: int, turn: int, group: int) -> None:
        if chunk in self.rows.shares:
            self.rows.apply(chunk, version, group)
        elif self.reconciler:
            self.table.apply(chunk, version, turn, group, self.newest_batch)
            self.reconciler.note_update(chunk)
        else:
            self.table.apply(chunk, version, turn, group, version)

    def _group_of(self, worker: int) -> int:
        return worker // self.plan.topology.workers_per_group - self.groups.start

    def _publish(self, chunk: int, turn: int, group: int) -> None:
        self.table.pack(chunk, turn, group)
        for leader in self.readers[group][chunk]:
            self.batcher.add(leader, turn, chunk)

    def _send_values(self, worker: Process, turn: int, chunks: list[int]) -> None:
        header = Header(kind=Header.VALUES, sender=self.number, step=turn, chunks=chunks)
        group = self._group_of(worker.number)
        self.mailbox.send(worker, header, [self.table.span(n, turn, group) for n in chunks])
