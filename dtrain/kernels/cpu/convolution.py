"""Direct convolution: each pass is one Product over the padded image, with no im2col copy."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dtrain.kernels.cpu.library import LINE_FLOATS, Library, empty, odd_lines, require_size
from dtrain.kernels.cpu.product import (
    L1_BLOCK,
    L2_BLOCK,
    Panels,
    Product,
    offsets,
    row_block,
    transpose,
)
from dtrain.kernels.cpu.target import LANES, TILE_ROWS
from dtrain.kernels.protocol import Array, Window

ROW_BLOCK = 288
WHOLE_TILES = math.lcm(*TILE_ROWS)


class DirectConvolution:
    def __init__(
        self, x_shape: Sequence[int], filters: int, window: Window, groups: int, threads: int
    ) -> None:
        self.batch, height, width, self.channels = self.x_shape = tuple(x_shape)
        self.filters, self.window, self.groups, self.threads = filters, window, groups, threads
        if self.channels % groups or filters % groups:
            raise ValueError(f"{groups} groups do not divide {self.channels} and {filters}")
        self.group_channels, self.group_filters = self.channels // groups, filters // groups
        self.depth = self.group_channels * math.prod(window.kernel)
        self.out_size = window.output_size(height, width)
        self.y_shape = (self.batch, *self.out_size, filters)
        self.y_size = math.prod(self.y_shape)
        reach = [
            (self.out_size[i] - 1) * window.stride[i] + (window.kernel[i] - 1) * window.dilation[i]
            for i in (0, 1)
        ]
        self.padded_size = (
            max(height + 2 * window.pad[0], reach[0] + 1),
            max(width + 2 * window.pad[1], reach[1] + 1),
        )
        self.is_padded = self.padded_size != (height, width)
        # Pixels an odd number of lines apart spread over all the sets of the cache.
        is_crowded = self.is_padded and self.channels % (4 * LINE_FLOATS) == 0
        self.pitch = self.channels + LINE_FLOATS * is_crowded

    def forward(self, library: Library, x: Array, weight: Array, bias: Array | None) -> Array:
        require_size(self.filters * self.depth, weight)
        require_size(self.filters, bias)
        y = empty(*self.y_shape)
        if y.size:
            packed = self._forward.panels.pack_columns(library, weight)
            self._forward.run(library, self._pad(library, x), packed, y, bias)
        return y

    def input_gradient(self, library: Library, dy: Array, weight: Array) -> Array:
        require_size(self.filters * self.depth, weight)
        require_size(self.y_size, dy)
        padded = empty(self.batch, *self.padded_size, self.channels)
        is_written_once = self.window.kernel == self.window.stride == (1, 1) and dy.size > 0
        if not is_written_once:
            padded.fill(0)
        if dy.size:
            product, columns = self._input_gradient
            packed = product.panels.pack_scattered(
                library, weight, self.group_filters, self.depth, columns
            )
            product.run(library, dy, packed, padded, accumulate=not is_written_once)
        if not self.is_padded:
            return padded
        top, left = self.window.pad
        return _reframe(library, padded, self.x_shape, -top, -left)

    def weight_gradient(
        self, library: Library, x: Array, dy: Array, out: Array, accumulate: bool
    ) -> None:
        require_size(self.filters * self.depth, out)
        require_size(self.y_size, dy)
        if dy.size:
            product = self._weight_gradient
            transposed = empty(self.depth, self._transposed_pitch)
            product.run(library, self._pad(library, x), dy, transposed)
            shape = (1, self.depth, self.filters)
            transpose(library, transposed, shape, out, out if accumulate else None)
        elif not accumulate:
            out.fill(0)

    def _pad(self, library: Library, x: Array) -> Array:
        if not self.is_padded:
            return x
        return _reframe(library, x, (self.batch, *self.padded_size, self.pitch), *self.window.pad)

    def _corner_axes(self, pitch: int) -> list[tuple[int, int]]:
        """The loops over the corners of all windows, when pixels are `pitch` floats apart."""
        (height, width), (down, across) = self.padded_size, self.window.stride
        return [
            (self.batch, height * width * pitch),
            (self.out_size[0], down * width * pitch),
            (self.out_size[1], across * pitch),
        ]

    def _tap_axes(self, pitch: int) -> list[tuple[int, int]]:
        """The loops over the pixels of one window."""
        (rows, columns), (down, across) = self.window.kernel, self.window.dilation
        return [(rows, down * self.padded_size[1] * pitch), (columns, across * pitch)]

    @cached_property
    def _corners(self) -> Array:
        return offsets(*self._corner_axes(self.pitch))

    @cached_property
    def _taps(self) -> Array:
        """The cells of one window, in the order of a filter's weights."""
        return offsets((self.group_channels, 1), *self._tap_axes(self.pitch))

    @cached_property
    def _filter_panels(self) -> Panels:
        runs = [(g * self.group_channels, g * self.group_filters) for g in range(self.groups)]
        return Panels(self.group_filters, runs)

    @property
    def _transposed_pitch(self) -> int:
        return odd_lines(self.filters)

    @cached_property
    def _forward(self) -> Product:
        pixels = len(self._corners)
        return Product(
            a_rows=self._corners,
            a_depths=self._taps,
            c_rows=offsets((pixels, self.filters)),
            panels=self._filter_panels,
            row_block=row_block(pixels, ROW_BLOCK, WHOLE_TILES, self.threads),
        )

    @cached_property
    def _weight_gradient(self) -> Product:
        panels = self._filter_panels
        rows = row_block(self.depth, 2 * ROW_BLOCK, panels.tile_rows, self.threads)
        return Product(
            a_rows=self._taps,
            a_depths=self._corners,
            c_rows=offsets((self.depth, self._transposed_pitch)),
            panels=panels,
            row_block=rows,
            panel_floats=L1_BLOCK,
            # As many as leave the sums in the cache: x and dy pass through once for each task.
            panel_block=max(
                1, min(panels.count // self.threads, L2_BLOCK // (rows * panels.tile_width))
            ),
            packs_b=True,
        )

    @cached_property
    def _input_gradient(self) -> tuple[Product, Array]:
        """Each pixel of dy adds its window's worth to dx, so strides and margins waste nothing.

        The columns are a window's cells in the order of memory. With one group and no dilation a
        whole row of the window is one run, which fills the vectors even when channels are few.
        """
        (rows, columns), channels = self.window.kernel, self.group_channels
        run_axes, run = self._tap_axes(self.channels), channels
        if self.groups == 1 and self.window.dilation[1] == 1:
            run_axes, run = run_axes[:1], columns * channels
        runs = [
            (group * self.group_filters, group * channels + int(start))
            for group in range(self.groups)
            for start in offsets(*run_axes)
        ]
        panels = Panels(run, runs)
        weights = offsets(
            (self.groups, self.group_filters * self.depth),
            (rows * columns, 1),
            (channels, rows * columns),
        )

        pixels = math.prod(self.out_size)
        sources = offsets((self.batch * pixels, self.filters)).reshape(self.y_shape[:3])
        corners = offsets(*self._corner_axes(self.channels)).reshape(self.y_shape[:3])
        if self.channels % LANES:
            # Loading a vector that partly overlaps a fresh store stalls: go down the columns.
            sources, corners = sources.swapaxes(1, 2), corners.swapaxes(1, 2)
        product = Product(
            a_rows=np.ravel(sources),
            a_depths=offsets((self.group_filters, 1)),
            c_rows=np.ravel(corners),
            panels=panels,
            # Windows overlap, so a task takes whole images and all the panels.
            row_block=row_block(self.batch * pixels, max(ROW_BLOCK, pixels), pixels, self.threads),
            panel_block=panels.count,
        )
        return product, panels.with_filler(weights)


def _reframe(library: Library, x: Array, shape: Sequence[int], top: int, left: int) -> Array:
    framed = empty(*shape)
    arguments = x, *x.shape[1:], framed, *shape[1:], top, left
    library.run("reframe", shape[0] * shape[1], framed.size, *arguments)
    return framed
