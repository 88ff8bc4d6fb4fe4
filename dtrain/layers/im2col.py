import math

from dtrain.kernels.protocol import Array
from dtrain.layers.base import Context, Forward, Gradients, Layer, register
from dtrain.layers.shapes import Shape
from dtrain.layers.window import read_window, require_image, slide


@register("kIm2col")
class Im2col(Layer):
    conf_field = "convolution_conf"

    def setup(self, shape: Shape) -> dict[str, tuple[int, ...]]:
        require_image(shape)
        self.window = read_window(self.conf.convolution_conf)
        return {}

    def notices(self) -> list[str]:
        given = {field.name for field, _ in self.conf.convolution_conf.ListFields()}
        idle = sorted(given & {"num_filters", "group", "bias_term"})
        return [f"{name} has no effect on a kIm2col." for name in idle]

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(*slide(self.window, shape), shape[-1] * math.prod(self.window.kernel))]

    def forward(self, context: Context, x: Array) -> Forward:
        return [context.kernels.patches(x, self.window)], x.shape

    def backward(self, context: Context, shape: Shape, dy: Array) -> Gradients:
        return [context.kernels.patches_gradient(dy, self.window, shape)]
