"""The plan: every process derives the same one from the job, its dataset infos and its hosts."""

import gc
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from dtrain.net.model import Model
from dtrain.net.partition.auto import choose_dims
from dtrain.net.partition.parts import PartitionedNet
from dtrain.net.partition.placement import (
    WHOLE,
    Placement,
    place,
    require_plannable,
    stated_placement,
)
from dtrain.net.partition.rewrite import partition
from dtrain.plan.devices import device_notices
from dtrain.proto.cluster_pb2 import kBFloat16
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.updater_pb2 import kNesterov, kSGD
from dtrain.ps.chunks import Chunk, cut_into_chunks
from dtrain.ps.layout import ArenaLayout
from dtrain.ps.topology import SERVER, Process, Topology


@dataclass(frozen=True)
class Plan:
    job: JobProto
    model: Model
    topology: Topology
    placements: dict[str, dict[str, Placement]]  # By phase, then layer.
    nets: dict[str, PartitionedNet]
    chunks: list[Chunk]

    @cached_property
    def layout(self) -> ArenaLayout:
        return ArenaLayout(self.model.params, self.nets, self.topology)

    @property
    def state_copies(self) -> int:
        """Of a dense chunk's updater state on its server: each group has its own momentum."""
        return len(self.topology.served_by(0)) if self.job.updater.type in (kSGD, kNesterov) else 1

    def chunks_of(self, server: int) -> dict[int, Chunk]:
        return dict(self._chunks_by_rank[server % self.topology.servers_per_group])

    @cached_property
    def _chunks_by_rank(self) -> list[dict[int, Chunk]]:
        found: list[dict[int, Chunk]] = [{} for _ in range(self.topology.servers_per_group)]
        for number, chunk in enumerate(self.chunks):
            found[chunk.server][number] = chunk
        return found

    def chunks_for(self, group: int) -> list[Chunk]:
        """The chunks with the numbers of a worker group's processes in place of ranks."""
        workers = self.topology.workers_of(group)
        servers = self.topology.servers_of(self.topology.server_group_of(group))
        return [
            chunk._replace(
                contributors=tuple(workers[rank] for rank in chunk.contributors),
                readers=tuple(workers[rank] for rank in chunk.readers),
                server=servers[chunk.server],
            )
            for chunk in self.chunks
        ]

    def keeper_of(self, chunk: Chunk) -> Process:
        """The server whose copy goes into checkpoints."""
        return Process(SERVER, self.topology.servers_of(chunk.master)[chunk.server])

    def notices(self) -> list[str]:
        workers = self.topology.workers_per_group
        beyond = [
            node.name
            for node in self.model.graphs["train"].nodes.values()
            if (stated := stated_placement(node))
            and stated.dim == WHOLE
            and stated.worker >= workers
        ]
        notices = [*self.model.notices(), *self._batch_norm_notices()]
        notices += device_notices(self.job, self.topology)
        if not beyond:
            return notices
        return [
            *notices,
            f'layer "{beyond[0]}" has a partition_id past the last worker, {workers - 1}. '
            f"Such ids are taken modulo {workers}.",
        ]

    def _batch_norm_notices(self) -> list[str]:
        graph, pieces = self.model.graphs["train"], self.job.micro_batches
        nodes = [node for node in graph.nodes.values() if node.layer.measures]
        rows = graph.rows(graph.full_batch, 0, pieces)
        notices = [
            f'layer "{node.name}" takes its statistics from one value, so it gives only its bias. '
            "Use a larger batchsize."
            for node in nodes
            if len(rows[node.sources[0]].indices) * math.prod(node.shapes[0][:-1]) == 1
        ]
        if nodes and pieces > 1:
            notices.append(
                f'batch norm, as in layer "{nodes[0].name}", takes its statistics from each '
                f"micro-batch alone, so micro_batches: {pieces} changes the result."
            )
        return notices


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """A large plan is millions of live objects, which the collector would keep searching."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def make_plan(job: JobProto, model: Model, hosts: Topology) -> Plan:
    workers = hosts.workers_per_group
    default_dim: int | None = job.neuralnet.partition_dim
    chosen: dict[str, int] = {}
    if job.neuralnet.auto_partition:
        default_dim = None
        chosen = choose_dims(model, hosts.first_group, job.cluster, job.micro_batches)
    placements = {
        phase: place(graph, workers, default_dim, chosen) for phase, graph in model.graphs.items()
    }
    require_plannable(model.graphs, placements, workers)
    nets = {
        phase: partition(graph, model.params, placements[phase], workers, job.micro_batches)
        for phase, graph in model.graphs.items()
    }
    chunks = cut_into_chunks(model.params, nets, hosts, job.cluster.compression == kBFloat16)
    return Plan(job, model, hosts, placements, nets, chunks)
