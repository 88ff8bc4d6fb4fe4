import math

from dtrain.errors import InputError
from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, Forward, Gradients, Layer, Score, register, require_at_least
from dtrain.layers.shapes import Shape


class Loss(Layer):
    """Reads scores and labels, sets `context.score`, and has no output."""

    source_counts = range(1, 3)
    classes: int

    def reshape(self, scores: Shape, labels: Shape) -> list[Shape]:
        return []


@register("kSoftmaxLoss")
class SoftmaxLoss(Loss):
    conf_field = "softmaxloss_conf"

    def setup(self, scores: Shape, labels: Shape) -> dict[str, tuple[int, ...]]:
        conf = self.conf.softmaxloss_conf
        self.classes, self.top_k, self.scale = math.prod(scores), conf.topk, conf.scale
        require_at_least(0, scale=self.scale)
        if not 1 <= self.top_k <= self.classes:
            raise InputError(f"topk is {self.top_k}. Set it from 1 to the {self.classes} classes.")
        return {}

    def forward(self, context: Context, scores: Array, labels: Array) -> Forward:
        # Dividing by the global batch makes the workers' gradients add up to that of its mean.
        loss, correct, gradient = context.kernels.softmax_loss(
            context.kernels.flatten(scores),
            labels,
            self.top_k,
            self.scale / max(context.total_rows, 1),
        )
        context.score = Score(loss * self.scale, correct, len(labels))
        return [], (gradient, scores.shape)

    def backward(self, context: Context, saved: tuple[Array, Shape]) -> Gradients:
        return [context.kernels.unflatten(*saved), None]
