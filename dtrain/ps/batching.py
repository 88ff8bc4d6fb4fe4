from collections import defaultdict
from collections.abc import Callable, Sequence

from dtrain.plan.chunks import Chunk
from dtrain.plan.hosts import Process

MESSAGE_BYTES = 256 << 10
# On one host a server takes its time from the workers' cores, so an early message gains little,
# and each costs several threads a wake-up.
SHARED_MESSAGE_BYTES = 2 << 20


class Batcher:
    """Lets small chunks of one step for one peer share a message, and sends large ones at once."""

    def __init__(
        self,
        chunks: Sequence[Chunk],
        send: Callable[[Process, int, list[int]], None],
        can_wait: Callable[[Process], bool] = lambda _: False,
    ) -> None:
        self.chunks, self.send, self.can_wait = chunks, send, can_wait
        self.pending: dict[tuple[Process, int], list[int]] = defaultdict(list)

    def add(self, peer: Process, step: int, chunk: int) -> None:
        (batch := self.pending[peer, step]).append(chunk)
        enough = SHARED_MESSAGE_BYTES if self.can_wait(peer) else MESSAGE_BYTES
        if sum(self.chunks[number].nbytes for number in batch) >= enough:
            self.send(peer, step, self.pending.pop((peer, step)))

    def flush(self) -> None:
        while self.pending:
            (peer, step), batch = self.pending.popitem()
            self.send(peer, step, batch)
