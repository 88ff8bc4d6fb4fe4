"""Reads records in a thread while the net computes or waits."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context
from dtrain.layers.inputs import Input

# A batch that is cut into many micro-batches to save memory must not be read all at once.
READS_AHEAD = 4


class Prefetcher:
    """Reads must be requested in the order in which they are taken."""

    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "prefetch")
        self.waiting: deque[tuple[Input, Context, int]] = deque()
        self.started: deque[tuple[Context, int, Future[list[Array]]]] = deque()

    def request(self, layer: Input, context: Context, step: int) -> None:
        self.waiting.append((layer, context, step))
        self._start()

    def take(self, context: Context) -> Sequence[Array] | None:
        """The outputs for this context and its step, if they are the next that were requested."""
        if not self.started or self.started[0][0] is not context:
            return None
        _, step, outputs = self.started.popleft()
        assert step == context.step, "passes ran in another order than they were prefetched"
        self._start()
        return outputs.result()

    def _start(self) -> None:
        while self.waiting and len(self.started) < READS_AHEAD:
            layer, context, step = self.waiting.popleft()
            self.started.append((context, step, self.thread.submit(layer.read, context, step)))
