"""Direct convolution: each pass is one Product over the padded image, with no im2col copy."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from dtrain.kernels.cpu.library import LINE_FLOATS, Library, Place, Script, odd_lines
from dtrain.kernels.cpu.product import (
    L1_BLOCK,
    L2_BLOCK,
    Panels,
    Product,
    offsets,
    row_block,
    transpose,
)
from dtrain.kernels.cpu.scripted import ScriptedConvolution
from dtrain.kernels.cpu.target import LANES, TILE_ROWS
from dtrain.kernels.protocol import Array, Window

ROW_BLOCK = 288
WHOLE_TILES = math.lcm(*TILE_ROWS)


class DirectConvolution(ScriptedConvolution):
    def __init__(
        self, library: Library, x_shape: tuple[int, ...], filters: int, window: Window, groups: int
    ) -> None:
        super().__init__(library, x_shape, filters, window, groups)
        (height, width), self.threads = x_shape[1:3], library.threads
        self.group_channels, self.group_filters = self.channels // groups, filters // groups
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

    def write_forward(self, script: Script, x: Place, weight: Place, y: Place, bias: Place) -> None:
        product = self._forward_product()
        packed = product.panels.pack_columns(script, weight)
        product.run(script, self._pad(script, x), packed, y, bias)

    def write_input_gradient(self, script: Script, dx: Place, weight: Place, dy: Place) -> None:
        shape = self.batch, *self.padded_size, self.channels
        padded = script.scratch(*shape) if self.is_padded else dx
        product, columns = self._input_product()
        packed = product.panels.pack_scattered(
            script, weight, self.group_filters, self.depth, columns
        )
        is_written_once = self.window.kernel == self.window.stride == (1, 1)
        if not is_written_once:
            script.clear(padded)
        product.run(script, dy, packed, padded, accumulate=not is_written_once)
        if self.is_padded:
            top, left = self.window.pad
            _reframe(script, padded, shape, dx, self.x_shape, -top, -left)

    def write_weight_gradient(
        self, script: Script, x: Place, out: Place, dy: Place, accumulate: bool
    ) -> None:
        transposed = script.scratch(self.depth, odd_lines(self.filters))
        self._weight_product().run(script, self._pad(script, x), dy, transposed)
        transpose(
            script, transposed, (1, self.depth, self.filters), out, out if accumulate else None
        )

    def _pad(self, script: Script, x: Place) -> Place:
        if not self.is_padded:
            return x
        shape = self.batch, *self.padded_size, self.pitch
        padded = script.scratch(*shape)
        _reframe(script, x, self.x_shape, padded, shape, *self.window.pad)
        return padded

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

    def _forward_product(self) -> Product:
        pixels = len(self._corners)
        return Product(
            a_rows=self._corners,
            a_depths=self._taps,
            c_rows=offsets((pixels, self.filters)),
            panels=self._filter_panels,
            row_block=row_block(pixels, ROW_BLOCK, WHOLE_TILES, self.threads),
        )

    def _weight_product(self) -> Product:
        panels = self._filter_panels
        rows = row_block(self.depth, 2 * ROW_BLOCK, panels.tile_rows, self.threads)
        return Product(
            a_rows=self._taps,
            a_depths=self._corners,
            c_rows=offsets((self.depth, odd_lines(self.filters))),
            panels=panels,
            row_block=rows,
            panel_floats=L1_BLOCK,
            # As many as leave the sums in the cache: x and dy pass through once for each task.
            panel_block=max(
                1, min(panels.count // self.threads, L2_BLOCK // (rows * panels.tile_width))
            ),
            packs_b=True,
        )

    def _input_product(self) -> tuple[Product, Array]:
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
        return product, weights


def _reframe(
    script: Script,
    x: Place,
    shape: Sequence[int],
    framed: Place,
    new_shape: Sequence[int],
    top: int,
    left: int,
) -> None:
    arguments = x, *shape[1:], framed, *new_shape[1:], top, left
    script.run("reframe", new_shape[0] * new_shape[1], framed.size, *arguments)
