from collections import defaultdict
from collections.abc import Callable, Sequence

from dtrain.plan.chunks import Chunk

MESSAGE_BYTES = 256 << 10


class Batcher:
    """Lets small chunks for one peer share a message, and sends large ones at once."""

    def __init__(self, chunks: Sequence[Chunk], send: Callable[[int, list[int]], None]) -> None:
        self.chunks, self.send = chunks, send
        self.pending: dict[int, list[int]] = defaultdict(list)

    def add(self, peer: int, chunk: int) -> None:
        self.pending[peer].append(chunk)
        if sum(self.chunks[number].nbytes for number in self.pending[peer]) >= MESSAGE_BYTES:
            self.send(peer, self.pending.pop(peer))

    def flush(self) -> None:
        while self.pending:
            self.send(*self.pending.popitem())
