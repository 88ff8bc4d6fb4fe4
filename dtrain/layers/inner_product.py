"""The fully connected layer."""

import math

from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, FeatureSplit, Forward, Gradients, Layer, register
from dtrain.layers.checks import require_at_least
from dtrain.layers.shapes import Shape
from dtrain.proto.updater_pb2 import ParamGenProto


@register("kInnerProduct")
class InnerProduct(Layer):
    """x @ weight.T + bias, of the flattened source."""

    conf_field = "innerproduct_conf"
    splits_features = FeatureSplit.ALL

    def setup(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        conf = self.conf.innerproduct_conf
        require_at_least(1, num_output=conf.num_output)
        self.inputs, self.outputs = math.prod(shape), conf.num_output
        self.transpose = conf.transpose
        weight, bias = (self.outputs, self.inputs), (self.outputs,)
        if self.transpose:  # Params are split by rows, which are then not the outputs.
            weight, self.splits_features = (self.inputs, self.outputs), FeatureSplit.NONE
        return {"weight": weight, "bias": bias} if conf.bias_term else {"weight": weight}

    def default_init(self, role: str) -> ParamGenProto:
        init = super().default_init(role)
        if self.transpose and role == "weight":  # kKaiming takes a row's length for the fan-in.
            init.value = math.sqrt(self.outputs / self.inputs)
        return init

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(self.outputs,)]

    def flops(self, shape: Shape) -> int:
        return 2 * math.prod(shape) * self.outputs

    def forward(self, context: Context, x: Array) -> Forward:
        weight, *bias = (param.value for param in context.params)
        flat = context.kernels.flatten(x)
        if self.transpose:
            y = context.kernels.linear_input_gradient(flat, weight)
            return [context.kernels.add_bias(y, bias[0]) if bias else y], (flat, x.shape)
        return [context.kernels.linear(flat, weight, bias[0] if bias else None)], (flat, x.shape)

    def backward(self, context: Context, saved: tuple[Array, Shape], dy: Array) -> Gradients:
        kernels, (weight, *bias), (flat, shape) = context.kernels, context.params, saved
        context.write_bias_gradient(dy, *bias)
        factors = (dy, flat) if self.transpose else (flat, dy)
        context.write_linear_gradients(*factors, weight)
        if not context.wants_gradient[0]:
            return [None]
        if self.transpose:
            return [kernels.unflatten(kernels.linear(dy, weight.value, None), shape)]
        return [kernels.unflatten(kernels.linear_input_gradient(dy, weight.value), shape)]
