"""Element-wise arithmetic, whose tasks are vectors, and row sums and fills, by the row."""

from math import inf, nan

from dtrain.kernels.cpu.native.functions import exp, ln
from dtrain.kernels.cpu.native.language import Float, Floats, Int, Vector, helper, kernel
from dtrain.kernels.cpu.native.vectors import fma, full, lane_sum, load, store, stream, where
from dtrain.kernels.cpu.target import LANES

RUN = 64 * LANES  # Long sums are taken in runs, which keeps their rounding small.


@kernel
def subtract(first: Int, last: Int, size: Int, a: Floats, b: Floats, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(y, i, size - i, stream(a, i, size - i) - stream(b, i, size - i))


@kernel
def times(first: Int, last: Int, size: Int, a: Floats, b: Floats, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(y, i, size - i, stream(a, i, size - i) * stream(b, i, size - i))


@kernel
def divide(first: Int, last: Int, size: Int, a: Floats, b: Floats, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(y, i, size - i, stream(a, i, size - i) / stream(b, i, size - i))


@kernel
def affine(
    first: Int, last: Int, size: Int, x: Floats, scale: Float, shift: Float, y: Floats
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(y, i, size - i, fma(stream(x, i, size - i), scale, shift))


@kernel
def times_sign(first: Int, last: Int, size: Int, x: Floats, signs: Floats, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        value, sign = stream(x, i, size - i), stream(signs, i, size - i)
        store(y, i, size - i, value * where(sign > 0.0, 1.0, where(sign < 0.0, -1.0, sign)))


@helper
def any_ln(x: Vector) -> Vector:
    return where(x == inf, inf, where(x > 0.0, ln(x), where(x == 0.0, -inf, nan)))


@kernel
def logarithm(first: Int, last: Int, size: Int, x: Floats, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(y, i, size - i, any_ln(load(x, i, size - i)))


@kernel
def exponential(first: Int, last: Int, size: Int, x: Floats, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(y, i, size - i, exp(load(x, i, size - i)))


@kernel
def real_power(first: Int, last: Int, size: Int, x: Floats, power: Float, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(y, i, size - i, exp(any_ln(load(x, i, size - i)) * power))


@kernel
def whole_power(first: Int, last: Int, size: Int, x: Floats, power: Int, y: Floats) -> None:
    """By repeated squaring, which also suits negative x."""
    for i in range(first * LANES, last * LANES, LANES):
        result, square, bits = full(1.0), load(x, i, size - i), abs(power)
        while bits:
            if bits & 1:
                result *= square
            square, bits = square * square, bits >> 1
        store(y, i, size - i, 1.0 / result if power < 0 else result)


@kernel
def row_sums(first: Int, last: Int, x: Floats, size: Int, y: Floats) -> None:
    for row in range(first, last):
        totals, stop = full(0.0), (row + 1) * size
        for start in range(row * size, stop, RUN):
            run = full(0.0)
            for i in range(start, min(start + RUN, stop), LANES):
                run += stream(x, i, stop - i)
            totals += run
        y[row] = lane_sum(totals)


@kernel
def fill_rows(first: Int, last: Int, values: Floats, size: Int, y: Floats) -> None:
    for row in range(first, last):
        for i in range(0, size, LANES):
            store(y, row * size + i, size - i, values[row])


@kernel
def add_to_rows(first: Int, last: Int, x: Floats, size: Int, bias: Floats, y: Floats) -> None:
    for row in range(first, last):
        for i in range(0, size, LANES):
            at = row * size + i
            store(y, at, size - i, load(x, at, size - i) + load(bias, i, size - i))
