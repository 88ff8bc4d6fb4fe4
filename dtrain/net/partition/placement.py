"""How each layer is divided among the workers, and the limits on the size of the result."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from dtrain.errors import InputError
from dtrain.even_split import even_sizes, ranges_of
from dtrain.layers.base import FeatureSplit
from dtrain.layers.connection import Concate, Connection
from dtrain.net.graph import Graph, Node, Tensor
from dtrain.net.partition.parts import Region

BY_ROWS, BY_FEATURES, WHOLE = 0, 1, -1
# In one phase's net. A larger plan would take minutes to make.
MAX_PARTS = 500_000
MAX_BRIDGES = 200_000


class Placement(NamedTuple):
    """Whether a layer is split by rows, split by features, or whole on one worker."""

    dim: int
    worker: int = 0  # Of a layer that is kept whole.

    def regions(self, node: Node, workers: int) -> dict[int, Region]:
        """The block of the node's output that each worker computes."""
        if self.dim == WHOLE:
            return {self.worker: Region()}
        if self.dim == BY_ROWS:
            return {worker: Region(row_slice=worker) for worker in range(workers)}
        ranges = ranges_of(even_sizes(node.shapes[0][-1], workers))
        return {worker: Region(features=own) for worker, own in enumerate(ranges) if own}

    def gathers(self, node: Node) -> bool:
        """Whether each worker computes some features, but needs all those of the sources."""
        return self.dim == BY_FEATURES and node.layer.splits_features is FeatureSplit.ALL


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
        placements[node.name] = _nearest_valid(node, wanted, workers)
    return placements


def _nearest_valid(node: Node, wanted: Placement, workers: int) -> Placement:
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
    return region if node.layer.splits_features is FeatureSplit.SAME else Region(region.row_slice)


def require_plannable(
    graphs: Mapping[str, Graph], placements: Mapping[str, Mapping[str, Placement]], workers: int
) -> None:
    """Refuse a net with too many parts or bridges, before any of them is made."""
    for phase, graph in graphs.items():
        placed = placements[phase]
        parts = sum(_part_count(graph.nodes[name], placed[name], workers) for name in placed)
        if parts > MAX_PARTS:
            raise InputError(
                f"the {phase} net's {len(placed):,} layers make {parts:,} parts on {workers:,} "
                f"workers, past the limit of {MAX_PARTS:,}. Lower nworkers_per_group or unroll_len."
            )
        if (bridges := bridge_counts(graph, placed, workers)).total() > MAX_BRIDGES:
            raise InputError(
                f"the {phase} net needs {bridges.total():,} bridges between its {workers:,} "
                f"workers, past the limit of {MAX_BRIDGES:,}. The most lead to layer "
                f'"{bridges.most_common(1)[0][0]}". Give it and its sources partition_dim: 0, or '
                "lower nworkers_per_group."
            )


def bridge_counts(graph: Graph, placements: Mapping[str, Placement], workers: int) -> Counter[str]:
    """About how many bridges bring each layer its sources: one for each pair of parts."""
    counts, delivered = Counter[str](), set[tuple[Tensor, Placement, bool]]()
    for name, reader in placements.items():
        node = graph.nodes[name]
        gathers = reader.gathers(node)
        for source in node.sources:
            holder, delivery = placements.get(source.node), (source, reader, gathers)
            if holder and (gathers or holder != reader) and delivery not in delivered:
                delivered.add(delivery)
                senders = _part_count(graph.nodes[source.node], holder, workers)
                counts[node.layer.written_name] += senders * _part_count(node, reader, workers)
    return counts


def _part_count(node: Node, placement: Placement, workers: int) -> int:
    if placement.dim == WHOLE:
        return 1
    return workers if placement.dim == BY_ROWS else min(workers, node.shapes[0][-1])
