import math

from dtrain.kernels.protocol import Array
from dtrain.layers.base import (
    Context,
    FeatureSplit,
    Forward,
    Gradients,
    Layer,
    register,
    require_at_least,
)
from dtrain.layers.shapes import Shape


@register("kInnerProduct")
class InnerProduct(Layer):
    conf_field = "innerproduct_conf"
    splits_features = FeatureSplit.ALL

    def setup(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        conf = self.conf.innerproduct_conf
        require_at_least(1, num_output=conf.num_output)
        self.outputs = conf.num_output
        weight = (self.outputs, math.prod(shape))
        return {"weight": weight, "bias": weight[:1]} if conf.bias_term else {"weight": weight}

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(self.outputs,)]

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape) * self.outputs

    def forward(self, context: Context, x: Array) -> Forward:
        weight, *bias = (param.value for param in context.params)
        flat = context.kernels.flatten(x)
        return [context.kernels.linear(flat, weight, bias[0] if bias else None)], (flat, x.shape)

    def backward(self, context: Context, saved: tuple[Array, Shape], dy: Array) -> Gradients:
        kernels, (weight, *bias), (flat, shape) = context.kernels, context.params, saved
        if weight.gradient is not None:
            kernels.linear_weight_gradient(flat, dy, weight.gradient, weight.accumulate)
        if bias and bias[0].gradient is not None:
            kernels.bias_gradient(dy, bias[0].gradient, bias[0].accumulate)
        if not context.wants_gradient[0]:
            return [None]
        return [kernels.unflatten(kernels.linear_input_gradient(dy, weight.value), shape)]
