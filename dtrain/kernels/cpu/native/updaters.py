"""Updaters that sum the gradients, clip, decay and step in one pass. A task is one vector.

A weight is how far a running average moves towards a new value: 1 - beta, or 1 - rho.
"""

from dtrain.kernels.cpu.native.language import Float, Floats, Int, Ints, Vector, helper, kernel
from dtrain.kernels.cpu.native.layout import load_sum
from dtrain.kernels.cpu.native.vectors import (
    fma,
    is_given,
    sqrt,
    store,
    store_result,
    stream,
    where,
)
from dtrain.kernels.cpu.target import LANES


@helper
def _clipped_sum(gradients: Ints, terms: Int, i: Int, left: Int, low: Float, high: Float) -> Vector:
    """NaN passes, so that clipping does not hide a diverged run."""
    total = load_sum(gradients, terms, i, left)
    return where(total < low, low, where(total > high, high, total))


@kernel
def sgd(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    low: Float,
    high: Float,
    value: Floats,
    new_value: Floats,
    decay: Float,
    rate: Float,
    momentum: Float,
    history: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        old = stream(value, i, left)
        gradient = fma(old, decay, _clipped_sum(gradients, terms, i, left, low, high))
        step = gradient * -rate
        if is_given(history):
            step = fma(stream(history, i, left), momentum, step)
            store(history, i, left, step)
        store_result(new_value, i, size, old + step)


@kernel
def nesterov(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    low: Float,
    high: Float,
    value: Floats,
    new_value: Floats,
    decay: Float,
    rate: Float,
    momentum: Float,
    history: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        old = stream(value, i, left)
        gradient = fma(old, decay, _clipped_sum(gradients, terms, i, left, low, high))
        step = gradient * rate
        velocity = fma(stream(history, i, left), momentum, step)
        store(history, i, left, velocity)
        store_result(new_value, i, size, old - fma(velocity, momentum, step))


@kernel
def adagrad(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    low: Float,
    high: Float,
    value: Floats,
    new_value: Floats,
    decay: Float,
    rate: Float,
    kept: Float,
    added: Float,
    epsilon: Float,
    squares: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        old = stream(value, i, left)
        gradient = fma(old, decay, _clipped_sum(gradients, terms, i, left, low, high))
        square = fma(stream(squares, i, left), kept, added * gradient * gradient)
        store(squares, i, left, square)
        store_result(new_value, i, size, old - rate * gradient / sqrt(square + epsilon))


@kernel
def adadelta(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    low: Float,
    high: Float,
    value: Floats,
    new_value: Floats,
    decay: Float,
    rate: Float,
    weight: Float,
    epsilon: Float,
    squares: Floats,
    step_squares: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        old = stream(value, i, left)
        gradient = fma(old, decay, _clipped_sum(gradients, terms, i, left, low, high))
        square, step_square = stream(squares, i, left), stream(step_squares, i, left)
        square = fma(gradient * gradient - square, weight, square)
        step = gradient * sqrt((step_square + epsilon) / (square + epsilon))
        store(squares, i, left, square)
        store(step_squares, i, left, fma(step * step - step_square, weight, step_square))
        store_result(new_value, i, size, fma(step, -rate, old))


@kernel
def adam(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    low: Float,
    high: Float,
    value: Floats,
    new_value: Floats,
    decay: Float,
    corrected_rate: Float,
    mean_weight: Float,
    square_weight: Float,
    root_correction: Float,
    epsilon: Float,
    shrink: Float,
    means: Floats,
    squares: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        old = stream(value, i, left)
        gradient = fma(old, decay, _clipped_sum(gradients, terms, i, left, low, high))
        mean, square = stream(means, i, left), stream(squares, i, left)
        mean = fma(gradient - mean, mean_weight, mean)
        square = fma(gradient * gradient - square, square_weight, square)
        store(means, i, left, mean)
        store(squares, i, left, square)
        denominator = fma(sqrt(square), root_correction, epsilon)
        store_result(
            new_value, i, size, old - fma(old, shrink, corrected_rate * mean / denominator)
        )


@kernel
def adamax(
    first: Int,
    last: Int,
    size: Int,
    gradients: Ints,
    terms: Int,
    low: Float,
    high: Float,
    value: Floats,
    new_value: Floats,
    decay: Float,
    corrected_rate: Float,
    mean_weight: Float,
    kept: Float,
    epsilon: Float,
    means: Floats,
    peaks: Floats,
) -> None:
    for i in range(first * LANES, last * LANES, LANES):
        left = size - i
        old = stream(value, i, left)
        gradient = fma(old, decay, _clipped_sum(gradients, terms, i, left, low, high))
        mean, peak = stream(means, i, left), stream(peaks, i, left) * kept
        mean = fma(gradient - mean, mean_weight, mean)
        magnitude = where(gradient < 0.0, 0.0 - gradient, gradient) + epsilon
        peak = where(peak > magnitude, peak, magnitude)
        store(means, i, left, mean)
        store(peaks, i, left, peak)
        store_result(new_value, i, size, old - corrected_rate * mean / peak)
