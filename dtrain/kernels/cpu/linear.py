"""The three products of a linear layer.

The batch is short and the weight is large, so the weight passes through once, unpacked, with a
prefetch running ahead of it. The batch is what gets packed and transposed.
"""

from functools import lru_cache

import numpy as np

from dtrain.kernels.cpu.library import Library, Program, ceil_div, empty, require_size
from dtrain.kernels.cpu.product import (
    L1_BLOCK,
    L2_BLOCK,
    PLANS_KEPT,
    Panels,
    Prefetch,
    Product,
    offsets,
    row_block,
    transpose,
)
from dtrain.kernels.cpu.target import LANES
from dtrain.kernels.protocol import Array

ROW_BLOCK = 96
BAND = 32
"""Rows of the weight that the input gradient walks side by side."""
BAND_LENGTH = 4096
BAND_AHEAD = 16 + 2 * LANES


class LinearKernels:
    """The part of `CpuKernels` for linear layers. Each pass is a program, cached by shape."""

    _library: Library

    def linear(self, x: Array, weight: Array, bias: Array | None) -> Array:
        batch, (outputs, inputs) = len(x), weight.shape
        if not (x.size and outputs):
            require_size(batch * inputs, x)
            return np.zeros((batch, outputs), np.float32) + (0 if bias is None else bias)
        y = empty(batch, outputs)
        _forward(self._library, batch, outputs, inputs).run(x, weight, bias, y)
        return y

    def linear_input_gradient(self, dy: Array, weight: Array) -> Array:
        batch, (outputs, inputs) = len(dy), weight.shape
        if not (dy.size and inputs):
            require_size(batch * outputs, dy)
            return np.zeros((batch, inputs), np.float32)
        dx = empty(batch, inputs)
        _input_gradient(self._library, batch, outputs, inputs).run(dy, weight, None, dx)
        return dx

    def linear_weight_gradient(self, x: Array, dy: Array, out: Array, accumulate: bool) -> None:
        (batch, inputs), outputs = x.shape, dy.shape[1]
        if x.size and dy.size:
            _weight_gradient(self._library, batch, outputs, inputs, accumulate).run(x, dy, out)
        elif not accumulate:
            out.fill(0)


def _through_weight(
    library: Library, product: Product, batch: int, depth: int, features: int
) -> Program:
    program = Program(library, batch * depth, depth * features, features, batch * features)
    x, weight, bias, y = program.operands
    transposed = program.scratch(features, product.panels.width)
    packed = product.panels.pack_columns(program, x)
    product.record(program, weight, packed, transposed, streamed=weight)
    transpose(program, transposed, (1, features, batch), y, bias)
    return program


@lru_cache(PLANS_KEPT)
def _forward(library: Library, batch: int, outputs: int, inputs: int) -> Program:
    panels = Panels(batch)
    tile = panels.tile_rows
    # A larger batch would leave the cache between one tile of rows and the next.
    sweeps = panels.count == 1 or batch * inputs <= 2 * L2_BLOCK
    rows = tile if sweeps else ROW_BLOCK
    product = Product(
        a_rows=offsets((outputs, inputs)),
        a_depths=offsets((inputs, 1)),
        c_rows=offsets((outputs, panels.width)),
        panels=panels,
        row_block=rows,
        panel_block=panels.count if sweeps else 1,
        sweeps=sweeps,
        prefetch=Prefetch(start=rows * inputs, per_row=inputs, per_depth=tile, step=tile),
    )
    return _through_weight(library, product, batch, inputs, outputs)


@lru_cache(PLANS_KEPT)
def _input_gradient(library: Library, batch: int, outputs: int, inputs: int) -> Program:
    panels = Panels(batch)
    product = Product(
        a_rows=offsets((inputs, 1)),
        a_depths=offsets((outputs, inputs)),
        c_rows=offsets((inputs, panels.width)),
        panels=panels,
        row_block=row_block(inputs, BAND_LENGTH, panels.tile_rows, library.threads),
        panel_floats=BAND * panels.tile_width,
        panel_block=max(1, L1_BLOCK // (2 * BAND * panels.tile_width)),
        sweeps=True,
        prefetch=Prefetch(start=BAND_AHEAD, per_row=1, per_depth=inputs, step=inputs),
    )
    return _through_weight(library, product, batch, outputs, inputs)


@lru_cache(PLANS_KEPT)
def _weight_gradient(
    library: Library, batch: int, outputs: int, inputs: int, accumulate: bool
) -> Program:
    panels = Panels(inputs)
    product = Product(
        a_rows=offsets((outputs, batch)),
        a_depths=offsets((batch, 1)),
        c_rows=offsets((outputs, inputs)),
        panels=panels,
        row_block=row_block(outputs, ROW_BLOCK, panels.tile_rows, library.threads),
        panel_block=ceil_div(panels.count, ceil_div(batch * inputs, L2_BLOCK)),
        sweeps=True,
        prefetch=Prefetch(c=panels.tile_rows * inputs),
    )
    program = Program(library, batch * inputs, batch * outputs, outputs * inputs)
    x, dy, out = program.operands
    # In place, a column of dy would crowd one set of the cache if outputs were a power of two.
    transposed = program.scratch(outputs, batch)
    transpose(program, dy, (1, batch, outputs), transposed)
    product.record(program, transposed, panels.pack_rows(program, x), out, accumulate=accumulate)
    return program
