import math

from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, Forward, Gradients, Layer, idle_fields, register
from dtrain.layers.shapes import Shape
from dtrain.layers.window import overridden_pairs, read_window, require_image, slide


@register("kIm2col")
class Im2col(Layer):
    conf_field = "convolution_conf"

    def setup(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        require_image(shape)
        self.window = read_window(self.conf.convolution_conf)
        return {}

    def notices(self) -> list[str]:
        conf = self.conf.convolution_conf
        idle = idle_fields(conf, ("num_filters", "group", "bias_term"), "on a kIm2col")
        return idle + overridden_pairs(conf)

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(*slide(self.window, shape), shape[-1] * math.prod(self.window.kernel))]

    def forward(self, context: Context, x: Array) -> Forward:
        return [context.kernels.patches(x, self.window)], x.shape

    def backward(self, context: Context, shape: Shape, dy: Array) -> Gradients:
        return [context.kernels.patches_gradient(dy, self.window, shape)]
