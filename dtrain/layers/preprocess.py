"""Layers that prepare images for a net."""

import math

import numpy as np

from dtrain.data.order import split_mix
from dtrain.errors import InputError
from dtrain.kernels.protocol import Array, random_key
from dtrain.layers.base import Context, FeatureSplit, Forward, Gradients, Layer, register
from dtrain.layers.checks import require_at_least, require_image
from dtrain.layers.shapes import Shape, show_shape


@register("kImagePreprocess", "kRGBImage")
class ImagePreprocess(Layer):
    """Crops, flips and scales images. The draws depend on the step and the row in the batch."""

    conf_field = "rgbimage_conf"
    splits_features = FeatureSplit.SAME

    def setup(self, shape: Shape) -> None:
        conf = self.conf.rgbimage_conf
        require_at_least(0, cropsize=conf.cropsize, pad=conf.pad)
        self.scale = conf.scale or 1.0
        if not math.isfinite(self.scale):
            raise InputError(f"scale is {self.scale}. Give a number.")

    def notices(self) -> list[str]:
        if self.conf.rgbimage_conf.meanfile:
            return ["meanfile has no effect, as in SINGA. Set mean_file on the input layer."]
        return []

    def reshape(self, shape: Shape) -> list[Shape]:
        side = self.conf.rgbimage_conf.cropsize
        require_image(shape)
        if side > min(shape[:2]):
            raise InputError(
                f"cropsize is {side}, but the images are {show_shape(shape)}. Make it smaller."
            )
        return [(side or shape[0], side or shape[1], shape[2])]

    def forward(self, context: Context, x: Array) -> Forward:
        size = self.reshape(x.shape[1:])[0][:2]
        room = np.subtract(x.shape[1:3], size)
        places = np.zeros((len(x), 3), np.int64)
        places[:, :2] = room // 2
        if context.training:
            conf, rows = self.conf.rgbimage_conf, context.rows[0].astype(np.uint64)
            key = np.uint64(random_key(context.seed, "crop", self.name, context.step))
            draws = split_mix(key, rows[:, None] * np.uint64(3) + np.arange(3, dtype=np.uint64))
            choices = np.array([*room + 2 * conf.pad + 1, 1 + conf.mirror], np.uint64)
            places[:] = draws % choices
            places[:, :2] -= conf.pad
        y = context.kernels.crop(x, places, (size[0], size[1]), self.scale)
        return [y], (places, x.shape[1:3])

    def backward(self, context: Context, saved: tuple[Array, Shape], dy: Array) -> Gradients:
        """The way back is a crop too, of a window that is larger than the image."""
        places, (height, width) = saved
        top, left, flips = places.T
        back = np.stack([-top, np.where(flips, left + dy.shape[2] - width, -left), flips], 1)
        return [context.kernels.crop(dy, back, (height, width), self.scale)]
