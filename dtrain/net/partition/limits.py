"""Refuses a plan that would take minutes to make, before any of it is made."""

from collections import Counter
from collections.abc import Mapping

from dtrain.errors import InputError
from dtrain.layers.base import FeatureSplit
from dtrain.net.graph import Graph, Node, Tensor
from dtrain.net.partition.placement import BY_FEATURES, BY_ROWS, WHOLE, Placement

# In one phase's net.
MAX_PARTS = 500_000
MAX_BRIDGES = 200_000


def require_plannable(
    graphs: Mapping[str, Graph], placements: Mapping[str, Mapping[str, Placement]], workers: int
) -> None:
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
        gathers = reader.dim == BY_FEATURES and node.layer.splits_features is FeatureSplit.ALL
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
