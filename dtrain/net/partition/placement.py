"""How each layer is divided among the workers."""

from collections.abc import Mapping
from typing import NamedTuple

from dtrain.even_split import even_sizes, ranges_of
from dtrain.layers.base import FeatureSplit
from dtrain.layers.connection import Concate, Connection
from dtrain.net.graph import Graph, Node
from dtrain.net.partition.parts import Region

BY_ROWS, BY_FEATURES, WHOLE = 0, 1, -1


class Placement(NamedTuple):
    dim: int
    worker: int = 0  # Of a layer that is kept whole.

    def regions(self, node: Node, workers: int) -> dict[int, Region]:
        """The block of the node's output that each worker computes."""
        if self.dim == WHOLE:
            return {self.worker: Region()}
        if self.dim == BY_ROWS:
            return {worker: Region(share=worker) for worker in range(workers)}
        shares = ranges_of(even_sizes(node.shapes[0][-1], workers))
        return {worker: Region(features=share) for worker, share in enumerate(shares) if share}


def stated_placement(node: Node) -> Placement | None:
    conf = node.layer.conf
    if conf.HasField("partition_dim"):
        return Placement(conf.partition_dim, conf.partition_id)
    return Placement(WHOLE, conf.partition_id) if conf.HasField("partition_id") else None


def place(
    graph: Graph, workers: int, default_dim: int | None, chosen: Mapping[str, int]
) -> dict[str, Placement]:
    """Place each layer that leads to an end: as it says, else as `chosen`, else by default.

    With no default, a layer follows its first source. Input layers are left out, with the
    connections that only rearrange them: each worker reads the records it needs itself.
    """
    placements: dict[str, Placement] = {}
    live = graph.ancestry(*graph.ends)
    for node in graph.nodes.values():
        wanted = stated_placement(node)
        upstream = [placements[source.node] for source in node.sources if source.node in placements]
        only_moves = wanted is None and isinstance(node.layer, Connection)
        only_moves |= node.shapes[:1] == ((),)  # Labels and ids never cross a bridge.
        if node.name not in live or not node.sources or (only_moves and not upstream):
            continue
        if wanted is None:
            follows = only_moves and not isinstance(node.layer, Concate)
            dim = chosen.get(node.layer.written_name, None if follows else default_dim)
            wanted = Placement(dim) if dim is not None else (upstream or [Placement(BY_ROWS)])[0]
        placements[node.name] = _possible(node, wanted, workers)
    return placements


def _possible(node: Node, wanted: Placement, workers: int) -> Placement:
    """The nearest placement that gives the layer's true answer."""
    dim = wanted.dim
    if dim == BY_FEATURES and node.layer.splits_features is FeatureSplit.NONE:
        dim = BY_ROWS
    if workers == 1 or (dim == BY_ROWS and not node.layer.splits_rows):
        dim = WHOLE
    # A job stays runnable on fewer workers than it was written for.
    return Placement(dim, wanted.worker % workers if dim == WHOLE else 0)


def needed_region(node: Node, region: Region) -> Region:
    """The block of its sources from which a node computes this block of its output."""
    return region if node.layer.splits_features is FeatureSplit.SAME else Region(region.share)
