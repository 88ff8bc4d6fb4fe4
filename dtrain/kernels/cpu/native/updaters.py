"""Updaters that sum the gradients, decay, and step in one pass. A task is one vector."""

from dtrain.kernels.cpu.native.language import Float, Floats, Int, Ints, kernel
from dtrain.kernels.cpu.native.layout import load_sum
from dtrain.kernels.cpu.native.vectors import (
    STREAM_AHEAD,
    fma,
    is_given,
    prefetch,
    sqrt,
    store,
    stream,
)
from dtrain.kernels.cpu.target import LANES


@kernel
def sgd(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    value: Floats,
    new_value: Floats,
    decay: Float,
    rate: Float,
    momentum: Float,
    history: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        prefetch(new_value, i + STREAM_AHEAD)
        old = stream(value, i, left)
        step = fma(old, decay, load_sum(gradients, terms, i, left)) * -rate
        if is_given(history):
            step = fma(stream(history, i, left), momentum, step)
            store(history, i, left, step)
        store(new_value, i, left, old + step)


@kernel
def nesterov(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    value: Floats,
    new_value: Floats,
    decay: Float,
    rate: Float,
    momentum: Float,
    history: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        prefetch(new_value, i + STREAM_AHEAD)
        old = stream(value, i, left)
        step = fma(old, decay, load_sum(gradients, terms, i, left)) * rate
        velocity = fma(stream(history, i, left), momentum, step)
        store(history, i, left, velocity)
        store(new_value, i, left, old - fma(velocity, momentum, step))


@kernel
def adam(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    value: Floats,
    new_value: Floats,
    decay: Float,
    corrected_rate: Float,
    mean_share: Float,
    square_share: Float,
    root_correction: Float,
    epsilon: Float,
    means: Floats,
    squares: Floats,
) -> None:
    """A share is 1 - beta: how far an average moves towards the new gradient."""
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        prefetch(new_value, i + STREAM_AHEAD)
        old, mean, square = stream(value, i, left), stream(means, i, left), stream(squares, i, left)
        gradient = fma(old, decay, load_sum(gradients, terms, i, left))
        mean = fma(gradient - mean, mean_share, mean)
        square = fma(gradient * gradient - square, square_share, square)
        store(means, i, left, mean)
        store(squares, i, left, square)
        spread = fma(sqrt(square), root_correction, epsilon)
        store(new_value, i, left, old - corrected_rate * mean / spread)
