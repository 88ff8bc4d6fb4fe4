"""Pooling."""

from dtrain.kernels.protocol import Array, Window
from dtrain.layers.base import Context, FeatureSplit, Forward, Gradients, Layer, register
from dtrain.layers.checks import unused_fields
from dtrain.layers.shapes import Shape
from dtrain.layers.window import WINDOW_FIELDS, overridden_pairs, read_window, require_image, slide
from dtrain.proto.layer_pb2 import PoolingProto


@register("kPooling", "kCPooling", "kCudnnPool")
class Pooling(Layer):
    """The maximum or average of each window, or of the whole image."""

    conf_field = "pooling_conf"
    splits_features = FeatureSplit.SAME

    def setup(self, shape: Shape) -> None:
        conf = self.conf.pooling_conf
        require_image(shape)
        self.is_global, self.is_max = conf.global_pooling, conf.pool == PoolingProto.MAX
        if not self.is_global:
            self.sliding = read_window(conf)

    def notices(self) -> list[str]:
        conf = self.conf.pooling_conf
        if self.is_global:
            return unused_fields(conf, WINDOW_FIELDS, "with global_pooling")
        notices = overridden_pairs(conf)
        if self.type_name == "kCudnnPool" and not self.is_max and any(self.sliding.pad):
            notices.append("its average counts the padding as zeros, which cuDNN leaves out.")
        return notices

    def window(self, shape: Shape) -> Window:
        return Window((shape[-3], shape[-2])) if self.is_global else self.sliding

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(*slide(self.window(shape), shape), shape[-1])]

    def forward(self, context: Context, x: Array) -> Forward:
        if not self.is_max:
            return [context.kernels.average_pool(x, self.window(x.shape))], (x.shape, None)
        y, places = context.kernels.max_pool(x, self.window(x.shape))
        return [y], (x.shape, places)

    def backward(self, context: Context, saved: tuple[Shape, Array], dy: Array) -> Gradients:
        shape, places = saved
        if not self.is_max:
            return [context.kernels.average_pool_gradient(dy, self.window(shape), shape)]
        return [context.kernels.max_pool_gradient(dy, places, self.window(shape), shape)]
