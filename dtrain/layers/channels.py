"""Between the net's channels-last tensors and the N,C,H,W arrays that users see."""

import math

from dtrain.kernels.protocol import Array, Kernels
from dtrain.layers.shapes import Shape


def outer_shape(shape: Shape) -> tuple[int, ...]:
    return shape[-1:] + shape[:-1]


def inner_shape(shape: tuple[int, ...]) -> Shape:
    return shape[1:] + shape[:1]


def to_outer(kernels: Kernels, x: Array) -> Array:
    """A NumPy array, which may share memory with x."""
    if x.ndim < 3:
        return kernels.download(x)
    return kernels.download(kernels.flatten(x)).reshape(len(x), *outer_shape(x.shape[1:]))


def to_inner(kernels: Kernels, x: Array) -> Array:
    """x is a contiguous float32 NumPy array."""
    flat = kernels.upload(x.reshape(len(x), math.prod(x.shape[1:])))
    return kernels.unflatten(flat, (len(x), *inner_shape(x.shape[1:])))
