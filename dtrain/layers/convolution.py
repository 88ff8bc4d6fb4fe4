"""Convolution, and im2col, which gives the patches that a convolution reads."""

import math

from dtrain.errors import InputError
from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, FeatureSplit, Forward, Gradients, Layer, register
from dtrain.layers.checks import require_at_least, unused_fields
from dtrain.layers.gradients import write_bias_gradient
from dtrain.layers.shapes import Shape
from dtrain.layers.window import overridden_pairs, read_window, require_image, slide
from dtrain.proto.layer_pb2 import LayerProto, kCudnnConv


def has_bias(conf: LayerProto) -> bool:
    if conf.type == kCudnnConv and not conf.convolution_conf.HasField("bias_term"):
        return len(conf.param) != 1  # How a SINGA job leaves the bias out.
    return conf.convolution_conf.bias_term


@register("kConvolution", "kCConvolution", "kCudnnConv")
class Convolution(Layer):
    """A 2-D convolution, with groups and dilation."""

    conf_field = "convolution_conf"

    def setup(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        conf = self.conf.convolution_conf
        require_image(shape)
        require_at_least(1, num_filters=conf.num_filters, group=conf.group)
        self.filters, self.groups = conf.num_filters, conf.group
        if shape[-1] % self.groups or self.filters % self.groups:
            raise InputError(
                f"group is {self.groups}. Make it divide both the {shape[-1]} input channels "
                f"and the {self.filters} filters."
            )
        self.splits_features = FeatureSplit.ALL if self.groups == 1 else FeatureSplit.NONE
        self.window = read_window(conf)
        weight = (self.filters, shape[-1] // self.groups, *self.window.kernel)
        return {"weight": weight, "bias": weight[:1]} if has_bias(self.conf) else {"weight": weight}

    def notices(self) -> list[str]:
        return overridden_pairs(self.conf.convolution_conf)

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(*slide(self.window, shape), self.filters)]

    def flops(self, shape: Shape) -> int:
        taps = math.prod(self.window.kernel) * shape[-1] // self.groups
        return 2 * taps * math.prod(self.reshape(shape)[0])

    def forward(self, context: Context, x: Array) -> Forward:
        weight, *bias = (param.value for param in context.params)
        y = context.kernels.convolve(x, weight, bias[0] if bias else None, self.window, self.groups)
        return [y], x

    def backward(self, context: Context, x: Array, dy: Array) -> Gradients:
        kernels, (weight, *bias) = context.kernels, context.params
        write_bias_gradient(kernels, dy, *bias)
        if weight.gradient is not None:
            kernels.convolve_weight_gradient(
                x, dy, self.window, self.groups, weight.gradient, weight.accumulate
            )
        if not context.wants_gradient[0]:
            return [None]
        return [
            kernels.convolve_input_gradient(dy, weight.value, self.window, self.groups, x.shape)
        ]


@register("kIm2col")
class Im2col(Layer):
    """Lays out each window of an image as the channels of one pixel."""

    conf_field = "convolution_conf"

    def setup(self, shape: Shape) -> None:
        require_image(shape)
        self.window = read_window(self.conf.convolution_conf)

    def notices(self) -> list[str]:
        conf = self.conf.convolution_conf
        unused = unused_fields(conf, ("num_filters", "group", "bias_term"), "on a kIm2col")
        return unused + overridden_pairs(conf)

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(*slide(self.window, shape), shape[-1] * math.prod(self.window.kernel))]

    def forward(self, context: Context, x: Array) -> Forward:
        return [context.kernels.patches(x, self.window)], x.shape

    def backward(self, context: Context, shape: Shape, dy: Array) -> Gradients:
        return [context.kernels.patches_gradient(dy, self.window, shape)]
