"""The protocol's im2col: windows are copied cell by cell, then turned channel by channel."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dtrain.kernels.cpu.library import Library, empty, require_size
from dtrain.kernels.cpu.product import PLANS_KEPT, transpose
from dtrain.kernels.protocol import Array, Pair, Window


@lru_cache(PLANS_KEPT)
def _origins(height: int, width: int, window: Window) -> Array:
    """The pixel in each cell of each window, or -1 in the padding."""
    rows, columns = (
        np.add.outer(
            np.arange(count) * window.stride[axis] - window.pad[axis],
            np.arange(window.kernel[axis]) * window.dilation[axis],
        )
        for axis, count in enumerate(window.output_size(height, width))
    )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    is_real = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    return np.where(is_real, rows * width + columns, -1).ravel()


class PatchKernels:
    _library: Library

    def patches(self, x: Array, window: Window) -> Array:
        batch, height, width, channels = x.shape
        origins, area = _origins(height, width, window), math.prod(window.kernel)
        cells = empty(batch * origins.size // area, area, channels)
        table = origins, origins.size, height * width, channels
        self._library.run("gather_cells", batch, cells.size, *table, x, cells)
        y = empty(batch, *window.output_size(height, width), channels * area)
        transpose(self._library, cells, (len(cells), area, channels), y)
        return y

    def patches_gradient(self, dy: Array, window: Window, x_shape: Sequence[int]) -> Array:
        batch, height, width, channels = x_shape
        origins, area = _origins(height, width, window), math.prod(window.kernel)
        cells, dx = empty(batch * origins.size // area, area, channels), empty(*x_shape)
        require_size(cells.size, dy)
        transpose(self._library, dy, (len(cells), channels, area), cells)
        table = origins, origins.size, height * width, channels
        self._library.run("scatter_cells", batch, cells.size, *table, cells, dx)
        return dx

    def crop(self, x: Array, places: Array, size: Pair, scale: float) -> Array:
        batch, height, width, channels = x.shape
        require_size(3 * batch, places)
        y = empty(batch, *size, channels)
        self._library.run(
            "crop", batch, y.size, places, height, width, channels, *size, scale, x, y
        )
        return y
