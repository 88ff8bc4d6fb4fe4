"""From the scores of a net's loss layers to the figures that users see."""

from collections.abc import Mapping
from typing import Any

from dtrain.layers.loss import ClassLoss, Loss, area_under_curve
from dtrain.net.graph import Graph
from dtrain.score import Score


def metrics_of(graph: Graph, scores: Mapping[str, Score]) -> dict[str, Any]:
    """`loss`, `accuracy` and `auc`, where the net has them, and under `losses` each layer's."""
    layers = {
        node.layer.written_name: node.layer
        for node in graph.nodes.values()
        if isinstance(node.layer, Loss)
    }
    scored = {layers[name]: score for name, score in sorted(scores.items()) if score.rows}
    metrics: dict[str, Any] = _figures(scored)
    if len(scored) > 1:
        metrics["losses"] = {
            layer.written_name: _figures({layer: score}) for layer, score in scored.items()
        }
    return metrics


def _figures(scores: Mapping[Loss, Score]) -> dict[str, float]:
    figures = {}
    if losses := [score for layer, score in scores.items() if layer.trains]:
        figures["loss"] = sum(score.loss / score.rows for score in losses)
    # The strictest topk counts, and a kAccuracy before a loss. Equals, such as towers, are pooled.
    ranks = {layer: (layer.top_k, layer.trains) for layer in scores if isinstance(layer, ClassLoss)}
    if judged := [scores[layer] for layer in ranks if ranks[layer] == min(ranks.values())]:
        figures["accuracy"] = sum(s.correct for s in judged) / sum(s.rows for s in judged)
    counts = [score.ranks for score in judged if score.ranks is not None]
    if counts and (area := area_under_curve(sum(counts[1:], counts[0]))) is not None:
        figures["auc"] = area
    return figures
