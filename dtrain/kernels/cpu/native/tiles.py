"""The two primitives that keep a block of floats in registers: a product and a transposition."""

from llvmlite import ir
from numba.core import cgutils

from dtrain.kernels.cpu.native.language import (
    F32,
    I32,
    I64,
    VECTOR,
    Floats,
    Int,
    Ints,
    branch,
    call_apart,
    lanes_of,
    primitive,
    splat,
)
from dtrain.kernels.cpu.native.vectors import advance, element, fma, is_given, load, prefetch, store
from dtrain.kernels.cpu.target import LANES, TILE_ROWS

SHORT_TILE = 4


@primitive
def multiply_tile(
    builder: ir.IRBuilder,
    a: Floats,
    a_rows: Ints,
    a_depths: Ints,
    b: Floats,
    c: Floats,
    c_rows: Ints,
    bias: Floats,
    accumulate: Int,
    first_row: Int,
    last_row: Int,
    first_depth: Int,
    depth: Int,
    columns: Int,
    ahead: Floats,
    ahead_step: Int,
) -> None:
    """c[c_rows[i] + j] = sum over k of a[a_rows[i] + a_depths[first_depth + k]] * b[k, j].

    The sum is added to c if `accumulate`, or else to bias[j] if there is one. It covers as many
    rows from `first_row` as TILE_ROWS allows for this many columns, and none from `last_row` on.
    It computes a whole tile regardless, so `a_rows` and the rows of b must be padded to one.
    Unless `ahead_step` is zero, each k prefetches `ahead` and steps it on.
    """
    a_rows, c_rows = (builder.gep(t, [first_row], source_etype=I64) for t in (a_rows, c_rows))
    a_depths = builder.gep(a_depths, [first_depth], source_etype=I64)
    rows = builder.sub(last_row, first_row)
    reads = [a, a_rows, a_depths, b, depth, rows, ahead, ahead_step]
    writes = [c, c_rows, columns, bias, accumulate]
    needed = builder.udiv(builder.add(columns, I64(LANES - 1)), I64(LANES))
    for vectors, height in enumerate(TILE_ROWS, 1):
        with builder.if_then(builder.icmp_signed("==", needed, I64(vectors))):
            is_short = builder.icmp_signed("<=", rows, I64(SHORT_TILE))
            with builder.if_else(is_short) as sides:
                for side, tile in zip(sides, (SHORT_TILE, height), strict=True):
                    with side:
                        call_apart(builder, _emit_product, (tile, vectors), reads + writes)


def _emit_product(builder: ir.IRBuilder, height: int, vectors: int, *arguments: ir.Value) -> None:
    a, a_rows, a_depths, b, depth, rows, ahead, ahead_step = arguments[:8]
    c, c_rows, columns, bias, accumulate = arguments[8:]
    starts = [I64(j * LANES) for j in range(vectors)]
    counts = [I64(LANES)] * (vectors - 1) + [builder.sub(columns, starts[-1])]
    is_real = [builder.icmp_signed("<", I64(i), rows) for i in range(height)]
    accumulate = builder.icmp_signed("!=", accumulate, I64(0))

    sums = [[cgutils.alloca_once_value(builder, VECTOR(None)) for _ in starts] for _ in is_real]
    has_bias = builder.icmp_signed("!=", is_given(builder, bias), I64(0))
    with builder.if_then(builder.and_(has_bias, builder.not_(accumulate))):
        for j in range(vectors):
            initial = load(builder, bias, starts[j], counts[j])
            for row in sums:
                builder.store(initial, row[j])

    sources = [advance(builder, a, element(builder, a_rows, I64(i), I64)) for i in range(height)]

    def add_term(k: ir.Value) -> None:
        offset = element(builder, a_depths, k, I64)
        b_row = advance(builder, b, builder.mul(k, I64(vectors * LANES)))
        rights = [load(builder, b_row, start, I64(LANES)) for start in starts]
        for source, row in zip(sources, sums, strict=True):
            left = splat(builder, element(builder, source, offset, F32))
            for right, total in zip(rights, row, strict=True):
                builder.store(fma(builder, left, right, builder.load(total)), total)

    def add_pairs(streaming: bool) -> None:
        with cgutils.for_range(builder, builder.lshr(depth, I64(1))) as loop:
            even = builder.shl(loop.index, I64(1))
            for k in even, builder.add(even, I64(1)):
                if streaming:
                    prefetch(builder, ahead, builder.mul(k, ahead_step))
                add_term(k)

    branch(builder, builder.icmp_signed("!=", ahead_step, I64(0)), add_pairs)
    with builder.if_then(builder.trunc(depth, ir.IntType(1))):
        add_term(builder.sub(depth, I64(1)))

    def write_rows(add: bool) -> None:
        for i, row in enumerate(sums):
            with builder.if_then(is_real[i], likely=True):
                target = advance(builder, c, element(builder, c_rows, I64(i), I64))
                values = [builder.load(total) for total in row]
                if add:
                    olds = [load(builder, target, *run) for run in zip(starts, counts, strict=True)]
                    values = list(map(builder.fadd, values, olds))
                for start, count, value in zip(starts, counts, values, strict=True):
                    store(builder, target, start, count, value)

    branch(builder, accumulate, write_rows)


@primitive
def transpose_tile(
    builder: ir.IRBuilder,
    source: Floats,
    source_pitch: Int,
    target: Floats,
    target_pitch: Int,
    addend: Floats,
    addend_pitch: Int,
    rows: Int,
    columns: Int,
    width: Int,
) -> None:
    """target[j, i] = source[i, j] + addend[j, i], for at most LANES rows and columns.

    It writes `width` floats of each target row; any beyond `rows` are filler. `addend` may be null.
    """
    places = source, source_pitch, target, target_pitch, addend, addend_pitch
    call_apart(builder, _emit_transposition, (), [*places, rows, columns, width])


def _emit_transposition(builder: ir.IRBuilder, *arguments: ir.Value) -> None:
    source, source_pitch, target, target_pitch, addend, addend_pitch = arguments[:6]
    rows, columns, width = arguments[6:]
    lines, start = [], I64(0)
    for i in range(1, LANES + 1):
        lines.append(load(builder, source, start, columns))
        step = builder.select(builder.icmp_signed("<", I64(i), rows), source_pitch, I64(0))
        start = builder.add(start, step)

    half = LANES // 2
    zips = [[start + i // 2 + i % 2 * LANES for i in range(LANES)] for start in (0, half)]
    for _ in range(half.bit_length()):
        lines = [
            builder.shuffle_vector(lines[i], lines[i + half], lanes_of(I32, order))
            for i in range(half)
            for order in zips
        ]

    has_addend = builder.icmp_signed("!=", is_given(builder, addend), I64(0))
    for j, line in enumerate(lines):
        with builder.if_then(builder.icmp_signed("<", I64(j), columns), likely=True):
            total = cgutils.alloca_once_value(builder, line)
            with builder.if_then(has_addend):
                extra = load(builder, addend, builder.mul(I64(j), addend_pitch), width)
                builder.store(builder.fadd(line, extra), total)
            store(builder, target, builder.mul(I64(j), target_pitch), width, builder.load(total))
