"""A worker's side of the parameter server."""

import sys
from collections import Counter, defaultdict

from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array
from dtrain.plan.hosts import SERVER, Process
from dtrain.plan.memory import Span
from dtrain.plan.plan import Plan
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.batching import Batcher


class Client:
    """Gives a net its params as they arrive, and pushes each gradient as soon as it is whole."""

    def __init__(self, plan: Plan, worker: int, mailbox: Mailbox, first_step: int) -> None:
        self.plan, self.worker, self.mailbox, self.step = plan, worker, mailbox, first_step
        self.servers = [Process(SERVER, number) for number in range(len(plan.hosts.servers))]
        self.versions: dict[int, int] = {}
        self.read: dict[str, list[int]] = defaultdict(list)
        self.written: dict[str, list[int]] = defaultdict(list)
        # A server that has a chunk to which this worker adds nothing must not wait for its push.
        self.needs_word: set[int] = set()
        for number, chunk in enumerate(plan.chunks):
            if worker in chunk.readers:
                self.read[chunk.param].append(number)
                self.versions[number] = -1
            if worker in chunk.contributors:
                self.written[chunk.param].append(number)
            elif chunk.contributors and worker in plan.voters:
                self.needs_word.add(chunk.server)
        self.changing = {chunk.param for chunk in plan.chunks if chunk.contributors}
        self.has_vouched = False
        self.batcher = Batcher(plan.chunks, self._push)
        self.traffic = Counter[int]()  # Tensor bytes by step.
        self.views: dict[Span, Array] = {}
        mailbox.handlers[Header.VALUES] = self._on_values

    def value(self, name: str, rows: range) -> Array:
        for number in self.read[name]:
            self._await(number)
        version = self.step if name in self.changing else 0
        return self._view(self.plan.layout.value(name, rows, version), name)

    def gradient(self, name: str, rows: range) -> Array:
        self._vouch()
        return self._view(self.plan.layout.gradient(name, rows, self.worker), name)

    def finish_gradient(self, name: str) -> None:
        for number in self.written[name]:
            self.batcher.add(self.plan.chunks[number].server, number)

    def finish_step(self) -> int:
        """Push what is left, move on to the next step, and give this one's tensor bytes."""
        self._vouch()
        self.batcher.flush()
        self.has_vouched = False
        self.step += 1
        return self.traffic.pop(self.step - 1, 0)

    def _vouch(self) -> None:
        """Get every chunk of this step, which any push will then vouch for."""
        if not self.has_vouched:
            self.has_vouched = True
            for number in self.versions:
                self._await(number)
            for server in self.needs_word:
                self._push(server, [])

    def _await(self, number: int) -> None:
        if self.versions[number] < self.step:
            server = self.servers[self.plan.chunks[number].server]
            self.mailbox.wait_until(lambda: self.versions[number] >= self.step, server)

    def _push(self, server: int, numbers: list[int]) -> None:
        chunks = [self.plan.chunks[number] for number in numbers]
        spans = [self.plan.layout.gradient(c.param, c.rows, self.worker) for c in chunks]
        header = Header(kind=Header.GRADIENTS, sender=self.worker, step=self.step, chunks=numbers)
        self.mailbox.send(self.servers[server], header, spans)
        self.traffic[self.step] += sum(header.sizes)

    def _on_values(self, header: Header) -> None:
        for number, nbytes in zip(header.chunks, header.sizes, strict=True):
            if self.plan.chunks[number].contributors:
                self.versions[number] = header.step
                self.traffic[header.step] += nbytes
            else:
                self.versions[number] = sys.maxsize  # It is sent once, and never changes.

    def _view(self, span: Span, name: str) -> Array:
        if (view := self.views.get(span)) is None:
            shape = self.plan.model.params[name].shape
            view = self.views[span] = self.mailbox.arena.floats(span).reshape(-1, *shape[1:])
        return view
