"""The arithmetic that keeps the server groups' copies of a chunk together.

The chunk's master keeps an anchor, which is what checkpoints hold. Each group sends it the change
in its own copy, trains on meanwhile, and then moves that copy to the anchor plus what it has done
since the send.
"""

import numpy as np

from dtrain.comm.arena import Arena
from dtrain.kernels.protocol import ServerKernels, Update
from dtrain.plan.plan import Plan
from dtrain.ps.chunks import Chunk
from dtrain.ps.packing import wire_array
from dtrain.ps.table import Entry


class Exchange:
    """Where one server group's change in a chunk, and the master's reply, travel."""

    def __init__(self, chunk: Chunk, server_group: int, plan: Plan, arena: Arena) -> None:
        layout, place = plan.layout, (chunk.param, chunk.rows, server_group)
        self.change_span = layout.on_wire(layout.change(*place), chunk.is_packed)
        self.anchor_span = layout.on_wire(layout.anchor(*place), chunk.is_packed)
        self.change = wire_array(arena, self.change_span, chunk.is_packed)
        self.anchor = wire_array(arena, self.anchor_span, chunk.is_packed)


class Replica:
    """One server group's copy of a chunk, for one generation."""

    def __init__(self, entry: Entry, exchange: Exchange) -> None:
        self.entry, self.exchange = entry, exchange
        self.base = np.empty_like(entry.latest)  # What the master knows of the copy.
        self.turn = -1
        self.steps = self.sent_steps = self.steps_under_way = 0
        self.is_answered = self.is_behind = False

    def receive(self, turn: int) -> None:
        """The anchor has come. A group is reading the copy, so it moves with the next update."""
        if self.turn < 0:
            self.base[:] = self.entry.latest[:] = self.exchange.anchor
        self.is_behind = self.turn >= 0 and not self.entry.spec.is_statistic
        self.turn, self.is_answered = turn, True

    def note_update(self) -> None:
        self.steps += 1
        if self.is_behind:
            self.entry.latest -= self.base
            self.base[:] = self.exchange.anchor
            self.entry.latest += self.base
            self.is_behind = False

    def prepare_change(self, least_steps: int) -> bool:
        """Write the change, if it is of enough steps and the last one has been answered."""
        if not self.is_answered or self.steps - self.sent_steps < least_steps:
            return False
        if self.entry.spec.is_statistic:
            self.exchange.change[:] = self.entry.latest
        else:
            np.subtract(self.entry.latest, self.base, out=self.exchange.change, casting="unsafe")
            self.base += self.exchange.change  # So what rounding drops goes with the next one.
        self.steps_under_way, self.sent_steps = self.steps - self.sent_steps, self.steps
        self.is_answered = self.is_behind = False
        return True


class Master:
    """It lasts as long as its server keeps its state."""

    def __init__(
        self, entry: Entry, chunk: Chunk, plan: Plan, arena: Arena, kernels: ServerKernels
    ) -> None:
        groups, cluster = plan.topology.server_groups, plan.job.cluster
        self.entry, self.kernels = entry, kernels
        self.exchanges = [Exchange(chunk, group, plan, arena) for group in range(groups)]
        self.rate = cluster.sync_rate if cluster.HasField("sync_rate") else 1 / groups
        self.momentum = cluster.sync_momentum
        self.velocity = kernels.zeros(entry.latest.shape) if self.momentum else None
        self.anchor = entry.anchor = entry.latest.copy()

    def merge(self, server_group: int) -> None:
        anchor, change = self.anchor, self.exchanges[server_group].change
        if self.entry.spec.is_statistic:  # A mean of values, unlike a sum of changes, stays sound.
            anchor += (change - anchor) / len(self.exchanges)
            return
        update = Update([np.asarray(change, np.float32)], anchor, anchor, -self.rate, 0)
        if self.velocity is None:
            self.kernels.sgd(update, 0, None)
        else:
            self.kernels.nesterov(update, self.momentum, self.velocity)

    def prepare_reply(self, server_group: int) -> None:
        self.exchanges[server_group].anchor[:] = self.anchor
