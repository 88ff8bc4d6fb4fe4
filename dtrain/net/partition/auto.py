"""`auto_partition`: chooses between splitting rows and splitting features, by estimated time."""

import math
from dataclasses import dataclass

from dtrain.layers.base import FeatureSplit
from dtrain.net.graph import Node
from dtrain.net.model import Model
from dtrain.net.partition.placement import (
    BY_FEATURES,
    BY_ROWS,
    WHOLE,
    Placement,
    place,
    stated_placement,
)
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.ps.params import FLOAT_BYTES
from dtrain.ps.topology import Topology

FLOPS_PER_SECOND = 6e10
VECTOR_LANES = 16
# Data parallelism needs no worker to wait for another, so an estimate must clearly beat it.
REQUIRED_GAIN = 0.05


@dataclass(frozen=True)
class Channel:
    """The assumed speed of one way of sending tensors."""

    bytes_per_second: float
    seconds_per_message: float


SHARED_MEMORY = Channel(1e10, 2e-4)
LOCAL_FRAMES = Channel(1e9, 2.5e-4)
BYTES_PER_GBIT = 1.1e8  # After the headers of TCP and CURVE.
NETWORK_SECONDS_PER_MESSAGE = 4e-4
# On any channel: the connection layers, and the wait for a peer that runs a little late.
SECONDS_PER_EXCHANGE = 4e-4


def choose_dims(
    model: Model, hosts: Topology, cluster: ClusterProto, micro_batches: int
) -> dict[str, int]:
    """A dim for each layer with params that states none. The other layers follow their source."""
    cost = _Cost(model, hosts, cluster, micro_batches)
    free = [
        node
        for node in cost.graph.written_layers.values()
        if node.layer.splits_features is FeatureSplit.ALL and stated_placement(node) is None
    ]
    # Splitting features pays most where params are large and activations small.
    free.sort(
        key=lambda node: math.prod(cost.graph.source_shapes(node)[0]) / cost.param_bytes(node)
    )
    names = [node.layer.written_name for node in free]
    # A lone layer rarely repays the exchanges around it, so runs of them are tried first.
    candidates = [
        {name: BY_FEATURES if rank < count else BY_ROWS for rank, name in enumerate(names)}
        for count in range(len(free) + 1)
    ]
    best = min(candidates, key=cost.seconds)
    for name in names:
        best = min(best, {**best, name: BY_FEATURES - best[name]}, key=cost.seconds)
    gain = 1 - cost.seconds(best) / cost.seconds(candidates[0])
    return best if gain > REQUIRED_GAIN else candidates[0]


class _Cost:
    """Estimates the time that the busiest worker spends on a step."""

    def __init__(
        self, model: Model, hosts: Topology, cluster: ClusterProto, micro_batches: int
    ) -> None:
        self.params, self.graph = model.params, model.graphs["train"]
        self.workers, self.micro_batches = len(hosts.workers), micro_batches
        self.rows = self.graph.rows(self.graph.full_batch, 0, 1)
        local = SHARED_MEMORY if cluster.share_memory else LOCAL_FRAMES
        speed = min(cluster.link_gbits * BYTES_PER_GBIT, LOCAL_FRAMES.bytes_per_second)
        network = Channel(speed, NETWORK_SECONDS_PER_MESSAGE)
        self.between_workers = local if len(set(hosts.workers)) == 1 else network
        self.to_all_servers = local if len({*hosts.workers, *hosts.servers}) == 1 else network
        self.to_own_server = local if set(hosts.workers) <= set(hosts.servers) else network

    def param_bytes(self, node: Node) -> int:
        return 0 if node.layer.is_sparse else sum(self.params[n].nbytes for n in node.params)

    def seconds(self, dims: dict[str, int]) -> float:
        placements = place(self.graph, self.workers, None, dims)
        total, synchronised = 0.0, {node.name for node in self.graph.written_layers.values()}
        for name, placement in placements.items():
            node = self.graph.nodes[name]
            total += self._compute(node, placement)
            if name in synchronised:
                total += self._synchronise(node, placement)
            for source in node.sources:
                if source.node in placements:
                    size = self.rows[source].total * math.prod(self.graph.shape(source))
                    total += self._exchange(
                        size * FLOAT_BYTES, placements[source.node], placement, node
                    )
        return total

    def _compute(self, node: Node, placement: Placement) -> float:
        rows = self.rows[node.sources[0]].total
        flops: float = 3 * node.layer.flops(*self.graph.source_shapes(node))
        if placement.dim == BY_ROWS:
            rows = math.ceil(rows / self.workers)
        elif placement.dim == BY_FEATURES:
            vectors = math.ceil(node.shapes[0][-1] / VECTOR_LANES)
            flops *= math.ceil(vectors / self.workers) / vectors
        return rows * flops / FLOPS_PER_SECOND

    def _synchronise(self, node: Node, placement: Placement) -> float:
        if node.layer.is_sparse:  # Its few rows cost the same in any plan.
            return 0
        nbytes = 2 * sum(self.params[n].nbytes for n in node.params if not self.params[n].frozen)
        if placement.dim == BY_ROWS:
            return nbytes / self.to_all_servers.bytes_per_second
        parts = self.workers if placement.dim == BY_FEATURES else 1
        return nbytes / parts / self.to_own_server.bytes_per_second

    def _exchange(self, nbytes: int, source: Placement, reader: Placement, node: Node) -> float:
        gathers = reader.gathers(node)
        if source == reader and not gathers:
            return 0
        peers = self.workers - 1
        moved = nbytes * peers / self.workers
        if not gathers and WHOLE not in (source.dim, reader.dim):
            moved /= self.workers
        channel = self.between_workers
        one_way = SECONDS_PER_EXCHANGE + moved / channel.bytes_per_second
        return 2 * (one_way + peers * self.micro_batches * channel.seconds_per_message)
