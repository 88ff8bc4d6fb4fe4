"""Counter-based randomness: draw n of a key is output n of SplitMix64 seeded with that key."""

from llvmlite import ir

from dtrain.kernels.cpu.native.functions import ln, sin_pi
from dtrain.kernels.cpu.native.language import (
    F32,
    I64,
    VECTOR,
    Float,
    Floats,
    Int,
    Ints,
    Key,
    Vector,
    helper,
    kernel,
    lanes_of,
    primitive,
    splat,
)
from dtrain.kernels.cpu.native.vectors import INT_VECTOR, fma, load, sqrt, store, where
from dtrain.kernels.cpu.target import LANES

GOLDEN_GAMMA = 0x9E3779B97F4A7C15
HIGH_BITS, LOW_BITS = 40, 16  # where a hash's two 24-bit fractions start


@primitive
def fractions(builder: ir.IRBuilder, key: Key, position: Int, field: Int) -> Vector:
    """Numbers in [0, 1), from the 24 bits at `field` in the hashes of LANES positions in a row."""
    origin = builder.add(key, builder.mul(position, I64(GOLDEN_GAMMA)))
    steps = [(lane + 1) * GOLDEN_GAMMA % 2**64 for lane in range(LANES)]
    state = builder.add(splat(builder, origin), lanes_of(I64, steps))
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        state = builder.xor(state, builder.lshr(state, lanes_of(I64, shift)))
        state = builder.mul(state, lanes_of(I64, factor))
    bits = builder.and_(builder.lshr(state, splat(builder, field)), lanes_of(I64, 2**24 - 1))
    whole = builder.sitofp(builder.trunc(bits, INT_VECTOR), VECTOR)
    return builder.fmul(whole, lanes_of(F32, 2.0**-24))


@helper
def standard_normal(key: Key, position: Int) -> Vector:
    """Box and Muller's transform, over half a turn."""
    radius = sqrt(-2.0 * ln(1.0 - fractions(key, position, HIGH_BITS)))
    return radius * sin_pi(fractions(key, position, LOW_BITS) - 0.5)


@kernel
def fill_uniform(
    first: Int, last: Int, size: Int, out: Floats, key: Key, start: Int, low: Float, span: Float
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(out, i, size - i, fma(fractions(key, start + i, HIGH_BITS), span, low))


@kernel
def fill_normal(
    first: Int, last: Int, size: Int, out: Floats, key: Key, start: Int, mean: Float, std: Float
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        store(out, i, size - i, fma(standard_normal(key, start + i), std, mean))


@kernel
def dropout(
    first: Int,
    last: Int,
    x: Floats,
    pixels: Int,
    channels: Int,
    key: Key,
    rows: Ints,
    first_feature: Int,
    features: Int,
    ratio: Float,
    scale: Float,
    y: Floats,
) -> None:
    """A task is one row."""
    for row in range(first, last):
        for pixel in range(pixels):
            at = (row * pixels + pixel) * channels
            position = (rows[row] * pixels + pixel) * features + first_feature
            for c in range(0, channels, LANES):
                factor = where(fractions(key, position + c, HIGH_BITS) < ratio, 0.0, scale)
                store(y, at + c, channels - c, load(x, at + c, channels - c) * factor)
