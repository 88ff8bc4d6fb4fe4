"""Kernels that only move values: to and from the device, and within it."""

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from dtrain.kernels.protocol import Array, Pair


def channels_first(x: Tensor) -> Tensor:
    """A view in PyTorch's order of axes. It is what PyTorch calls channels_last in memory."""
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).contiguous()


def as_rows(x: Tensor) -> Tensor:
    """A row for each pixel."""
    return x.flatten(0, -2) if x.ndim > 1 else x[None]


def store_gradient(gradient: Tensor, out: Tensor, accumulate: bool) -> None:
    (out.add_ if accumulate else out.copy_)(gradient)


class MoveKernels:
    """The part of `TorchKernels` that copies, joins, splits and looks up values."""

    device: torch.device

    def upload(self, x: Array) -> Tensor:
        return torch.tensor(np.ascontiguousarray(x), device=self.device)

    def download(self, x: Tensor, out: Array | None = None) -> Array:
        if out is None:
            out = x.cpu().numpy()
        else:
            torch.from_numpy(out).copy_(x)
        return out

    def zeros(self, shape: Sequence[int]) -> Tensor:
        return torch.zeros(tuple(shape), dtype=torch.float32, device=self.device)

    def _range(self, count: int) -> Tensor:
        return torch.arange(count, device=self.device)

    def concatenate(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return torch.cat(list(parts), axis).contiguous()

    def split(self, x: Tensor, sizes: Sequence[int], axis: int) -> list[Tensor]:
        return [part.contiguous() for part in x.split(list(sizes), axis)]

    def add(self, terms: Sequence[Tensor]) -> Tensor:
        return reduce(torch.add, terms)

    def flatten(self, x: Tensor) -> Tensor:
        return x if x.ndim == 2 else channels_first(x).contiguous().flatten(1)

    def unflatten(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if len(shape) == 2:
            return x
        batch, height, width, channels = shape
        return channels_last(x.reshape(batch, channels, height, width))

    def normalise(self, records: Array, mean: Array, scale: Array) -> Tensor:
        y = (self.upload(records) - self.upload(mean)).mul_(self.upload(scale))
        return y if y.ndim == 2 else channels_last(y)

    def fill_rows(self, values: Tensor, shape: Sequence[int]) -> Tensor:
        return values.expand(-1, math.prod(shape[1:])).contiguous().reshape(tuple(shape))

    def crop(self, x: Tensor, places: Array, size: Pair, scale: float) -> Tensor:
        (batch, height, width, _), (top, left, flips) = x.shape, self.upload(places.T)[:, :, None]
        across = self._range(size[1])
        rows = (top + self._range(size[0]))[:, :, None]
        columns = (left + torch.where(flips != 0, size[1] - 1 - across, across))[:, None, :]
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        images = self._range(batch)[:, None, None]
        window = x[images, rows.clamp(0, height - 1), columns.clamp(0, width - 1)]
        return torch.where(inside[..., None], window * scale, 0.0).contiguous()

    def as_ids(self, x: Tensor, count: int) -> Tensor | None:
        fits = ((x >= 0) & (x < count) & (x == x.floor())).all()
        return x.long() if fits.item() else None

    def one_hot(self, ids: Tensor, count: int) -> Tensor:
        return (ids[..., None] == self._range(count)).float()

    def look_up(self, table: Tensor, ids: Tensor) -> Tensor:
        return table[ids]

    def look_up_gradient(self, ids: Tensor, dy: Tensor, out: Tensor, accumulate: bool) -> None:
        if not accumulate:
            out.zero_()
        out.index_add_(0, ids.flatten(), dy.reshape(ids.numel(), out.shape[1]))
