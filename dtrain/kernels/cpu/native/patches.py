"""Copies the cells of windows out of images, and adds them back. A task is one image."""

from typing import NamedTuple

from dtrain.kernels.cpu.native.language import Float, Floats, Int, Ints, kernel
from dtrain.kernels.cpu.native.vectors import advance, full, load, store
from dtrain.kernels.cpu.target import LANES


class CellTable(NamedTuple):
    """Where the cells of all the windows lie in an image."""

    origins: Ints  # The pixel that each cell shows, or -1 in the padding.
    cells: Int
    pixels: Int
    channels: Int


@kernel
def gather_cells(first: Int, last: Int, table: CellTable, x: Floats, y: Floats) -> None:
    origins, cells, pixels, channels = table
    for image in range(first, last):
        for cell in range(cells):
            source = advance(x, (image * pixels + origins[cell]) * channels)
            for c in range(0, channels, LANES):
                value = load(source, c, channels - c) if origins[cell] >= 0 else full(0.0)
                store(y, (image * cells + cell) * channels + c, channels - c, value)


@kernel
def scatter_cells(first: Int, last: Int, table: CellTable, dy: Floats, dx: Floats) -> None:
    origins, cells, pixels, channels = table
    for image in range(first, last):
        stop = (image + 1) * pixels * channels
        for i in range(image * pixels * channels, stop, LANES):
            store(dx, i, stop - i, 0.0)
        for cell in range(cells):
            if origins[cell] >= 0:
                target = advance(dx, (image * pixels + origins[cell]) * channels)
                for c in range(0, channels, LANES):
                    value = load(dy, (image * cells + cell) * channels + c, channels - c)
                    store(target, c, channels - c, load(target, c, channels - c) + value)


@kernel
def crop(
    first: Int,
    last: Int,
    places: Ints,
    height: Int,
    width: Int,
    channels: Int,
    rows: Int,
    columns: Int,
    scale: Float,
    x: Floats,
    y: Floats,
) -> None:
    for image in range(first, last):
        top, left, is_mirrored = places[3 * image], places[3 * image + 1], places[3 * image + 2]
        for i in range(rows):
            for j in range(columns):
                row, column = top + i, left + (columns - 1 - j if is_mirrored else j)
                is_inside = 0 <= row < height and 0 <= column < width
                source = ((image * height + row) * width + column) * channels
                target = ((image * rows + i) * columns + j) * channels
                for c in range(0, channels, LANES):
                    value = load(x, source + c, channels - c) * scale if is_inside else full(0.0)
                    store(y, target + c, channels - c, value)
