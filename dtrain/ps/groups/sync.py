"""The arithmetic of local SGD, which keeps the server groups' copies of a chunk together.

The chunk's owner keeps its global value, which is what checkpoints hold. Each group sends the
owner the change in its own copy, trains on meanwhile, and then moves that copy to the global value
plus what it has done since the send.
"""

import numpy as np

from dtrain.comm.arena import Arena
from dtrain.kernels.protocol import Rule, Update
from dtrain.ps.chunks import DenseChunk
from dtrain.ps.plan import ParamPlan
from dtrain.ps.server.dense import DenseState


class SyncBuffers:
    """Where one server group's change in a chunk, and the owner's reply, travel."""

    def __init__(self, plan: ParamPlan, chunk: DenseChunk, server_group: int, arena: Arena) -> None:
        layout, where = plan.layout, (chunk.param, chunk.rows, server_group)
        self.change = chunk.codec(arena, layout, layout.change(*where))
        self.reply = chunk.codec(arena, layout, layout.global_value(*where))


class LocalCopy:
    """One server group's copy of a chunk, for one generation."""

    def __init__(self, state: DenseState, buffers: SyncBuffers) -> None:
        self.state, self.buffers = state, buffers
        self.base = np.empty_like(state.latest)  # What the owner knows of the copy.
        self.clock = -1
        self.steps = self.sent_steps = self.steps_under_way = 0
        self.is_answered = self.is_behind = False

    def receive(self, clock: int) -> None:
        """The reply has come. A group is reading the copy, so it moves with the next update."""
        if self.clock < 0:
            self.buffers.reply.decode(self.base)
            self.state.latest[:] = self.base
        self.is_behind = self.clock >= 0 and not self.state.spec.is_statistic
        self.clock, self.is_answered = clock, True

    def note_update(self) -> None:
        self.steps += 1
        if self.is_behind:
            self.state.latest -= self.base
            self.buffers.reply.decode(self.base)
            self.state.latest += self.base
            self.is_behind = False

    def prepare_change(self, least_steps: int) -> bool:
        """Write the change, if it is of enough steps and the last one has been answered."""
        if not self.is_answered or self.steps - self.sent_steps < least_steps:
            return False
        change = self.buffers.change
        if self.state.spec.is_statistic:
            change.encode(self.state.latest)
        else:
            change.encode(self.state.latest - self.base)
            change.add_to(self.base)  # So what the codec drops goes with the next change.
        self.steps_under_way, self.sent_steps = self.steps - self.sent_steps, self.steps
        self.is_answered = self.is_behind = False
        return True


class GlobalCopy:
    """A chunk's global value on its owner. It lasts as long as that server keeps its state."""

    def __init__(self, plan: ParamPlan, state: DenseState, arena: Arena) -> None:
        groups, cluster = plan.topology.server_groups, plan.cluster
        self.state, self.kernels = state, state.kernels
        self.buffers = [SyncBuffers(plan, state.chunk, group, arena) for group in range(groups)]
        self.rate = cluster.sync_rate if cluster.HasField("sync_rate") else 1 / groups
        self.momentum = cluster.sync_momentum
        self.velocity = self.kernels.zeros(state.latest.shape) if self.momentum else None
        self.value = state.global_value = state.latest.copy()

    def merge(self, server_group: int) -> None:
        change = self.buffers[server_group].change
        if self.state.spec.is_statistic:  # A mean of values, unlike a sum of changes, stays sound.
            self.value += (change.values - self.value) / len(self.buffers)
            return
        update = Update(change.summands([change]), self.value, self.value, -self.rate, 0)
        rule: Rule = "sgd" if self.velocity is None else "nesterov"
        self.kernels.update(rule, update, [self.momentum], self.velocity)

    def prepare_reply(self, server_group: int) -> None:
        self.buffers[server_group].reply.encode(self.value)
