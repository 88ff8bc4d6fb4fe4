"""The parameter server: it does the I/O and the arithmetic that its Shard asks for."""

from collections.abc import Callable, Collection
from typing import Protocol

from dtrain.comm.arena import Arena
from dtrain.comm.mailbox import Mailbox
from dtrain.kernels.protocol import Array, ServerKernels
from dtrain.optim.updaters import Updater
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.chunks import DenseChunk, SparseChunk
from dtrain.ps.plan import ParamPlan
from dtrain.ps.server import shard
from dtrain.ps.server.chunk_state import ChunkState
from dtrain.ps.server.dense import DenseState, dense_updater
from dtrain.ps.server.sparse import RowService, SparseState
from dtrain.ps.topology import SERVER, WORKER, Process


class Listener(Protocol):
    """What a server tells the launcher without being asked."""

    def reached(self, step: int) -> None:
        """Every chunk can be fetched as it was at this step."""

    def synced(self, network_bytes: int) -> None:
        """Server groups on different hosts have exchanged this much."""


class ParamServer:
    """One server's chunks. They outlive a generation, unless `reset` is called."""

    def __init__(
        self, plan: ParamPlan, number: int, kernels: ServerKernels, listener: Listener
    ) -> None:
        self.plan, self.number, self.kernels, self.listener = plan, number, kernels, listener
        self.chunks, topology = plan.chunks_on(number), plan.topology
        self.last_stripes = {n: max(chunk.stripe_rows()) for n, chunk in self.chunks.items()}
        self.groups = topology.served_by(number // topology.servers_per_group)
        # By worker group, counted among those that it serves, and then by chunk.
        self.readers: list[dict[int, list[Process]]] = [{} for _ in self.groups]
        self.reduce_groups: list[dict[int, dict[int, tuple[int, ...]]]] = [{} for _ in self.groups]
        for group, chunks in enumerate(map(plan.chunks_for_group, self.groups)):
            for n, chunk in ((n, chunks[n]) for n in self.chunks):
                leaders = chunk.reduce_groups(chunk.readers, topology)
                self.readers[group][n] = [Process(WORKER, leader) for leader in leaders]
                self.reduce_groups[group][n] = chunk.reduce_groups(chunk.contributors, topology)
        self.batcher = plan.batcher(Process(SERVER, number), self._send_values)
        self.states: dict[int, ChunkState] = {}
        self.rows = RowService(plan)

    def reset(
        self,
        arena: Arena,
        steps: range,
        is_snapshot: Callable[[int], bool],
        loaded: Collection[str],
    ) -> None:
        """Start anew, to apply these steps. The `loaded` params get their values through `load`."""
        plan, kernels, step = self.plan, self.kernels, steps.start
        dense, sparse = dense_updater(plan, kernels), Updater(plan.updater, kernels)
        self.states.clear()  # First, since the host may have no room for two.
        self.rows.states, self.rows.fetched_step = {}, None
        for n, chunk in self.chunks.items():
            if isinstance(chunk, DenseChunk):
                senders = {g: self.reduce_groups[i][n] for i, g in enumerate(self.groups)}
                self.states[n] = DenseState(plan, chunk, senders, arena, dense, step)
            elif isinstance(chunk, SparseChunk):
                self.states[n] = self.rows.states[n] = SparseState(plan, chunk, sparse, step)
            if chunk.param not in loaded:
                self.states[n].initialise(plan.seed)
        # Checkpoints follow the global shard, which is another only with several server groups.
        self.shard = self.global_shard = self._new_shard(steps, is_snapshot)

    def join(self, mailbox: Mailbox, first_step: int) -> None:
        self.mailbox, self.first_step = mailbox, first_step
        mailbox.handlers[Header.GRADIENTS] = self._on_gradients
        self.rows.join(mailbox)

    def start(self) -> None:
        """Send the workers their first values."""
        self._open(self.shard.handle(shard.Started(self.first_step)))

    def halt(self) -> int:
        """End the generation, and give the step from which this server can go on."""
        self.rows.delayed.clear()  # A checkpoint goes on, and must not answer on closed sockets.
        self._tell_global_shard(shard.Halted())
        return (
            self.global_shard.oldest if self.global_shard.redoes_steps else self.global_shard.newest
        )

    def awaited_workers(self) -> list[Process]:
        return [
            Process(WORKER, self.plan.topology.workers_of(group)[rank])
            for served, group in enumerate(self.groups)
            for rank in sorted(self.shard.awaited_workers(served))
        ]

    def pause(self) -> int:
        """Let no chunk pass the newest version that any has, and give that."""
        newest = self.global_shard.newest
        self.limit(newest, self.global_shard.snapshot_step)
        return newest

    def limit(self, last_step: int, snapshot_step: int) -> None:
        self._tell_global_shard(shard.Limited(last_step, snapshot_step))

    def fetch(
        self, chunk: int, stripe: int, step: int, send: Callable[[list[Array]], None]
    ) -> None:
        """Give a checkpoint one stripe. The arrays may change once `send` has returned."""
        self.rows.fetched_step = step
        send(self.states[chunk].fetch(stripe, step))
        if stripe == self.last_stripes[chunk]:
            self.release([chunk], step)

    def release(self, chunks: Collection[int], step: int) -> None:
        """A checkpoint needs these chunks no longer."""
        for chunk in chunks:
            self.states[chunk].release(step)
        self.rows.retry()
        self._tell_global_shard(shard.Fetched(chunks, step))

    def _new_shard(self, steps: range, is_snapshot: Callable[[int], bool]) -> shard.Shard:
        return shard.Shard(
            {n: chunk.contributors for n, chunk in self.chunks.items() if chunk.contributors},
            self.plan.topology.workers_per_group,
            steps.start,
            steps.stop,
            is_snapshot,
            len(self.groups),
        )

    def _tell_global_shard(self, event: shard.Event) -> None:
        self._do(self.shard.handle(event))

    def _open(self, actions: list[shard.Action]) -> None:
        for number, chunk in self.chunks.items():
            if self.plan.topology.worker_groups > 1:
                self.states[number].begin(self.first_step)
            for group in range(0 if chunk.contributors else len(self.groups)):
                self._publish(number, self.first_step, group)  # The Shard has no frozen chunks.
        self._do(actions)

    def _on_gradients(self, header: Header) -> None:
        group = self._group_of(header.sender)
        pushed: dict[int, list[int]] = {header.sender: []}
        for chunk in header.chunks:
            for worker in self.reduce_groups[group][chunk][header.sender]:
                pushed.setdefault(worker, []).append(chunk)
        for worker, chunks in pushed.items():
            rank = worker % self.plan.topology.workers_per_group
            self._do(self.shard.handle(shard.Pushed(rank, header.clock, chunks, group)))

    def _do(self, actions: list[shard.Action]) -> None:
        for action in actions:
            match action:
                case shard.Publish(chunk, clock, group):
                    self._publish(chunk, clock, group)
                case shard.Apply(chunk):
                    self.mailbox.stopwatch.start("update", self.chunks[chunk].param)
                    self._apply(action)
                    self.mailbox.stopwatch.stop()
                case shard.Snapshot(chunk, step):
                    self.states[chunk].snapshot(step)
                case shard.Reached(step):
                    self.listener.reached(step)
        self.batcher.flush()

    def _apply(self, action: shard.Apply) -> None:
        self.states[action.chunk].apply(action, action.version)

    def _group_of(self, worker: int) -> int:
        return worker // self.plan.topology.workers_per_group - self.groups.start

    def _publish(self, chunk: int, clock: int, group: int) -> None:
        self.states[chunk].publish(clock, group)
        for leader in self.readers[group][chunk]:
            self.batcher.add(leader, clock, chunk)

    def _send_values(self, worker: Process, clock: int, chunks: list[int]) -> None:
        header = Header(kind=Header.VALUES, sender=self.number, clock=clock, chunks=chunks)
        group = self._group_of(worker.number)
        spans = [span for chunk in chunks for span in self.states[chunk].spans(clock, group)]
        self.mailbox.send(worker, header, spans)
