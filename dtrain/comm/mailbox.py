"""Messages between workers and servers."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Generic, NamedTuple, TypeVar

import zmq
from google.protobuf.message import DecodeError

from dtrain.comm.arena import Arena
from dtrain.comm.sockets import Sockets, tcp_address
from dtrain.proto.control_pb2 import Endpoint, Network
from dtrain.proto.wire_pb2 import Header
from dtrain.stopwatch import WAIT, Stopwatch

Peer = TypeVar("Peer", bound=Hashable)


class Route(NamedTuple):
    endpoint: Endpoint
    is_remote: bool
    shares_arena: bool


class Mailbox:
    """Receives on one socket, and sends on one for each peer. It serves one generation.

    Sending never waits. Queues stay short because the protocol allows each tensor to be under
    way only once. A peer gets its messages in order and without gaps, until the connection
    breaks: then it gets no more, and `on_disconnect` is called with that peer.
    """

    def __init__(
        self,
        arena: Arena,
        network: Network,
        largest_tensor: int,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self.arena, self.token = arena, network.token
        self.stopwatch = stopwatch or Stopwatch()  # Of the whole process, in this generation.
        self.routes: Mapping[Hashable, Route] = {}
        self.handlers: dict[int, Callable[[Header], None]] = {}  # By kind.
        self.on_disconnect: Callable[[Any], None] = lambda peer: None
        self.waiting_for, self.is_handling = "", False
        self.remote_bytes = self.remote_messages = 0
        self.sent_bytes: dict[Hashable, int] = defaultdict(int)  # By peer.
        self._sockets = Sockets(network, largest_tensor)
        self._inbox, self.endpoint = self._sockets.listen()
        self._outboxes: dict[Hashable, zmq.Socket[bytes]] = {}
        self._poller = zmq.Poller()
        self._on_readable: dict[object, Callable[[], None]] = {}
        self.watch(self._inbox, self._receive)
        self.watch(self._sockets.losses, self._report_loss)

    def watch(self, source: "int | zmq.Socket[bytes]", on_readable: Callable[[], None]) -> None:
        """Attend to this file or socket too, whenever messages are delivered."""
        self._poller.register(source, zmq.POLLIN)
        self._on_readable[source] = on_readable

    def send(self, peer: Hashable, header: Header, spans: Sequence[tuple[int, int]] = ()) -> None:
        """Send tensors that lie in the arena. They must not change until the peer has answered."""
        self.stopwatch.start("send", "messages")
        header.token = self.token
        if spans:
            offsets, sizes = zip(*spans, strict=True)
            header.offsets.extend(offsets)
            header.sizes.extend(sizes)
            self.sent_bytes[peer] += sum(sizes)
        route = self.routes[peer]
        if (outbox := self._outboxes.get(peer)) is None:
            outbox = self._outboxes[peer] = self._sockets.connect(route.endpoint, route.is_remote)
        if route.shares_arena:
            outbox.send(header.SerializeToString())
        else:
            tensors = [self.arena.memory[offset : offset + nbytes] for offset, nbytes in spans]
            with suppress(zmq.Again):  # The connection is lost, which `_report_loss` will tell.
                outbox.send_multipart(
                    [header.SerializeToString(), *tensors], zmq.DONTWAIT, copy=False
                )
            self.count(peer, header)
        self.stopwatch.stop()

    def count(self, peer: Hashable, header: Header) -> None:
        """Note a message, if it crosses the network."""
        if self.routes[peer].is_remote:
            self.remote_bytes += sum(header.sizes)
            self.remote_messages += 1

    def drain(self) -> None:
        """Deliver the messages that have arrived."""
        while self._deliver(0):
            pass

    def wait_until(self, is_ready: Callable[[], object], peer: Hashable) -> None:
        """Deliver messages until `is_ready`. The launcher keeps the deadline for us."""
        self.waiting_for = str(peer)
        while not is_ready():
            self._deliver(None)
        self.waiting_for = ""

    def close(self) -> None:
        """Drop all that is under way, in both directions."""
        self._sockets.close()

    def _deliver(self, timeout: int | None) -> bool:
        self.stopwatch.start(WAIT, self.waiting_for or "any message")
        ready = self._poller.poll(timeout)
        self.stopwatch.stop()
        self.is_handling = True
        for source, _ in ready:
            self._on_readable[source]()
        self.is_handling = False
        return bool(ready)

    def _report_loss(self) -> None:
        address = self._sockets.next_loss()
        for peer, route in self.routes.items():
            if tcp_address(route.endpoint) == address:
                self.on_disconnect(peer)

    def _receive(self) -> None:
        """Put one message's tensors in the arena, and call its handler."""
        frames = [self._inbox.recv(copy=False)]
        while frames[-1].more:
            frames.append(self._inbox.recv(copy=False))
        try:
            header = Header.FromString(frames[0].bytes)
        except DecodeError:
            return
        if header.token != self.token:
            return
        for offset, nbytes, frame in zip(header.offsets, header.sizes, frames[1:], strict=False):
            self.arena.memory[offset : offset + nbytes] = frame.buffer
        self.handlers[header.kind](header)


class Batcher(Generic[Peer]):
    """Joins the chunks of one clock for one peer into a message, until they are enough."""

    def __init__(
        self,
        send: Callable[[Peer, int, list[int]], None],
        chunk_bytes: Sequence[int],
        enough_bytes: Callable[[Peer], float],
        sent_last: Container[Peer],
    ) -> None:
        """`sent_last` are peers that would wake on the sender's core, and hold up the rest."""
        self.send, self.chunk_bytes = send, chunk_bytes
        self.enough_bytes, self.sent_last = enough_bytes, sent_last
        self.pending: dict[tuple[Peer, int], list[int]] = defaultdict(list)
        self.pending_bytes: dict[tuple[Peer, int], int] = defaultdict(int)

    def add(self, peer: Peer, clock: int, chunk: int) -> None:
        self.pending[key := (peer, clock)].append(chunk)
        self.pending_bytes[key] += self.chunk_bytes[chunk]
        if self.pending_bytes[key] >= self.enough_bytes(peer):
            self._send(peer, clock)

    def flush(self) -> None:
        for peer, clock in sorted(self.pending, key=lambda each: each[0] in self.sent_last):
            self._send(peer, clock)

    def _send(self, peer: Peer, clock: int) -> None:
        del self.pending_bytes[peer, clock]
        self.send(peer, clock, self.pending.pop((peer, clock)))
