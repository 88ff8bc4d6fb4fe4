"""A restricted Boltzmann machine, as `dtrain.net.build.contrastive` wires it.

The hidden layer reads the input and the visible layer reads both. Each one's backward pass writes
one half of contrastive divergence: the hidden layer's is the data's, the visible layer's the
chain's. Nothing flows into the input.
"""

import math

from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array, Kernels
from dtrain.layers.base import (
    Context,
    Forward,
    Gradients,
    Layer,
    Param,
    idle_fields,
    register,
    require_at_least,
)
from dtrain.layers.loss import Loss
from dtrain.layers.shapes import Shape
from dtrain.score import Score


class RBMLayer(Layer):
    conf_field = "rbm_conf"

    def weight_shape(self, shape: Shape) -> tuple[int, int]:
        require_at_least(1, hdim=self.conf.rbm_conf.hdim)
        return self.conf.rbm_conf.hdim, math.prod(shape)

    def flops(self, shape: Shape, *_: Shape) -> int:
        return 2 * math.prod(self.weight_shape(shape))

    def hidden_means(self, kernels: Kernels, v: Array, weight: Param, bias: Param | None) -> Array:
        total = kernels.linear(v, weight.value, bias.value if bias else None)
        return total if self.conf.rbm_conf.gaussian else kernels.sigmoid(total)

    def no_gradient(self, context: Context, shape: Shape) -> Array | None:
        return context.kernels.zeros(shape) if context.wants_gradient[0] else None


@register("kRBMHid")
class Hidden(RBMLayer):
    def setup(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        weight = self.weight_shape(shape)
        return {"weight": weight} | ({"bias": weight[:1]} if self.conf.rbm_conf.bias_term else {})

    def notices(self) -> list[str]:
        return idle_fields(self.conf.rbm_conf, ["cd_k"], "on a kRBMHid; set it on the kRBMVis")

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(self.conf.rbm_conf.hdim,)]

    def forward(self, context: Context, x: Array) -> Forward:
        (weight, *bias), v = context.params, context.kernels.flatten(x)
        h = self.hidden_means(context.kernels, v, weight, bias[0] if bias else None)
        return [h], (v, x.shape)

    def backward(self, context: Context, saved: tuple[Array, Shape], share: Array) -> Gradients:
        """`share` is -h / batch: the free energy's slope at the units' totals."""
        (weight, *bias), (v, shape) = context.params, saved
        _correlate(context.kernels, v, share, weight, bias[0] if bias else None)
        return [self.no_gradient(context, shape)]


@register("kRBMVis")
class Visible(RBMLayer, Loss):
    """Runs the Gibbs chain. Its loss is the squared error of the first reconstruction."""

    source_counts = range(2, 3)

    def setup(self, shape: Shape, hidden: Shape) -> dict[str, tuple[int, ...]]:
        conf, weight = self.conf.rbm_conf, self.weight_shape(shape)
        require_at_least(1, cd_k=conf.cd_k)
        shapes: dict[str, tuple[int, ...]] = {"weight": weight}
        if conf.bias_term:
            shapes["bias"] = weight[1:]
        if len(self.conf.param) > len(shapes):
            shapes["hidden_bias"] = hidden
        self.roles = list(shapes)
        return shapes

    def forward(self, context: Context, x: Array, data_hidden: Array) -> Forward:
        kernels, conf, (weight, bias, hidden_bias) = (
            context.kernels,
            self.conf.rbm_conf,
            self._own(context),
        )
        data, h = kernels.flatten(x), data_hidden
        for number in range(conf.cd_k):
            key = random_key(context.seed, "gibbs", self.name, context.step, number)
            states = kernels.sample(h, conf.gaussian, key, context.rows[0])
            total = kernels.linear_input_gradient(states, weight.value)
            v = kernels.sigmoid(kernels.add_bias(total, bias.value) if bias else total)
            if number == 0:
                context.score = Score(kernels.sum_of_squares(kernels.subtract(v, data)), 0, len(v))
                if not context.training:
                    return [], None
            h = self.hidden_means(kernels, v, weight, hidden_bias)
        return [], (x.shape, data, data_hidden, v, h)

    def backward(
        self, context: Context, saved: tuple[Shape, Array, Array, Array, Array]
    ) -> Gradients:
        kernels, (weight, bias, hidden_bias) = context.kernels, self._own(context)
        (shape, data, data_hidden, v, h), share = saved, self.weight_of_a_row(context)
        _correlate(kernels, v, kernels.affine(h, share, 0), weight, hidden_bias)
        if bias and bias.gradient is not None:
            difference = kernels.affine(kernels.subtract(v, data), share, 0)
            kernels.bias_gradient(difference, bias.gradient, bias.accumulate)
        return [self.no_gradient(context, shape), kernels.affine(data_hidden, -share, 0)]

    def _own(self, context: Context) -> tuple[Param, Param | None, Param | None]:
        params = dict(zip(self.roles, context.params, strict=True))
        return params["weight"], params.get("bias"), params.get("hidden_bias")


def _correlate(kernels: Kernels, v: Array, h: Array, weight: Param, bias: Param | None) -> None:
    if weight.gradient is not None:
        kernels.linear_weight_gradient(v, h, weight.gradient, weight.accumulate)
    if bias and bias.gradient is not None:
        kernels.bias_gradient(h, bias.gradient, bias.accumulate)
