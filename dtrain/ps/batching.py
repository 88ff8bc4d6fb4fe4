from collections import defaultdict
from collections.abc import Callable, Sequence

from dtrain.plan.chunks import Chunk
from dtrain.plan.hosts import Process

MESSAGE_BYTES = 256 << 10


class Batcher:
    """Lets small chunks of one step for one peer share a message, and sends large ones at once."""

    def __init__(
        self, chunks: Sequence[Chunk], send: Callable[[Process, int, list[int]], None]
    ) -> None:
        self.chunks, self.send = chunks, send
        self.pending: dict[tuple[Process, int], list[int]] = defaultdict(list)

    def add(self, peer: Process, step: int, chunk: int) -> None:
        (batch := self.pending[peer, step]).append(chunk)
        if sum(self.chunks[number].nbytes for number in batch) >= MESSAGE_BYTES:
            self.send(peer, step, self.pending.pop((peer, step)))

    def flush(self) -> None:
        while self.pending:
            (peer, step), batch = self.pending.popitem()
            self.send(peer, step, batch)
