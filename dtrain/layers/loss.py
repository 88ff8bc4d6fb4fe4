"""Layers that score a net's predictions, and the area under the ROC curve of a binary one."""

import math
from typing import Any

import numpy as np

from dtrain.errors import InputError
from dtrain.kernels.protocol import Array, Kernels
from dtrain.layers.base import Context, End, Forward, Gradients, register
from dtrain.layers.checks import require_at_least
from dtrain.layers.shapes import Shape, show_shape
from dtrain.score import Score

# Scores are counted in fixed bins, so that counts from any workers add up to the same. The bins
# are finest near 0, where all of an untrained net's scores lie.
BINS, LARGEST_SCORE, FINE_BELOW = 8192, 64, 1 / 64
_BINS_PER_UNIT = (BINS / 2 - 1) / math.asinh(LARGEST_SCORE / FINE_BELOW)


class Loss(End):
    """A layer that scores a batch, and puts the result in `context.score`."""

    source_counts = range(1, 3)
    trains = True
    scale = 1.0

    def weight_of_a_row(self, context: Context) -> float:
        """Dividing by the global batch makes the workers' gradients add up to that of its mean."""
        return self.scale / max(context.total_rows, 1)


class ClassLoss(Loss):
    """A loss over classes, with an accuracy. It reads a score for each class, and labels."""

    classes: int

    def setup(self, scores: Shape, labels: Shape) -> None:
        conf = getattr(self.conf, str(self.conf_field))
        self.classes, self.top_k = math.prod(scores), conf.topk
        self.scale = getattr(conf, "scale", 0.0)
        require_at_least(0, scale=self.scale)
        require_top_k(self.top_k, self.classes)

    def class_scores(self, kernels: Kernels, scores: Array) -> Array:
        """Its first source, as a score for each class."""
        return kernels.flatten(scores)

    def backward(self, context: Context, saved: tuple[Array, Shape]) -> Gradients:
        return [context.kernels.unflatten(*saved), None]


def require_top_k(top_k: int, classes: int) -> None:
    if not 1 <= top_k <= classes:
        raise InputError(f"topk is {top_k}. Set it from 1 to the {classes} classes.")


@register("kSoftmaxLoss", "kCudnnSoftmaxLoss")
class SoftmaxLoss(ClassLoss):
    """The cross-entropy of the softmax of the scores."""

    conf_field = "softmaxloss_conf"

    def forward(self, context: Context, scores: Array, labels: Array) -> Forward:
        loss, correct, gradient = context.kernels.softmax_loss(
            context.kernels.flatten(scores), labels, self.top_k, self.weight_of_a_row(context)
        )
        context.score = Score(loss * self.scale, correct, len(labels))
        return [], (gradient, scores.shape)


@register("kNLLLoss")
class LikelihoodLoss(ClassLoss):
    """The negative log-likelihood of probabilities, or of their logarithms."""

    conf_field = "nllloss_conf"

    def check_source(self, type_name: str) -> None:
        """Refuse the mix-ups that would train on, to a wrong result."""
        is_log = self.conf.nllloss_conf.log_input
        if type_name == "kLog" and not is_log:
            raise InputError("it reads logarithms. Add nllloss_conf { log_input: true }.")
        if type_name in ("kSoftmax", "kCudnnSoftmax", "kSigmoid") and is_log:
            raise InputError("it reads probabilities, not logarithms. Leave log_input out.")
        if type_name == "kInnerProduct":
            raise InputError("it reads raw scores. Make it a kSoftmaxLoss.")

    def forward(self, context: Context, chances: Array, labels: Array) -> Forward:
        kernels, flat = context.kernels, context.kernels.flatten(chances)
        loss, gradient = kernels.likelihood_loss(
            flat, labels, self.conf.nllloss_conf.log_input, self.weight_of_a_row(context)
        )
        correct = kernels.count_correct(flat, labels, self.top_k)
        context.score = Score(loss * self.scale, correct, len(labels))
        return [], (gradient, chances.shape)


@register("kAccuracy")
class Accuracy(ClassLoss):
    """The top-k accuracy alone. Its loss and gradient are zero."""

    conf_field = "argsort_conf"
    trains = False

    def forward(self, context: Context, scores: Array, labels: Array) -> Forward:
        correct = context.kernels.count_correct(context.kernels.flatten(scores), labels, self.top_k)
        context.score = Score(0.0, correct, len(labels))
        return [], scores.shape

    def backward(self, context: Context, saved: Any) -> Gradients:
        return [context.kernels.zeros(saved), None]


@register("kEuclideanLoss")
class EuclideanLoss(Loss):
    """The squared distance to a target. As in SINGA, the gradient is that of half of it."""

    conf_field = "euclideanloss_conf"

    def setup(self, prediction: Shape, target: Shape) -> None:
        self.scale = self.conf.euclideanloss_conf.scale
        require_at_least(0, scale=self.scale)

    def reshape(self, *shapes: Shape) -> list[Shape]:
        if not all(shapes) or len({math.prod(shape) for shape in shapes}) > 1:
            raise InputError(
                f"it cannot compare {' with '.join(map(show_shape, shapes))}. Give it a "
                "prediction and a target with the same number of features."
            )
        return []

    def forward(self, context: Context, prediction: Array, target: Array) -> Forward:
        kernels, shapes = context.kernels, (prediction.shape, target.shape)
        if prediction.shape != target.shape:
            prediction, target = kernels.flatten(prediction), kernels.flatten(target)
        error = kernels.subtract(prediction, target)
        context.score = Score(kernels.sum_of_squares(error) * self.scale, 0, len(error))
        return [], (error, shapes)

    def backward(self, context: Context, saved: tuple[Array, tuple[Shape, Shape]]) -> Gradients:
        kernels, (error, shapes) = context.kernels, saved
        gradients: list[Array | None] = [None, None]
        for source, sign in enumerate((1, -1)):
            if context.wants_gradient[source]:
                gradient = kernels.affine(error, sign * self.weight_of_a_row(context), 0)
                if error.shape != shapes[source]:
                    gradient = kernels.unflatten(gradient, shapes[source])
                gradients[source] = gradient
        return gradients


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
