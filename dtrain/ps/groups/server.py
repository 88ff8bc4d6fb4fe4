"""A server that synchronises its chunks with the other server groups (local SGD).

A second Shard decides on the global values. It treats each server group as a group of one worker,
and its change as a gradient. So a global version counts the steps of all groups, and checkpoints
work as they do with one group.
"""

from collections.abc import Callable, Collection

from dtrain.comm.arena import Arena
from dtrain.comm.mailbox import Mailbox
from dtrain.config.event_schedule import NEVER
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.groups.sync import GlobalCopy, LocalCopy, SyncBuffers
from dtrain.ps.server import shard
from dtrain.ps.server.dense import DenseState
from dtrain.ps.server.server import ParamServer
from dtrain.ps.topology import SERVER, Process


class SyncingServer(ParamServer):
    """Its own workers train a local copy, which each generation starts from the global values."""

    def reset(
        self,
        arena: Arena,
        steps: range,
        is_snapshot: Callable[[int], bool],
        loaded: Collection[str],
    ) -> None:
        self.globals: dict[int, GlobalCopy] = {}
        self.copies: dict[int, LocalCopy] = {}
        super().reset(arena, steps, is_snapshot, loaded)
        topology = self.plan.topology
        self.group, self.rank = divmod(self.number, topology.servers_per_group)
        owned = [n for n in self.shard.contributors if self.chunks[n].owner_group == self.group]
        self.global_shard = shard.Shard(
            {n: [0] for n in owned}, 1, steps.start, steps.stop, is_snapshot, topology.server_groups
        )
        self.changes = self.plan.batcher(Process(SERVER, self.number), self._send_changes)
        self.replies = self.plan.batcher(Process(SERVER, self.number), self._send_replies)

    def join(self, mailbox: Mailbox, first_step: int) -> None:
        super().join(mailbox, first_step)
        self.shard = self._new_shard(range(first_step, NEVER), lambda _: False)
        self.newest_job_step = first_step
        self.working_groups, self.all_steps = len(self.groups), 0
        mailbox.handlers[Header.CHANGES] = self._on_changes
        mailbox.handlers[Header.GLOBAL_VALUES] = self._on_replies
        mailbox.handlers[Header.GROUP_DONE] = self._on_group_done

    def start(self) -> None:
        """The workers get their first values once the owners have sent theirs."""
        plan, arena = self.plan, self.mailbox.arena
        for number in self.shard.contributors:
            state = self.states[number]
            assert isinstance(state, DenseState), "sparse tables need one server group"
            self.copies[number] = LocalCopy(
                state, SyncBuffers(plan, state.chunk, self.group, arena)
            )
            if number in self.global_shard.contributors and number not in self.globals:
                self.globals[number] = GlobalCopy(plan, state, arena)
        self.awaited = set(self.copies)
        self.opening = self.shard.handle(shard.Started(self.first_step))
        self._tell_global_shard(shard.Started(self.first_step))
        if not self.awaited:
            self._open(self.opening)

    def _tell_global_shard(self, event: shard.Event) -> None:
        for action in self.global_shard.handle(event):
            match action:
                case shard.Snapshot(chunk, step):
                    self.states[chunk].snapshot(step)
                case shard.Apply(chunk, _, _, group):
                    self.globals[chunk].merge(group)
                case shard.Publish(chunk, clock, group):
                    self.globals[chunk].prepare_reply(group)
                    self.replies.add(self._peer(group), clock, chunk)
                case shard.Reached(step):
                    self.listener.reached(step)
        self.replies.flush()

    def _on_gradients(self, header: Header) -> None:
        self.newest_job_step = max(self.newest_job_step, header.job_step)
        super()._on_gradients(header)
        self.changes.flush()

    def _apply(self, action: shard.Apply) -> None:
        """The local version lags the job's step, which sets the learning rate."""
        self.states[action.chunk].apply(action, self.newest_job_step)
        self.copies[action.chunk].note_update()
        self._offer_change(action.chunk)

    def _offer_change(self, chunk: int) -> None:
        copy = self.copies[chunk]
        is_final = not self.working_groups and copy.steps == self.all_steps
        least_steps = 1 if is_final else self.plan.cluster.sync_freq
        if (is_final or not copy.is_behind) and copy.prepare_change(least_steps):
            self.changes.add(self._peer(self.chunks[chunk].owner_group), copy.clock, chunk)

    def _peer(self, server_group: int) -> Process:
        return Process(SERVER, self.plan.topology.servers_of(server_group)[self.rank])

    def _send_changes(self, owner: Process, clock: int, chunks: list[int]) -> None:
        copies = [self.copies[chunk] for chunk in chunks]
        header = Header(kind=Header.CHANGES, sender=self.number, clock=clock, chunks=chunks)
        header.step_counts.extend(copy.steps_under_way for copy in copies)
        self.mailbox.send(owner, header, [copy.buffers.change.span for copy in copies])

    def _send_replies(self, peer: Process, clock: int, chunks: list[int]) -> None:
        group = peer.number // self.plan.topology.servers_per_group
        header = Header(kind=Header.GLOBAL_VALUES, sender=self.number, clock=clock, chunks=chunks)
        self.mailbox.send(peer, header, [self.globals[n].buffers[group].reply.span for n in chunks])

    def _on_changes(self, header: Header) -> None:
        if self.mailbox.routes[Process(SERVER, header.sender)].is_remote:
            self.listener.synced(2 * sum(header.sizes))  # With the reply.
        group = header.sender // self.plan.topology.servers_per_group
        for chunk, steps in zip(header.chunks, header.step_counts, strict=True):
            self._tell_global_shard(shard.Pushed(0, header.clock, [chunk], group, steps))

    def _on_replies(self, header: Header) -> None:
        for chunk in header.chunks:
            self.copies[chunk].receive(header.clock)
            self._offer_change(chunk)
        self.changes.flush()
        if header.clock == self.first_step:
            self.awaited.difference_update(header.chunks)
            if not self.awaited:
                self._open(self.opening)

    def _on_group_done(self, header: Header) -> None:
        self.working_groups -= 1
        self.all_steps += header.clock - self.first_step
        for chunk in self.copies:
            self._offer_change(chunk)
        self.changes.flush()
