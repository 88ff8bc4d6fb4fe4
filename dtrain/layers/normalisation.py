"""Layers that scale each value by its neighbours."""

import math

from dtrain.errors import InputError
from dtrain.kernels.protocol import Array, LrnParams
from dtrain.layers.base import Context, FeatureSplit, Forward, Gradients, Layer, register
from dtrain.layers.checks import require_at_least, require_at_most, require_image
from dtrain.layers.shapes import Shape
from dtrain.proto.layer_pb2 import LRNProto

MAX_LOCAL_SIZE = 1023


@register("kSoftmax", "kCudnnSoftmax")
class Softmax(Layer):
    """The softmax of each flattened row."""

    conf_field = "softmax_conf"

    def reshape(self, shape: Shape) -> list[Shape]:
        return [(math.prod(shape),)]

    def forward(self, context: Context, x: Array) -> Forward:
        y = context.kernels.softmax(context.kernels.flatten(x))
        return [y], (y, x.shape)

    def backward(self, context: Context, saved: tuple[Array, Shape], dy: Array) -> Gradients:
        y, shape = saved
        return [context.kernels.unflatten(context.kernels.softmax_gradient(y, dy), shape)]


@register("kLRN", "kCudnnLRN")
class LocalResponseNorm(Layer):
    """Local response normalisation, across channels or within each."""

    conf_field = "lrn_conf"

    def setup(self, shape: Shape) -> None:
        conf = self.conf.lrn_conf
        require_image(shape)
        require_at_least(0, alpha=conf.alpha, beta=conf.beta)
        if conf.local_size < 1 or conf.local_size % 2 == 0:
            raise InputError(f"local_size is {conf.local_size}. Make it odd and positive.")
        require_at_most(MAX_LOCAL_SIZE, local_size=conf.local_size)
        if not 0 < conf.knorm < math.inf:
            raise InputError(f"knorm is {conf.knorm:g}. Make it positive and finite.")
        across = conf.norm_region == LRNProto.ACROSS_CHANNELS
        self.splits_features = FeatureSplit.NONE if across else FeatureSplit.SAME
        k = conf.knorm if across else 1.0
        self.response = LrnParams(conf.local_size, conf.alpha, conf.beta, k, across)

    def notices(self) -> list[str]:
        conf = self.conf.lrn_conf
        if conf.norm_region == LRNProto.WITHIN_CHANNEL and conf.knorm != 1:
            return ["knorm has no effect with WITHIN_CHANNEL, as in Caffe."]
        return []

    def forward(self, context: Context, x: Array) -> Forward:
        y, saved = context.kernels.response_norm(x, self.response)
        return [y], (x, y, saved)

    def backward(self, context: Context, saved: tuple[Array, Array, Array], dy: Array) -> Gradients:
        return [context.kernels.response_norm_gradient(*saved, dy, self.response)]
