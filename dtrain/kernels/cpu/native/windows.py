"""Pooling and response normalisation.

Target pixel p draws on the source pixels `links[starts[p]:starts[p + 1]]` of the same image. A
gradient follows the links backwards, so every kernel writes each value once. A task is one image.
"""

from math import inf

from dtrain.kernels.cpu.native.functions import exp, ln
from dtrain.kernels.cpu.native.language import Float, Floats, Int, Ints, kernel
from dtrain.kernels.cpu.native.vectors import advance, fma, full, load, load_between, store, where
from dtrain.kernels.cpu.target import LANES


@kernel
def max_pool(
    first: Int,
    last: Int,
    starts: Ints,
    links: Ints,
    sources: Int,
    targets: Int,
    channels: Int,
    x: Floats,
    labels: Floats,
    y: Floats,
    places: Floats,
) -> None:
    """A maximum's place is the label of the link that it came by."""
    for image in range(first, last):
        source = advance(x, image * sources * channels)
        for pixel in range(targets):
            start, stop = starts[pixel], starts[pixel + 1]
            at = (image * targets + pixel) * channels
            for c in range(0, channels, LANES):
                best, place = full(-inf), full(labels[start] if start < stop else -1.0)
                for link in range(start, stop):
                    value = load(source, links[link] * channels + c, channels - c)
                    wins = (value > best) | (value != value)
                    best, place = where(wins, value, best), where(wins, labels[link], place)
                store(y, at + c, channels - c, best)
                store(places, at + c, channels - c, place)


@kernel
def max_pool_gradient(
    first: Int,
    last: Int,
    starts: Ints,
    links: Ints,
    sources: Int,
    targets: Int,
    channels: Int,
    dy: Floats,
    labels: Floats,
    dx: Floats,
    places: Floats,
) -> None:
    for image in range(first, last):
        for pixel in range(targets):
            start, stop = starts[pixel], starts[pixel + 1]
            for c in range(0, channels, LANES):
                total = full(0.0)
                for link in range(start, stop):
                    at = (image * sources + links[link]) * channels + c
                    won = load(places, at, channels - c) == labels[link]
                    total += where(won, load(dy, at, channels - c), 0.0)
                store(dx, (image * targets + pixel) * channels + c, channels - c, total)


@kernel
def weighted_pool(
    first: Int,
    last: Int,
    starts: Ints,
    links: Ints,
    sources: Int,
    targets: Int,
    channels: Int,
    x: Floats,
    weights: Floats,
    y: Floats,
) -> None:
    for image in range(first, last):
        source = advance(x, image * sources * channels)
        for pixel in range(targets):
            start, stop = starts[pixel], starts[pixel + 1]
            for c in range(0, channels, LANES):
                total = full(0.0)
                for link in range(start, stop):
                    value = load(source, links[link] * channels + c, channels - c)
                    total = fma(value, weights[link], total)
                store(y, (image * targets + pixel) * channels + c, channels - c, total)


@kernel
def channel_mean(
    first: Int, last: Int, x: Floats, channels: Int, before: Int, size: Int, y: Floats
) -> None:
    """The mean of `size` channels, from `before` below each. A task is one pixel."""
    for pixel in range(first, last):
        at = pixel * channels
        for c in range(0, channels, LANES):
            total = full(0.0)
            for other in range(c - before, c - before + size):
                total += load_between(x, at + other, -other, channels - other)
            store(y, at + c, channels - c, total * (1.0 / size))


@kernel
def square(first: Int, last: Int, size: Int, x: Floats, y: Floats) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        value = load(x, i, size - i)
        store(y, i, size - i, value * value)


@kernel
def damp(
    first: Int,
    last: Int,
    size: Int,
    x: Floats,
    energy: Floats,
    k: Float,
    alpha: Float,
    beta: Float,
    y: Floats,
) -> None:
    """y = x * (k + alpha * energy) ^ -beta."""
    for i in range(first * LANES, last * LANES, LANES):
        base = fma(load(energy, i, size - i), alpha, k)
        store(y, i, size - i, load(x, i, size - i) * exp(ln(base) * -beta))


@kernel
def damp_energy_gradient(
    first: Int,
    last: Int,
    size: Int,
    y: Floats,
    dy: Floats,
    energy: Floats,
    k: Float,
    alpha: Float,
    beta: Float,
    out: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        base = fma(load(energy, i, size - i), alpha, k)
        store(
            out, i, size - i, load(y, i, size - i) * load(dy, i, size - i) * (-alpha * beta) / base
        )


@kernel
def add_square_gradient(
    first: Int, last: Int, size: Int, x: Floats, dy: Floats, dx: Floats
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        slope = 2.0 * load(x, i, size - i)
        store(dx, i, size - i, fma(slope, load(dy, i, size - i), load(dx, i, size - i)))
