"""A worker's side of the sparse tables. It holds only the rows of the pass that is under way."""

from collections.abc import Callable

import numpy as np

from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array, Kernels
from dtrain.plan.plan import Plan
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.layout import RowRoom, Span
from dtrain.ps.rows import RowVectors, find_rows, sum_by_row
from dtrain.ps.topology import SERVER, Process


class RowClient:
    """The `Client` treats a table's chunks as empty ones: it awaits them, and pushes the word."""

    def __init__(
        self, plan: Plan, worker: int, mailbox: Mailbox, kernels: Kernels, step: Callable[[], int]
    ) -> None:
        self.plan, self.worker, self.mailbox, self.step = plan, worker, mailbox, step
        self.tables = {name: _RemoteTable(self, name, kernels) for name in plan.layout.stripes}
        self.unanswered: set[int] = set()  # By chunk.
        self.traffic = 0
        mailbox.handlers[Header.ROWS] = self._on_rows

    def finish_pass(self) -> int:
        """Forget the rows, and give the pass's tensor bytes."""
        for table in self.tables.values():
            table.held = None
        traffic, self.traffic = self.traffic, 0
        return traffic

    def ask(self, chunk: int, places: Array) -> None:
        room = self._room(chunk, False)
        self.unanswered.add(chunk)
        self._send(Header.PULL, chunk, places, [room.places(len(places))])

    def answer(self, chunk: int, count: int) -> Array:
        """It is valid until the chunk is asked again."""
        self.mailbox.wait_until(lambda: chunk not in self.unanswered, self._server(chunk))
        return self.mailbox.arena.floats(self._room(chunk, False).vectors(count))

    def push(self, chunk: int, places: Array, gradients: Array) -> None:
        room, count = self._room(chunk, True), len(places)
        self.mailbox.arena.floats(room.vectors(count))[:] = gradients.reshape(-1)
        spans = [room.places(count), room.vectors(count)]
        self._send(Header.ROW_GRADIENTS, chunk, places, spans)

    def _send(self, kind: "Header.Kind", chunk: int, places: Array, spans: list[Span]) -> None:
        self.mailbox.arena.array(spans[0].offset, places.shape, np.int64)[:] = places
        header = Header(kind=kind, sender=self.worker, step=self.step(), chunks=[chunk])
        self.mailbox.send(self._server(chunk), header, spans)
        self.traffic += sum(header.sizes)

    def _on_rows(self, header: Header) -> None:
        self.unanswered.remove(chunk := header.chunks[0])
        self.traffic += sum(header.sizes)
        self.mailbox.count(self._server(chunk), header)

    def _room(self, chunk: int, is_gradient: bool) -> RowRoom:
        name, share = self.plan.chunks[chunk].param, self.plan.chunks[chunk].share
        assert share is not None
        return self.plan.layout.room(name, share, self.worker, is_gradient)

    def _server(self, chunk: int) -> Process:
        return Process(SERVER, self.plan.chunks[chunk].server)


class _RemoteTable:
    def __init__(self, client: RowClient, name: str, kernels: Kernels) -> None:
        plan, self.client, self.kernels = client.plan, client, kernels
        self.stripes, self.width = plan.layout.stripes[name], plan.model.params[name].row_size
        self.chunks = [number for number, chunk in enumerate(plan.chunks) if chunk.param == name]
        self.held: RowVectors | None = None  # For other micro-batches, time steps and tied layers.
        self.gradients: list[RowVectors] = []

    def pull(self, ids: Array) -> Array:
        if not self.held:
            self.held = ids, self._fetch(ids)
            return self.held[1]
        held, vectors = self.held
        if len(missing := ids[~find_rows(held, ids)[0]]):
            at = np.searchsorted(held, missing)
            held = np.insert(held, at, missing)
            self.held = held, (vectors := np.insert(vectors, at, self._fetch(missing), 0))
        return vectors.take(np.searchsorted(held, ids), 0)

    def add(self, ids: Array, gradients: Array) -> None:
        self.gradients.append((ids, gradients))

    def finish(self) -> None:
        (ids, gradients), self.gradients = sum_by_row(self.kernels, self.gradients), []
        for chunk, chosen, places in self._deal(ids):
            self.client.push(chunk, places, gradients.take(chosen, 0))

    def _fetch(self, ids: Array) -> Array:
        vectors = np.empty((len(ids), self.width), np.float32)
        asked = [dealt for dealt in self._deal(ids) if len(dealt[1])]
        for chunk, _, places in asked:
            self.client.ask(chunk, places)
        for chunk, chosen, _ in asked:
            vectors[chosen] = self.client.answer(chunk, len(chosen)).reshape(-1, self.width)
        return vectors

    def _deal(self, ids: Array) -> list[tuple[int, Array, Array]]:
        """Each chunk, which of the ids it holds, and their places in it."""
        shares, places = self.stripes.locate(ids)
        chosen = [np.flatnonzero(shares == share) for share in range(len(self.chunks))]
        return [(chunk, own, places[own]) for chunk, own in zip(self.chunks, chosen, strict=True)]
