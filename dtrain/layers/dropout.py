"""Dropout."""

from dtrain.errors import InputError
from dtrain.kernels.protocol import Array, random_key
from dtrain.layers.base import Context, FeatureSplit, Forward, Gradients, Layer, register
from dtrain.layers.shapes import Shape


@register("kDropout")
class Dropout(Layer):
    """Zeroes random values in training.

    The mask depends only on a value's place in the whole batch, so backward draws it again.
    """

    conf_field = "dropout_conf"
    splits_features = FeatureSplit.SAME

    def setup(self, shape: Shape) -> None:
        self.ratio, self.features = self.conf.dropout_conf.dropout_ratio, shape[-1]
        if not 0 <= self.ratio < 1:
            raise InputError(f"dropout_ratio is {self.ratio:g}. Make it at least 0 and below 1.")

    def forward(self, context: Context, x: Array) -> Forward:
        return [self._drop(context, x) if context.training else x], None

    def backward(self, context: Context, saved: None, dy: Array) -> Gradients:
        return [self._drop(context, dy)]

    def _drop(self, context: Context, x: Array) -> Array:
        key = random_key(context.seed, "dropout", self.name, context.step)
        return context.kernels.dropout(
            x, self.ratio, key, context.rows[0], context.first_feature, self.features
        )
