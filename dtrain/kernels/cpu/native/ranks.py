"""Kernels that compare the scores of one row, which is a task. Ties go to the higher index."""

from dtrain.kernels.cpu.native.arithmetic import any_ln
from dtrain.kernels.cpu.native.language import Float, Floats, Int, Ints, kernel
from dtrain.kernels.cpu.native.vectors import advance, full, lane_max, store
from dtrain.kernels.cpu.target import LANES

SMALLEST_PROBABILITY = 1.17549435e-38


@kernel
def label_ranks(first: Int, last: Int, x: Floats, size: Int, labels: Ints, ranks: Ints) -> None:
    """How many scores come before the label's. A NaN on either side counts against the label."""
    for row in range(first, last):
        scores, label, rank = advance(x, row * size), labels[row], 0
        for i in range(label + 1):
            rank += not scores[i] <= scores[label]
        for i in range(label + 1, size):
            rank += not scores[i] < scores[label]
        ranks[row] = rank


@kernel
def best_indices(first: Int, last: Int, x: Floats, size: Int, count: Int, y: Floats) -> None:
    """An insertion sort that keeps only the first `count`, so most scores cost one comparison."""
    for row in range(first, last):
        scores, best = advance(x, row * size), advance(y, row * count)
        for i in range(size):
            place = min(i, count)
            while place > 0 and scores[i] >= scores[int(best[place - 1])]:
                if place < count:
                    best[place] = best[place - 1]
                place -= 1
            if place < count:
                best[place] = i


@kernel
def likelihood(
    first: Int,
    last: Int,
    x: Floats,
    size: Int,
    labels: Ints,
    is_log: Int,
    scale: Float,
    losses: Floats,
    dx: Floats,
) -> None:
    for row in range(first, last):
        for i in range(0, size, LANES):
            store(dx, row * size + i, size - i, 0.0)
        at = row * size + labels[row]
        if is_log:
            losses[row], dx[at] = -x[at], -scale
        else:
            chance = SMALLEST_PROBABILITY if 0 <= x[at] < SMALLEST_PROBABILITY else x[at]
            losses[row], dx[at] = -lane_max(any_ln(full(chance))), -scale / chance
