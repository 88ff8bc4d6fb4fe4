"""Convolution with one filter per channel, over the links of `windows`.

A link's label is its cell in the window, and weights are (cells, channels).
"""

from dtrain.kernels.cpu.native.language import Floats, Int, Ints, kernel
from dtrain.kernels.cpu.native.vectors import (
    advance,
    fma,
    full,
    is_given,
    load,
    stack_floats,
    store,
)
from dtrain.kernels.cpu.native.windows import LinkTables
from dtrain.kernels.cpu.target import LANES


@kernel
def depthwise(
    first: Int,
    last: Int,
    tables: LinkTables,
    x: Floats,
    cells: Ints,
    y: Floats,
    weights: Floats,
    bias: Floats,
) -> None:
    """A task is one image."""
    starts, links, sources, targets, channels = tables
    for image in range(first, last):
        source = advance(x, image * sources * channels)
        for pixel in range(targets):
            start, stop = starts[pixel], starts[pixel + 1]
            for c in range(0, channels, LANES):
                left = channels - c
                total = load(bias, c, left) if is_given(bias) else full(0.0)
                for link in range(start, stop):
                    value = load(source, links[link] * channels + c, left)
                    total = fma(value, load(weights, cells[link] * channels + c, left), total)
                store(y, (image * targets + pixel) * channels + c, left, total)


@kernel
def depthwise_weight_gradient(
    first: Int,
    last: Int,
    tables: LinkTables,
    x: Floats,
    cells: Ints,
    dy: Floats,
    images: Int,
    cell_count: Int,
    totals: Floats,
) -> None:
    """Add to `totals`, an image at a time to limit rounding. A task is one vector of channels."""
    starts, links, sources, targets, channels = tables
    sums = stack_floats(cell_count * LANES)
    for image in range(images):
        source = advance(x, image * sources * channels)
        for c in range(first * LANES, last * LANES, LANES):
            left = channels - c
            for cell in range(cell_count):
                store(sums, cell * LANES, LANES, 0.0)
            for pixel in range(targets):
                slope = load(dy, (image * targets + pixel) * channels + c, left)
                for link in range(starts[pixel], starts[pixel + 1]):
                    value, at = load(source, links[link] * channels + c, left), cells[link] * LANES
                    store(sums, at, LANES, fma(value, slope, load(sums, at, LANES)))
            for cell in range(cell_count):
                at = cell * channels + c
                store(totals, at, left, load(totals, at, left) + load(sums, cell * LANES, LANES))
