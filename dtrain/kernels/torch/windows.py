"""Pooling, im2col and local response normalisation."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dtrain.kernels.protocol import LrnParams, Window

_NO_PAD, _DENSE = (0, 0), (1, 1)


def channels_first(x: Tensor) -> Tensor:
    """A view in PyTorch's order of axes. It is what PyTorch calls channels_last in memory."""
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


class _Frame:
    """An image with the padding that windows reach. PyTorch itself pads at most half a window."""

    def __init__(self, shape: Sequence[int], window: Window) -> None:
        batch, height, width, channels = shape
        top, left = window.pad
        bottom, right = (
            min(max((count - 1) * stride + kernel - size - pad, 0), pad)
            for count, stride, kernel, size, pad in zip(
                window.output_size(height, width),
                window.stride,
                window.kernel,
                (height, width),
                window.pad,
                strict=True,
            )
        )
        self.margins = 0, 0, left, right, top, bottom
        self.shape = batch, top + height + bottom, left + width + right, channels
        self.inside = slice(None), slice(top, top + height), slice(left, left + width)

    def around(self, x: Tensor, fill: float) -> Tensor:
        padded = functional.pad(x, self.margins, value=fill) if any(self.margins) else x
        return channels_first(padded)

    def unread(self, like: Tensor) -> Tensor:
        """Stands for an input of which a backward operation needs only the shape."""
        return channels_first(like.new_empty(self.shape))

    def within(self, dx: Tensor) -> Tensor:
        return channels_last(dx)[self.inside].contiguous()


def _window_mean(x: Tensor, lrn: LrnParams, backwards: bool = False) -> Tensor:
    margins = (lrn.size - 1) // 2, lrn.size // 2
    for axis in [-1] if lrn.across_channels else [-3, -2]:
        pads = (0, 0) * (-1 - axis) + (margins[::-1] if backwards else margins)
        x = functional.pad(x, pads).unfold(axis, lrn.size, 1).mean(-1)
    return x.contiguous()


class WindowKernels:
    """The part of `TorchKernels` that slides a window over images."""

    def max_pool(self, x: Tensor, window: Window) -> tuple[Tensor, Tensor]:
        framed = _Frame(x.shape, window).around(x, -math.inf)
        y, places = torch.ops.aten.max_pool2d_with_indices(
            framed, window.kernel, window.stride, _NO_PAD, _DENSE, window.ceil_mode
        )
        return channels_last(y), places

    def max_pool_gradient(
        self, dy: Tensor, places: Tensor, window: Window, x_shape: Sequence[int]
    ) -> Tensor:
        frame = _Frame(x_shape, window)
        sliding = window.kernel, window.stride, _NO_PAD, _DENSE, window.ceil_mode
        dx = torch.ops.aten.max_pool2d_with_indices_backward(
            channels_first(dy), frame.unread(dy), *sliding, places
        )
        return frame.within(dx)

    def average_pool(self, x: Tensor, window: Window) -> Tensor:
        framed = _Frame(x.shape, window).around(x, 0)
        sliding = window.kernel, window.stride, _NO_PAD, window.ceil_mode
        return channels_last(functional.avg_pool2d(framed, *sliding))

    def average_pool_gradient(self, dy: Tensor, window: Window, x_shape: Sequence[int]) -> Tensor:
        frame = _Frame(x_shape, window)
        sliding = window.kernel, window.stride, _NO_PAD, window.ceil_mode
        dx = torch.ops.aten.avg_pool2d_backward(
            channels_first(dy), frame.unread(dy), *sliding, True, None
        )
        return frame.within(dx)

    def patches(self, x: Tensor, window: Window) -> Tensor:
        sliding = window.kernel, window.dilation, window.pad, window.stride
        columns = functional.unfold(channels_first(x), *sliding)
        return channels_last(columns.unflatten(2, window.output_size(x.shape[1], x.shape[2])))

    def patches_gradient(self, dy: Tensor, window: Window, x_shape: Sequence[int]) -> Tensor:
        sliding = window.kernel, window.dilation, window.pad, window.stride
        columns = channels_first(dy).flatten(2)
        return channels_last(functional.fold(columns, tuple(x_shape[1:3]), *sliding))

    def response_norm(self, x: Tensor, lrn: LrnParams) -> tuple[Tensor, Tensor]:
        base = _window_mean(x * x, lrn).mul_(lrn.alpha).add_(lrn.k)
        return base.pow(-lrn.beta).mul_(x), base

    def response_norm_gradient(
        self, x: Tensor, y: Tensor, saved: Tensor, dy: Tensor, lrn: LrnParams
    ) -> Tensor:
        spread = _window_mean(dy * y / saved, lrn, backwards=True)
        direct = saved.pow(-lrn.beta).mul_(dy)
        return direct.addcmul_(spread, x, value=-2 * lrn.alpha * lrn.beta)
