"""Control messages on a byte stream: two lengths, an Envelope, then its raw payload."""

import struct
from typing import TYPE_CHECKING, NamedTuple

from dtrain.proto.control_pb2 import Envelope

if TYPE_CHECKING:
    import asyncio

LENGTHS = struct.Struct("<IQ")
BEAT_SECONDS = 0.25


class Message(NamedTuple):
    envelope: Envelope
    payload: bytes = b""


def frame(envelope: Envelope, payload_bytes: int = 0) -> bytes:
    """All of a message but its payload."""
    encoded = envelope.SerializeToString()
    return LENGTHS.pack(len(encoded), payload_bytes) + encoded


def write_message(writer: "asyncio.StreamWriter", envelope: Envelope, payload: bytes = b"") -> None:
    if not writer.is_closing():
        writer.write(frame(envelope, len(payload)) + payload)


async def read_message(reader: "asyncio.StreamReader") -> Message | None:
    """The next message, or None once the other end has gone."""
    try:
        envelope_bytes, payload_bytes = LENGTHS.unpack(await reader.readexactly(LENGTHS.size))
        envelope = Envelope.FromString(await reader.readexactly(envelope_bytes))
        return Message(envelope, await reader.readexactly(payload_bytes))
    except (EOFError, ConnectionError):
        return None
