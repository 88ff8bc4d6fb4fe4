"""The loss of a yes-or-no answer, and the area under its ROC curve."""

import math

import numpy as np

from dtrain.errors import InputError
from dtrain.kernels.protocol import Array, Kernels
from dtrain.layers.base import Context, Forward, Gradients, register
from dtrain.layers.checks import require_at_least
from dtrain.layers.loss import ClassLoss
from dtrain.layers.shapes import Shape
from dtrain.score import Score

# Scores are counted in fixed bins, so that counts from any workers add up to the same. The bins
# are finest near 0, where all of an untrained net's scores lie.
BINS, LARGEST_SCORE, FINE_BELOW = 8192, 64, 1 / 64
_BINS_PER_UNIT = (BINS / 2 - 1) / math.asinh(LARGEST_SCORE / FINE_BELOW)


@register("kSigmoidLoss")
class SigmoidLoss(ClassLoss):
    """Binary cross-entropy, which is the softmax loss of the scores 0 and x."""

    conf_field = "sigmoidloss_conf"
    classes, top_k = 2, 1

    def setup(self, scores: Shape, labels: Shape) -> None:
        if (count := math.prod(scores)) != 1:
            raise InputError(
                f"it reads one score for each row, not {count}. Set the last layer's num_output "
                "to 1, or use a kSoftmaxLoss."
            )
        self.scale = self.conf.sigmoidloss_conf.scale
        require_at_least(0, scale=self.scale)

    def check_source(self, type_name: str) -> None:
        if type_name in ("kSigmoid", "kSoftmax"):
            raise InputError(f"it applies a sigmoid itself. Take the {type_name} before it out.")

    def class_scores(self, kernels: Kernels, scores: Array) -> Array:
        return kernels.concatenate([kernels.zeros((len(scores), 1)), kernels.flatten(scores)], -1)

    def forward(self, context: Context, scores: Array, labels: Array) -> Forward:
        kernels, flat = context.kernels, context.kernels.flatten(scores)
        loss, correct, gradient = kernels.softmax_loss(
            self.class_scores(kernels, flat), labels, self.top_k, self.weight_of_a_row(context)
        )
        ranks = count_ranks(*map(kernels.download, (flat, labels))) if math.isfinite(loss) else None
        context.score = Score(loss * self.scale, correct, len(labels), ranks=ranks)
        return [], (gradient, scores.shape)

    def backward(self, context: Context, saved: tuple[Array, Shape]) -> Gradients:
        kernels, (gradient, shape) = context.kernels, saved
        return [kernels.unflatten(kernels.split(gradient, [1, 1], -1)[1], shape), None]


def count_ranks(scores: Array, labels: Array) -> Array:
    """How many rows of label 0 have their score in each bin, and then the same for label 1."""
    clipped = scores.ravel().astype(np.float64).clip(-LARGEST_SCORE, LARGEST_SCORE)
    bins = (np.arcsinh(clipped / FINE_BELOW) * _BINS_PER_UNIT + BINS / 2).astype(np.int64)
    return np.bincount(bins + BINS * labels, minlength=2 * BINS).astype(np.uint32)


def area_under_curve(ranks: Array) -> float | None:
    """The chance that a row of label 1 outscores one of label 0; None if there is no such pair."""
    no, yes = ranks.reshape(2, BINS).astype(np.float64)
    pairs = no.sum() * yes.sum()
    return float((yes * (no.cumsum() - no / 2)).sum() / pairs) if pairs else None
