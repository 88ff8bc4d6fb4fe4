"""The three products of a linear layer.

The batch is short and the weight is large, so the weight passes through once, unpacked, with a
prefetch running ahead of it. The batch is what gets packed and transposed.
"""

from functools import lru_cache

import numpy as np

from dtrain.kernels.cpu.library import Library, ceil_div, empty, require_size
from dtrain.kernels.cpu.product import (
    L2_BLOCK,
    PLANS_KEPT,
    Panels,
    Prefetch,
    Product,
    offsets,
    row_block,
    transpose,
)
from dtrain.kernels.protocol import Array

ROW_BLOCK = 96
BAND = 32
"""Rows of the weight that the input gradient walks side by side."""
BAND_LENGTH = 4096
BAND_AHEAD = 48


def forward(library: Library, x: Array, weight: Array, bias: Array | None) -> Array:
    batch, (outputs, inputs) = len(x), weight.shape
    require_size(batch * inputs, x)
    require_size(outputs, bias)
    if not (x.size and outputs):
        return np.zeros((batch, outputs), np.float32) + (0 if bias is None else bias)
    return _through_weight(library, _forward(batch, outputs, inputs), x, weight, outputs, bias)


def input_gradient(library: Library, dy: Array, weight: Array) -> Array:
    batch, (outputs, inputs) = len(dy), weight.shape
    require_size(batch * outputs, dy)
    if not (dy.size and inputs):
        return np.zeros((batch, inputs), np.float32)
    product = _input_gradient(batch, outputs, inputs, library.threads)
    return _through_weight(library, product, dy, weight, inputs, None)


def weight_gradient(library: Library, x: Array, dy: Array, out: Array, accumulate: bool) -> None:
    (batch, inputs), outputs = x.shape, dy.shape[1]
    require_size(batch * outputs, dy)
    require_size(outputs * inputs, out)
    if x.size and dy.size:
        product = _weight_gradient(batch, outputs, inputs)
        packed = product.panels.pack_rows(library, x)
        product.run(library, dy, packed, out, accumulate=accumulate, streamed=out)
    elif not accumulate:
        out.fill(0)


def _through_weight(
    library: Library, product: Product, x: Array, weight: Array, features: int, bias: Array | None
) -> Array:
    transposed, y = empty(features, product.panels.width), empty(len(x), features)
    packed = product.panels.pack_columns(library, x)
    product.run(library, weight, packed, transposed, streamed=weight)
    transpose(library, transposed, (1, features, len(x)), y, bias)
    return y


@lru_cache(PLANS_KEPT)
def _forward(batch: int, outputs: int, inputs: int) -> Product:
    panels = Panels(batch)
    tile = panels.tile_rows
    # A batch of several panels would leave the cache between one tile of rows and the next.
    rows = tile if panels.count == 1 else ROW_BLOCK
    return Product(
        a_rows=offsets((outputs, inputs)),
        a_depths=offsets((inputs, 1)),
        c_rows=offsets((outputs, panels.width)),
        panels=panels,
        row_block=rows,
        prefetch=Prefetch(start=rows * inputs, per_row=inputs, per_depth=tile, step=tile),
    )


@lru_cache(PLANS_KEPT)
def _input_gradient(batch: int, outputs: int, inputs: int, threads: int) -> Product:
    panels = Panels(batch)
    return Product(
        a_rows=offsets((inputs, 1)),
        a_depths=offsets((outputs, inputs)),
        c_rows=offsets((inputs, panels.width)),
        panels=panels,
        row_block=row_block(inputs, BAND_LENGTH, panels.tile_rows, threads),
        panel_floats=BAND * panels.tile_width,
        prefetch=Prefetch(start=BAND_AHEAD, per_row=1, per_depth=inputs, step=inputs),
    )


@lru_cache(PLANS_KEPT)
def _weight_gradient(batch: int, outputs: int, inputs: int) -> Product:
    panels = Panels(inputs)
    rows = panels.tile_rows
    step = ceil_div(rows * panels.tile_width, batch)
    return Product(
        a_rows=offsets((outputs, 1)),
        a_depths=offsets((batch, outputs)),
        c_rows=offsets((outputs, inputs)),
        panels=panels,
        row_block=rows if batch * inputs <= 2 * L2_BLOCK else ROW_BLOCK,
        panel_block=panels.count,
        prefetch=Prefetch(start=rows * inputs, per_row=inputs, per_column=rows, step=step),
    )
