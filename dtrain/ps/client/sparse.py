"""A worker's side of the sparse tables. It holds only the rows of the pass that is under way."""

from typing import TYPE_CHECKING

import numpy as np

from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array, Kernels
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.chunks import SparseChunk
from dtrain.ps.layout import RowBuffer, Span
from dtrain.ps.plan import ParamPlan
from dtrain.ps.rows import RowVectors, find_rows, sum_by_row
from dtrain.ps.topology import SERVER, Process

if TYPE_CHECKING:
    from dtrain.ps.client.client import Client


class RowRequests:
    """The messages that pull and push rows of sparse chunks, which are given by number."""

    def __init__(self, plan: ParamPlan, worker: int, mailbox: Mailbox) -> None:
        self.layout, self.worker, self.mailbox = plan.layout, worker, mailbox
        self.chunks = {n: c for n, c in enumerate(plan.chunks) if isinstance(c, SparseChunk)}
        self.unanswered: set[int] = set()
        self.nbytes = 0
        mailbox.handlers[Header.ROWS] = self._on_rows

    def pull(self, chunk: int, clock: int, indices: Array) -> None:
        self.unanswered.add(chunk)
        spans = [self._buffer(chunk, False).indices(len(indices))]
        self._send(Header(kind=Header.PULL, clock=clock, chunks=[chunk]), indices, spans)

    def wait_for_rows(self, chunk: int, count: int) -> Array:
        """They are valid until the chunk is pulled again."""
        self.mailbox.wait_until(lambda: chunk not in self.unanswered, self._server(chunk))
        return self.mailbox.arena.floats(self._buffer(chunk, False).vectors(count))

    def push(self, chunk: int, clock: int, indices: Array, gradients: Array) -> None:
        buffer, count = self._buffer(chunk, True), len(indices)
        self.mailbox.arena.floats(buffer.vectors(count))[:] = gradients.reshape(-1)
        spans = [buffer.indices(count), buffer.vectors(count)]
        self._send(Header(kind=Header.ROW_GRADIENTS, clock=clock, chunks=[chunk]), indices, spans)

    def _send(self, header: Header, indices: Array, spans: list[Span]) -> None:
        self.mailbox.arena.array(spans[0].offset, indices.shape, np.int64)[:] = indices
        header.sender = self.worker
        self.mailbox.send(self._server(header.chunks[0]), header, spans)
        self.nbytes += sum(header.sizes)

    def _on_rows(self, header: Header) -> None:
        self.unanswered.remove(chunk := header.chunks[0])
        self.nbytes += sum(header.sizes)
        self.mailbox.count(self._server(chunk), header)

    def _buffer(self, number: int, is_gradient: bool) -> RowBuffer:
        chunk = self.chunks[number]
        return self.layout.row_buffer(chunk.param, chunk.position, self.worker, is_gradient)

    def _server(self, chunk: int) -> Process:
        return Process(SERVER, self.chunks[chunk].server)


class RemoteTable:
    """A sparse table that lies on the servers. Ids are distinct and ascending."""

    def __init__(self, client: "Client", name: str, kernels: Kernels) -> None:
        self.client, self.name, self.kernels = client, name, kernels
        self.chunks = [n for n, chunk in client.rows.chunks.items() if chunk.param == name]
        self.stripes = client.rows.chunks[self.chunks[0]].stripes
        self.width, self.is_trained = (
            client.plan.specs[name].row_size,
            bool(client.param_chunks[name]),
        )
        self.pulled: RowVectors | None = None  # For other micro-batches, times and tied layers.
        self.gradients: list[RowVectors] = []

    def pull(self, ids: Array) -> Array:
        if not self.pulled:
            self.pulled = ids, self._fetch(ids)
            return self.pulled[1]
        held, vectors = self.pulled
        if len(missing := ids[~find_rows(held, ids)[0]]):
            at = np.searchsorted(held, missing)
            held = np.insert(held, at, missing)
            self.pulled = held, (vectors := np.insert(vectors, at, self._fetch(missing), 0))
        return vectors.take(np.searchsorted(held, ids), 0)

    def add(self, ids: Array, gradients: Array) -> None:
        self.gradients.append((ids, gradients))

    def finish(self) -> None:
        (ids, gradients), self.gradients = sum_by_row(self.kernels, self.gradients), []
        self.client.wait_and_acknowledge()
        for chunk, chosen, indices in self._by_chunk(ids):
            self.client.rows.push(chunk, self.client.clock, indices, gradients.take(chosen, 0))
        self.client.finish_gradient(self.name)

    def _fetch(self, ids: Array) -> Array:
        client, vectors = self.client, np.empty((len(ids), self.width), np.float32)
        client.values.wait(self.chunks, client.clock)  # Until the servers have this version.
        asked = [each for each in self._by_chunk(ids) if len(each[1])]
        for chunk, _, indices in asked:
            client.rows.pull(chunk, client.clock, indices)
        for chunk, chosen, _ in asked:
            vectors[chosen] = client.rows.wait_for_rows(chunk, len(chosen)).reshape(-1, self.width)
        return vectors

    def _by_chunk(self, ids: Array) -> list[tuple[int, Array, Array]]:
        """Each chunk, which of the ids it holds, and their indices in it."""
        positions, indices = self.stripes.locate(ids)
        chosen = [np.flatnonzero(positions == position) for position in range(len(self.chunks))]
        return [(chunk, own, indices[own]) for chunk, own in zip(self.chunks, chosen, strict=True)]
