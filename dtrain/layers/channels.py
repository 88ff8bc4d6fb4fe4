"""Between the net's channels-last tensors and the N,C,H,W arrays that users see."""

import math

import numpy as np

from dtrain.kernels.protocol import Array, Kernels
from dtrain.layers.shapes import Shape


def outer_shape(shape: Shape) -> tuple[int, ...]:
    return shape[-1:] + shape[:-1]


def inner_shape(shape: tuple[int, ...]) -> Shape:
    return shape[1:] + shape[:1]


def to_outer(kernels: Kernels, x: Array) -> Array:
    """It may share memory with x."""
    if x.ndim < 3:
        return np.asarray(x)
    return np.asarray(kernels.flatten(x)).reshape(len(x), *outer_shape(x.shape[1:]))


def to_inner(kernels: Kernels, x: Array) -> Array:
    """x is contiguous float32."""
    flat = x.reshape(len(x), math.prod(x.shape[1:]))
    return kernels.unflatten(flat, (len(x), *inner_shape(x.shape[1:])))
