"""Which chunks share a message."""

import math
from collections import defaultdict
from collections.abc import Callable

from dtrain.plan.plan import Plan
from dtrain.ps.topology import SERVER, WORKER, Process

MESSAGE_BYTES = 256 << 10
# Only a header travels, and each costs several threads a wake-up.
SHARED_MESSAGE_BYTES = 2 << 20


class Batcher:
    """Holds the chunks of one step for one peer, until they are enough or it is flushed."""

    def __init__(
        self, plan: Plan, sender: Process, send: Callable[[Process, int, list[int]], None]
    ) -> None:
        self.chunks, self.send = plan.chunks, send
        self.enough = {peer: _enough_bytes(plan, sender, peer) for peer in plan.topology.processes}
        self.rivals = plan.topology.rivals_of(sender)
        self.pending: dict[tuple[Process, int], list[int]] = defaultdict(list)
        self.pending_bytes: dict[tuple[Process, int], int] = defaultdict(int)

    def add(self, peer: Process, step: int, chunk: int) -> None:
        self.pending[key := (peer, step)].append(chunk)
        self.pending_bytes[key] += self.chunks[chunk].nbytes
        if self.pending_bytes[key] >= self.enough[peer]:
            self._send(peer, step)

    def flush(self) -> None:
        """A peer that wakes on the sender's core would hold up the rest, so it comes last."""
        for peer, step in sorted(self.pending, key=lambda each: each[0] in self.rivals):
            self._send(peer, step)

    def _send(self, peer: Process, step: int) -> None:
        del self.pending_bytes[peer, step]
        self.send(peer, step, self.pending.pop((peer, step)))


def _enough_bytes(plan: Plan, sender: Process, peer: Process) -> float:
    hosts, job = plan.topology, plan.job
    is_near = job.cluster.share_memory and hosts.of(sender) == hosts.of(peer)
    if not is_near or {sender.role, peer.role} != {WORKER, SERVER}:
        return MESSAGE_BYTES
    # With no link and no GPU to keep busy, an early message overlaps nothing: its reader would
    # only take the core, and the cache, from its writer.
    return SHARED_MESSAGE_BYTES if job.gpu or len(hosts.used) > 1 else math.inf
