"""Messages between workers and servers. This is all the ZeroMQ code there is."""

import os
import secrets
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import zmq

from dtrain.comm.arena import Arena
from dtrain.proto.wire_pb2 import Header


class Route(NamedTuple):
    address: str
    shares_arena: bool


class Mailbox:
    """Receives on one socket, and sends on one for each peer.

    Sending never waits and never drops. Queues stay short because the protocol allows each
    tensor to be under way only once.
    """

    def __init__(self, arena: Arena) -> None:
        self.arena = arena
        self.routes: Mapping[Hashable, Route] = {}
        self.handlers: dict[int, Callable[[Header], None]] = {}  # By kind.
        self.waiting_for = ""
        self._context = zmq.Context()
        self._context.setsockopt(zmq.LINGER, 0)
        self._context.setsockopt(zmq.SNDHWM, 0)
        self._context.setsockopt(zmq.RCVHWM, 0)
        self._outboxes: dict[Hashable, zmq.Socket[bytes]] = {}
        self._inbox = self._context.socket(zmq.PULL)
        # An abstract address leaves no file behind. It has no permissions, hence the filter.
        self._inbox.setsockopt(zmq.IPC_FILTER_UID, os.geteuid())
        self.address = f"ipc://@dtrain-{secrets.token_hex(16)}"
        self._inbox.bind(self.address)

    def send(self, peer: Hashable, header: Header, spans: Sequence[tuple[int, int]] = ()) -> None:
        """Send tensors that lie in the arena. They must not change until the peer has answered."""
        for offset, nbytes in spans:
            header.offsets.append(offset)
            header.sizes.append(nbytes)
        outbox = self._outboxes.get(peer) or self._connect(peer)
        if self.routes[peer].shares_arena:
            outbox.send(header.SerializeToString())
            return
        tensors = [self.arena.memory[offset : offset + nbytes] for offset, nbytes in spans]
        outbox.send_multipart([header.SerializeToString(), *tensors], copy=False)

    def deliver(self) -> None:
        """Wait for one message, put its tensors in the arena, and call its handler."""
        first = self._inbox.recv(copy=False)
        header = Header.FromString(first.bytes)
        if first.more:
            for offset, nbytes in zip(header.offsets, header.sizes, strict=True):
                self.arena.memory[offset : offset + nbytes] = self._inbox.recv(copy=False).buffer
        self.handlers[header.kind](header)

    def wait_until(self, is_ready: Callable[[], object], peer: Hashable) -> None:
        """Deliver messages until `is_ready`. The launcher keeps the deadline for us."""
        self.waiting_for = str(peer)
        while not is_ready():
            self.deliver()
        self.waiting_for = ""

    def serve(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        """Deliver messages for ever, and watch one more file."""
        poller = zmq.Poller()
        poller.register(self._inbox, zmq.POLLIN)
        poller.register(descriptor, zmq.POLLIN)
        while True:
            for source, _ in poller.poll():
                if source is self._inbox:
                    self.deliver()
                else:
                    on_readable()

    def _connect(self, peer: Hashable) -> "zmq.Socket[bytes]":
        outbox = self._outboxes[peer] = self._context.socket(zmq.PUSH)
        outbox.connect(self.routes[peer].address)
        return outbox
