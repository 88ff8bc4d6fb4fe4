"""The plan: every process derives the same one from the job, its dataset infos and its topology."""

import gc
import hashlib
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from dtrain.net.graph import Graph, Tensor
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
from dtrain.plan.processes import device_notices
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.chunks import ParamUse
from dtrain.ps.params import ParamSpec
from dtrain.ps.plan import ParamPlan, plan_params
from dtrain.ps.topology import Topology
from dtrain.version import exact_version


@dataclass(frozen=True)
class Plan:
    """A job's nets as each worker runs them, and its params as the servers hold them."""

    job: JobProto
    model: Model
    topology: Topology
    placements: dict[str, dict[str, Placement]]  # By phase, then layer.
    nets: dict[str, PartitionedNet]
    params: ParamPlan

    @cached_property
    def digest(self) -> str:
        """A hash of the plan and of dtrain's source, on which all processes must agree."""
        parts = [(part.name, part.worker) for net in self.nets.values() for part in net.parts]
        facts = exact_version(), self.topology, self.params.chunks, parts
        return hashlib.sha256(ascii(facts).encode()).hexdigest()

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
def make_plan(job: JobProto, model: Model, topology: Topology) -> Plan:
    workers = topology.workers_per_group
    default_dim: int | None = job.neuralnet.partition_dim
    chosen: dict[str, int] = {}
    if job.neuralnet.auto_partition:
        default_dim = None
        chosen = choose_dims(model, topology.first_group, job.cluster, job.micro_batches)
    placements = {
        phase: place(graph, workers, default_dim, chosen) for phase, graph in model.graphs.items()
    }
    require_plannable(model.graphs, placements, workers)
    nets = {
        phase: partition(graph, model.params, placements[phase], workers, job.micro_batches)
        for phase, graph in model.graphs.items()
    }
    uses = (
        ParamUse(name, rows, part.worker, trains=phase == "train")
        for phase, net in nets.items()
        for part in net.parts
        for name, rows in part.params
    )
    lookups = {
        name: max(_lookups(graph, spec) for graph in model.graphs.values())
        for name, spec in model.params.items()
        if spec.is_sparse
    }
    params = plan_params(job, model.params, uses, topology, lookups)
    return Plan(job, model, topology, placements, nets, params)


def _lookups(graph: Graph, table: ParamSpec) -> int:
    """The ids that a whole batch looks up in a sparse table."""
    rows = graph.rows(graph.full_batch, 0, 1)
    return sum(
        rows[Tensor(node.name)].total * node.shapes[0][0] // table.row_size
        for node in graph.nodes.values()
        if table.name in node.params
    )
