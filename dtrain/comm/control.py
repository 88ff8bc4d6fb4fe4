"""A worker's or server's line to the launcher, by way of its agent."""

import os
import socket
import threading
import time
from collections.abc import Callable, Sequence

from dtrain.comm.pipe import END, HEARTBEAT_SECONDS, LENGTHS, Message, frame
from dtrain.proto.control_pb2 import Envelope, Heartbeat


def loading_heartbeat() -> Heartbeat:
    return Heartbeat(is_loading=True)


class Control:
    """Sends heartbeats from a thread, so that a long kernel does not look like death."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._sending = threading.Lock()
        self._heartbeat_order = threading.Lock()
        self.make_heartbeat: Callable[[], Heartbeat] = loading_heartbeat
        threading.Thread(target=self._send_heartbeats, name="heartbeat", daemon=True).start()

    def fileno(self) -> int:
        return self._socket.fileno()

    def send(self, envelope: Envelope, payload: Sequence[memoryview] = ()) -> None:
        with self._sending:
            try:
                head = frame(envelope, sum(part.nbytes for part in payload))
                parts: list[bytes | memoryview] = [head, *payload, END] if payload else [head + END]
                for part in parts:
                    self._socket.sendall(part)
            except ConnectionError:
                os._exit(1)

    def send_heartbeat(self) -> None:
        with self._heartbeat_order:  # Heartbeats must leave in the order in which they were made.
            self.send(Envelope(heartbeat=self.make_heartbeat()))

    def receive(self) -> Message:
        envelope_bytes, payload_bytes = LENGTHS.unpack(self._read(LENGTHS.size))
        envelope, payload, _ = map(self._read, (envelope_bytes, payload_bytes, len(END)))
        return Message(Envelope.FromString(envelope), payload)

    def _read(self, count: int) -> bytes:
        data = b""
        while len(data) < count:
            if not (more := self._socket.recv(count - len(data), socket.MSG_WAITALL)):
                os._exit(1)  # The agent has gone.
            data += more
        return data

    def _send_heartbeats(self) -> None:
        while True:
            self.send_heartbeat()
            time.sleep(HEARTBEAT_SECONDS)
