"""Control messages on a byte stream: two lengths, an Envelope, its raw payload, and a newline."""

import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import DecodeError

from dtrain.proto.control_pb2 import Envelope

if TYPE_CHECKING:
    import asyncio

LENGTHS = struct.Struct("<IQ")
# Slurm holds a task's output back until a line ends.
END = b"\n"
MAX_ENVELOPE_BYTES = 1 << 28
PIECE_BYTES = 1 << 18
HEARTBEAT_SECONDS = 0.25


class Message(NamedTuple):
    envelope: Envelope
    payload: bytes = b""


def frame(envelope: Envelope, payload_bytes: int = 0) -> bytes:
    """The part of a message that comes before its payload."""
    encoded = envelope.SerializeToString()
    return LENGTHS.pack(len(encoded), payload_bytes) + encoded


def write_message(writer: "asyncio.StreamWriter", envelope: Envelope, payload: bytes = b"") -> None:
    if not writer.is_closing():
        writer.write(b"".join((frame(envelope, len(payload)), payload, END)))


async def read_message(
    reader: "asyncio.StreamReader", on_bytes: Callable[[], None] = lambda: None
) -> Message | None:
    """The next message, or None once the other end has gone or something else has cut in.

    `on_bytes` is called as they arrive, since a large message on a slow link is no silence.
    """
    try:
        envelope_bytes, payload_bytes = LENGTHS.unpack(await reader.readexactly(LENGTHS.size))
        if envelope_bytes > MAX_ENVELOPE_BYTES:
            return None
        envelope = Envelope.FromString(await reader.readexactly(envelope_bytes))
        on_bytes()
        pieces = []
        for left in range(payload_bytes, 0, -PIECE_BYTES):
            pieces.append(await reader.readexactly(min(left, PIECE_BYTES)))
            on_bytes()
        payload = b"".join(pieces)
        return Message(envelope, payload) if await reader.readexactly(1) == END else None
    except (EOFError, ConnectionError, DecodeError):
        return None
