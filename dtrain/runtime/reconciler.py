"""A server's dealings with the other server groups.

The masters' Shard takes server groups for groups of one worker, and their changes for gradients.
So an anchor's version counts the steps of all groups, and checkpoints are cut as ever.
"""

from collections.abc import Callable

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.config.event_schedule import EventSchedule
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, MetricsReport
from dtrain.proto.wire_pb2 import Header
from dtrain.ps import shard
from dtrain.ps.batching import Batcher
from dtrain.ps.replica import Exchange, Master, Replica
from dtrain.ps.table import Table
from dtrain.ps.topology import SERVER, Process


class Reconciler:
    def __init__(self, plan: Plan, number: int, table: Table, control: Control, step: int) -> None:
        self.plan, self.number, self.table, self.control = plan, number, table, control
        self.group, self.rank = divmod(number, plan.topology.servers_per_group)
        self.chunks = {n: c for n, c in plan.chunks_of(number).items() if c.contributors}
        self.shard = shard.Shard(
            {n: [0] for n, chunk in self.chunks.items() if chunk.master == self.group},
            1,
            step,
            plan.job.train_steps,
            EventSchedule(plan.job, plan.job.train_steps).is_snapshot,
            plan.topology.server_groups,
        )
        self.masters: dict[int, Master] = {}
        self.changes = Batcher(plan, Process(SERVER, number), self._send_changes)
        self.replies = Batcher(plan, Process(SERVER, number), self._send_anchors)

    def start(self, mailbox: Mailbox, step: int, on_ready: Callable[[], None]) -> None:
        """Set this group's copies to the anchors, and then call `on_ready`."""
        plan, entries, arena = self.plan, self.table.entries, mailbox.arena
        self.mailbox, self.first_step, self.on_ready = mailbox, step, on_ready
        self.masters = self.masters or {
            n: Master(entries[n], self.chunks[n], plan, arena, self.table.kernels)
            for n in self.shard.contributors
        }
        self.replicas = {
            n: Replica(entries[n], Exchange(chunk, self.group, plan, arena))
            for n, chunk in self.chunks.items()
        }
        self.awaited = set(self.replicas)
        self.working, self.all_steps = len(plan.topology.served_by(self.group)), 0
        mailbox.handlers[Header.CHANGES] = self._on_changes
        mailbox.handlers[Header.ANCHORS] = self._on_anchors
        mailbox.handlers[Header.RETIRED] = self._on_retired
        self.handle(shard.Started(step))
        if not self.awaited:
            on_ready()

    def handle(self, event: shard.Event) -> None:
        for action in self.shard.handle(event):
            match action:
                case shard.Preserve(chunk, step):
                    self.table.preserve(chunk, step)
                case shard.Apply(chunk, _, _, group):
                    self.masters[chunk].merge(group)
                case shard.Publish(chunk, turn, group):
                    self.masters[chunk].prepare_reply(group)
                    self.replies.add(self._peer(group), turn, chunk)
                case shard.Reached(step):
                    self.control.send(Envelope(reached=step))
        self.replies.flush()

    def note_update(self, chunk: int) -> None:
        """Call it before the new value is published, and flush `changes` afterwards."""
        self.replicas[chunk].note_update()
        self._offer(chunk)

    def _offer(self, chunk: int) -> None:
        replica = self.replicas[chunk]
        is_final = not self.working and replica.steps == self.all_steps
        if is_final or not replica.is_behind:
            least_steps = 1 if is_final else self.plan.job.cluster.sync_freq
            if replica.prepare_change(least_steps):
                self.changes.add(self._peer(self.chunks[chunk].master), replica.turn, chunk)

    def _peer(self, server_group: int) -> Process:
        return Process(SERVER, self.plan.topology.servers_of(server_group)[self.rank])

    def _send_changes(self, master: Process, turn: int, chunks: list[int]) -> None:
        replicas = [self.replicas[chunk] for chunk in chunks]
        header = Header(kind=Header.CHANGES, sender=self.number, step=turn, chunks=chunks)
        header.counts.extend(replica.steps_under_way for replica in replicas)
        self.mailbox.send(master, header, [replica.exchange.change_span for replica in replicas])

    def _send_anchors(self, peer: Process, turn: int, chunks: list[int]) -> None:
        group = peer.number // self.plan.topology.servers_per_group
        header = Header(kind=Header.ANCHORS, sender=self.number, step=turn, chunks=chunks)
        spans = [self.masters[chunk].exchanges[group].anchor_span for chunk in chunks]
        self.mailbox.send(peer, header, spans)

    def _on_changes(self, header: Header) -> None:
        if self.mailbox.routes[Process(SERVER, header.sender)].is_remote:
            there_and_back = MetricsReport(phase="sync", network_bytes=2 * sum(header.sizes))
            self.control.send(Envelope(metrics=there_and_back))
        group = header.sender // self.plan.topology.servers_per_group
        for chunk, steps in zip(header.chunks, header.counts, strict=True):
            self.handle(shard.Pushed(0, header.step, [chunk], group, steps))

    def _on_anchors(self, header: Header) -> None:
        for chunk in header.chunks:
            self.replicas[chunk].receive(header.step)
            self._offer(chunk)
        self.changes.flush()
        if header.step == self.first_step:
            self.awaited.difference_update(header.chunks)
            if not self.awaited:
                self.on_ready()

    def _on_retired(self, header: Header) -> None:
        self.working -= 1
        self.all_steps += header.step - self.first_step
        for chunk in self.replicas:
            self._offer(chunk)
        self.changes.flush()
