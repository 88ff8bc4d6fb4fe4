"""A server's side of the sparse tables. To its Shard, each share is a chunk like any other."""

from collections.abc import Collection

import numpy as np

from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array, ServerKernels
from dtrain.optim.updaters import Updater
from dtrain.plan.plan import Plan
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.layout import Span
from dtrain.ps.rows import RowVectors, Share
from dtrain.ps.topology import WORKER, Process


class RowServer:
    def __init__(self, plan: Plan, number: int, kernels: ServerKernels) -> None:
        self.plan, self.number, self.kernels = plan, number, kernels
        self.shares: dict[int, Share] = {}  # By chunk.
        self.gradients: dict[tuple[int, int], RowVectors] = {}  # By chunk and worker.
        self.saving: int | None = None  # The step of a checkpoint that has begun to take rows.

    def join(self, mailbox: Mailbox) -> None:
        self.mailbox, self.waiting = mailbox, list[Header]()
        mailbox.handlers[Header.PULL] = self._on_pull
        mailbox.handlers[Header.ROW_GRADIENTS] = self._on_gradients

    def halt(self) -> None:
        """A checkpoint goes on after the sockets have closed, and its end must answer nobody."""
        self.waiting.clear()

    def start_anew(self, step: int, skipped: Collection[str]) -> None:
        self.shares.clear()  # First, since the host may have no room for two.
        self.saving = None
        plan, updater = self.plan, Updater(self.plan.job.updater, self.kernels)
        for number, chunk in plan.chunks_of(self.number).items():
            if chunk.share is not None:
                spec, stripes = plan.model.params[chunk.param], plan.layout.stripes[chunk.param]
                self.shares[number] = Share(spec, stripes, chunk.share, updater, step)
                if chunk.param not in skipped:
                    self.shares[number].initialise(plan.job.seed)

    def apply(self, chunk: int, step: int, group: int) -> None:
        workers, ranks = self.plan.topology.workers_of(group), self.plan.chunks[chunk].contributors
        self.shares[chunk].apply(step, [self.gradients.pop((chunk, workers[r])) for r in ranks])

    def take(self, chunk: int, stripe: int, step: int) -> list[Array]:
        self.saving = step
        return [array.reshape(-1) for array in self.shares[chunk].take(stripe, step)]

    def release(self, chunks: Collection[int], step: int) -> None:
        """A checkpoint needs these chunks no longer."""
        for chunk in self.shares.keys() & set(chunks):
            self.shares[chunk].release(step)
        waiting, self.waiting = self.waiting, []
        for header in waiting:
            self._on_pull(header)

    def _on_pull(self, header: Header) -> None:
        """The worker has heard that its step's version exists."""
        share, places = self.shares[header.chunks[0]], self._places(header)
        # Training waits for a slow disk, rather than make a second copy row by row. It must not
        # wait for a checkpoint that has yet to begin, since that may be waiting for a validation.
        if share.is_burdened_by(self.saving):
            self.waiting.append(header)
            return
        room = self.plan.layout.room(share.spec.name, share.number, header.sender, False)
        span = room.vectors(len(places))
        # Several groups repeat no step, and each wants the newest rows.
        version = header.step if self.plan.topology.worker_groups == 1 else None
        share.read(places, version, self._vectors(span, share))
        answer = Header(kind=Header.ROWS, sender=self.number, chunks=header.chunks)
        self.mailbox.send(Process(WORKER, header.sender), answer, [span])

    def _on_gradients(self, header: Header) -> None:
        chunk, span = header.chunks[0], Span(header.offsets[1], header.sizes[1])
        vectors = self._vectors(span, self.shares[chunk])
        self.gradients[chunk, header.sender] = self._places(header), vectors

    def _places(self, header: Header) -> Array:
        return self.mailbox.arena.floats((header.offsets[0], header.sizes[0])).view(np.int64)

    def _vectors(self, span: Span, share: Share) -> Array:
        return self.mailbox.arena.floats(span).reshape(-1, share.spec.row_size)
