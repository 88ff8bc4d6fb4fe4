"""The one matrix product behind linear layers and convolutions, and the packing of its operand.

`dtrain.kernels.cpu.product` explains the tables. A panel's entry is PANEL_FIELDS integers.
"""

from dtrain.kernels.cpu.native.language import Floats, Int, Ints, kernel
from dtrain.kernels.cpu.native.tiles import multiply_tile, transpose_tile
from dtrain.kernels.cpu.native.vectors import advance, floats_at, gather, is_given, load, store
from dtrain.kernels.cpu.target import LANES, TILE_ROWS

COLUMN, COLUMNS, PACKED_COLUMN, WIDTH, A_OFFSET, C_OFFSET, PANEL_FIELDS = range(7)


@kernel
def multiply(
    first: Int,
    last: Int,
    a: Floats,
    b: Floats,
    c: Floats,
    bias: Floats,
    accumulate: Int,
    streamed: Floats,
    a_rows: Ints,
    a_depths: Ints,
    c_rows: Ints,
    panels: Ints,
    rows: Int,
    depth: Int,
    panel_count: Int,
    row_block: Int,
    depth_block: Int,
    panel_block: Int,
    ahead_start: Int,
    ahead_per_row: Int,
    ahead_per_depth: Int,
    ahead_per_panel: Int,
    ahead_step: Int,
) -> None:
    """A task is a block of rows by a block of panels."""
    for task in range(first, last):
        block, part = divmod(task, panel_count // panel_block)
        top = block * row_block
        bottom = min(top + row_block, rows)
        for panel in range(part * panel_block, (part + 1) * panel_block):
            entry = panel * PANEL_FIELDS
            width, c_offset = panels[entry + WIDTH], panels[entry + C_OFFSET]
            k = 0
            while k < depth:
                ahead = ahead_start + k * ahead_per_depth + panel * ahead_per_panel
                row = top
                while row < bottom:
                    multiply_tile(
                        advance(a, panels[entry + A_OFFSET]),
                        a_rows,
                        a_depths,
                        advance(b, panels[entry + PACKED_COLUMN] * depth + k * width),
                        advance(c, c_offset),
                        c_rows,
                        advance(bias, c_offset * is_given(bias)),
                        accumulate | k,
                        row,
                        bottom,
                        k,
                        min(depth_block, depth - k),
                        panels[entry + COLUMNS],
                        advance(streamed, ahead + row * ahead_per_row),
                        ahead_step,
                    )
                    row += TILE_ROWS[width // LANES - 1]
                k += depth_block


@kernel
def pack_rows(
    first: Int,
    last: Int,
    source: Floats,
    pitch: Int,
    packed: Floats,
    depth: Int,
    panels: Ints,
    panel_count: Int,
) -> None:
    """b[k, j] = source[k, j]. A task is one k."""
    for k in range(first, last):
        for entry in range(0, panel_count * PANEL_FIELDS, PANEL_FIELDS):
            width, columns = panels[entry + WIDTH], panels[entry + COLUMNS]
            start = k * pitch + panels[entry + COLUMN]
            target = panels[entry + PACKED_COLUMN] * depth + k * width
            for j in range(0, width, LANES):
                store(packed, target + j, LANES, load(source, start + j, columns - j))


@kernel
def pack_columns(
    first: Int, last: Int, source: Floats, packed: Floats, depth: Int, panels: Ints
) -> None:
    """b[k, j] = source[j, k]. A task is one panel."""
    for panel in range(first, last):
        entry = panel * PANEL_FIELDS
        width, columns = panels[entry + WIDTH], panels[entry + COLUMNS]
        for j in range(0, width, LANES):
            start = advance(source, (panels[entry + COLUMN] + j) * depth)
            target = advance(packed, panels[entry + PACKED_COLUMN] * depth + j)
            for k in range(0, depth, LANES):
                transpose_tile(
                    advance(start, k),
                    depth,
                    advance(target, k * width),
                    width,
                    floats_at(0),
                    0,
                    columns - j,
                    depth - k,
                    LANES,
                )


@kernel
def pack_scattered(
    first: Int,
    last: Int,
    source: Floats,
    pitch: Int,
    offsets: Ints,
    packed: Floats,
    depth: Int,
    panels: Ints,
    panel_count: Int,
) -> None:
    """b[k, j] = source[k * pitch + offsets[j]], where j counts the filler too. A task is one k."""
    for k in range(first, last):
        row = advance(source, k * pitch)
        for entry in range(0, panel_count * PANEL_FIELDS, PANEL_FIELDS):
            width, column = panels[entry + WIDTH], panels[entry + PACKED_COLUMN]
            for j in range(0, width, LANES):
                values = gather(row, offsets, column + j)
                store(packed, column * depth + k * width + j, LANES, values)
