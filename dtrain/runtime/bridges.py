"""Carries tensors and their gradients between workers."""

from dataclasses import dataclass

import numpy as np

from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array
from dtrain.layers.shapes import Shape
from dtrain.net.partition.parts import Bridge
from dtrain.plan.plan import Plan
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.topology import WORKER, Process


class Bridges:
    """One worker's ends of all bridges.

    A tensor has one place in the arena, so the next pass may write it only after the receiver
    has released it. That also keeps a sender from running ahead.
    """

    def __init__(self, worker: int, mailbox: Mailbox, plan: Plan) -> None:
        self.worker, self.mailbox, self.layout = worker, mailbox, plan.layout
        self.group = worker // plan.topology.workers_per_group
        self.members = plan.topology.workers_of(self.group)
        self.arrived: set[int] = set()  # By offset.
        self.sent_to: set[int] = set()  # In this pass.
        self.received_from: set[int] = set()
        self.holders: set[int] = set()  # Peers that have not released what they were sent.
        self.traffic = 0
        mailbox.handlers[Header.TENSOR] = lambda header: self.arrived.update(header.offsets)
        mailbox.handlers[Header.RELEASE] = lambda header: self.holders.remove(header.sender)

    def link(self, phase: str, bridge: Bridge, micro_batch: int) -> "_End":
        tensor, gradient = (
            self.layout.bridge(phase, bridge, micro_batch, is_gradient, self.group)
            for is_gradient in (False, True)
        )
        sender, receiver = self.members[bridge.sender], self.members[bridge.receiver]
        if sender == self.worker:
            return _End(self, receiver, outgoing=tensor, incoming=gradient)
        return _End(self, sender, outgoing=gradient, incoming=tensor)

    def send(self, peer: int, offset: int, tensor: Array) -> None:
        process = Process(WORKER, peer)
        if peer not in self.sent_to:
            self.mailbox.wait_until(lambda: peer not in self.holders, process)
            self.holders.add(peer)
            self.sent_to.add(peer)
        self.mailbox.arena.array(offset, tensor.shape, tensor.dtype)[...] = tensor
        self.mailbox.send(process, Header(kind=Header.TENSOR), [(offset, tensor.nbytes)])
        self.traffic += tensor.nbytes

    def receive(self, peer: int, offset: int, shape: Shape) -> Array:
        self.mailbox.wait_until(lambda: offset in self.arrived, Process(WORKER, peer))
        self.arrived.remove(offset)
        self.received_from.add(peer)
        tensor = self.mailbox.arena.array(offset, shape, np.float32)
        self.traffic += tensor.nbytes
        return tensor

    def release(self) -> None:
        """Let peers write their next pass over what was received."""
        for peer in self.received_from:
            self.mailbox.send(
                Process(WORKER, peer), Header(kind=Header.RELEASE, sender=self.worker)
            )
        self.sent_to, self.received_from = set(), set()

    def finish_pass(self) -> int:
        """Release what was received, and give the pass's tensor bytes."""
        self.release()
        traffic, self.traffic = self.traffic, 0
        return traffic


@dataclass(frozen=True)
class _End:
    bridges: Bridges
    peer: int
    outgoing: int
    incoming: int

    def send(self, tensor: Array) -> None:
        self.bridges.send(self.peer, self.outgoing, tensor)

    def receive(self, shape: Shape) -> Array:
        return self.bridges.receive(self.peer, self.incoming, shape)
