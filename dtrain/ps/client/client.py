"""The client: it gives a model its params as they arrive, and pushes their gradients.

On a host other than a chunk's server, the workers form a reduce group. Its leader sums their
gradients and passes the values on to them, so that the chunk crosses the network once.
"""

from collections import Counter
from functools import cache

from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array, Kernels
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.chunks import DenseChunk
from dtrain.ps.client.sparse import RemoteTable, RowRequests
from dtrain.ps.client.values import ValueReceiver, route_of
from dtrain.ps.codecs import Codec
from dtrain.ps.plan import ParamPlan
from dtrain.ps.topology import SERVER, WORKER, Process


class Client:
    """One worker's `Params` in one generation. Its sparse params are in `sparse_tables`."""

    def __init__(
        self, plan: ParamPlan, worker: int, mailbox: Mailbox, kernels: Kernels, first_step: int
    ) -> None:
        self.plan, self.worker, self.mailbox = plan, worker, mailbox
        self.clock = first_step  # It counts this group's steps, which are the job's if it is alone.
        self.job_step = first_step  # The job's step that the gradients belong to.
        self.values = ValueReceiver(plan, worker, mailbox)
        # The chunks that it has gradients of.
        self.param_chunks: dict[str, list[int]] = {name: [] for name in plan.specs}
        self.targets: dict[int, Process] = {}
        # By dense chunk: this worker's gradient, and then those of the workers that it leads.
        self.buffers: dict[int, list[Codec]] = {}
        self.arrived = Counter[int]()
        # A server that has a chunk to which this worker adds nothing must not wait for its push.
        self.unpushed_servers: set[Process] = set()
        self.pushed_bytes = 0  # In each step.
        for number, chunk in enumerate(plan.chunks_for_group(self.values.group)):
            if worker in chunk.contributors:
                self.param_chunks[chunk.param].append(number)
                self.targets[number], led = route_of(
                    worker, chunk, chunk.contributors, plan.topology
                )
                self.pushed_bytes += chunk.wire_bytes
                if isinstance(chunk, DenseChunk):
                    buffers = (
                        plan.gradient_buffer(mailbox.arena, chunk, w) for w in (worker, *led)
                    )
                    self.buffers[number] = list(buffers)
            elif chunk.contributors:
                self.unpushed_servers.add(Process(SERVER, chunk.server))
        self.leads = any(self.values.followers.values()) or any(
            b[1:] for b in self.buffers.values()
        )
        self.has_acknowledged = False
        self.pushes = plan.batcher(Process(WORKER, worker), self._push)
        self.rows = RowRequests(plan, worker, mailbox)
        self.sparse_tables = {
            name: RemoteTable(self, name, kernels) for name, s in plan.specs.items() if s.is_sparse
        }
        self._view = cache(self._find_view)
        mailbox.handlers[Header.GRADIENTS] = self._on_gradients

    def value(self, name: str, rows: range) -> Array:
        if self.leads:
            self.mailbox.drain()
        return self.values.value(name, rows, self.clock)

    def gradient(self, name: str, rows: range) -> Array:
        self.wait_and_acknowledge()
        return self._view(name, rows)

    def finish_gradient(self, name: str) -> None:
        for number in self.param_chunks[name]:
            self._reduce(number, self.clock)
        if self.leads:
            self.mailbox.drain()

    def finish_pass(self) -> int:
        """Forget the sparse rows that were pulled, and give the bytes that rows took."""
        for table in self.sparse_tables.values():
            table.pulled = None
        nbytes, self.rows.nbytes = self.rows.nbytes, 0
        return nbytes

    def finish_step(self) -> int:
        """Push what is left and move on to the next clock. Gives the step's dense bytes."""
        self.wait_and_acknowledge()
        self.pushes.flush()
        self.has_acknowledged = False
        self.clock += 1
        return self.values.received_bytes.pop(self.clock - 1, 0) + self.pushed_bytes

    def wait_for_values(self) -> None:
        self.values.wait(self.values.chunks, self.clock)

    def wait_and_acknowledge(self) -> None:
        """Wait for all of this step's params.

        A push also acknowledges them, so that the server may reuse the old buffers.
        """
        if not self.has_acknowledged:
            self.has_acknowledged = True
            self.wait_for_values()
            for server in self.unpushed_servers:
                self._push(server, self.clock, [])

    def _reduce(self, number: int, clock: int) -> None:
        """Count one gradient of a reduce group. With the last, the sum is sent on."""
        if buffers := self.buffers.get(number):
            self.arrived[number] += 1
            if self.arrived[number] < len(buffers):
                return
            self.arrived[number], own = 0, buffers[0]
            for other in buffers[1:]:
                other.add_to(own.values)
            own.encode(own.values)
        self.pushes.add(self.targets[number], clock, number)

    def _push(self, peer: Process, clock: int, numbers: list[int]) -> None:
        header = Header(
            kind=Header.GRADIENTS,
            sender=self.worker,
            clock=clock,
            chunks=numbers,
            job_step=self.job_step,
        )
        spans = [self.buffers[number][0].span for number in numbers if number in self.buffers]
        self.mailbox.send(peer, header, spans)

    def _on_gradients(self, header: Header) -> None:
        for number in header.chunks:
            self._reduce(number, header.clock)
        if header.clock < self.clock:  # This worker's own pushes are over.
            self.pushes.flush()

    def _find_view(self, name: str, rows: range) -> Array:
        span = self.plan.layout.gradient(name, rows, self.worker)
        return self.mailbox.arena.floats(span).reshape(-1, *self.plan.specs[name].shape[1:])
