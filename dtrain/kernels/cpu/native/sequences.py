"""A GRU's gates and an RBM's samples, whose tasks are rows, and the gradient of a look-up."""

from dtrain.kernels.cpu.native.draws import HIGH_BITS, fractions, standard_normal
from dtrain.kernels.cpu.native.functions import hyperbolic_tangent, logistic
from dtrain.kernels.cpu.native.language import Floats, Int, Ints, Key, kernel
from dtrain.kernels.cpu.native.vectors import fma, full, load, store, where
from dtrain.kernels.cpu.target import LANES


@kernel
def gru(
    first: Int,
    last: Int,
    width: Int,
    x_update: Floats,
    x_reset: Floats,
    x_candidate: Floats,
    h_update: Floats,
    h_reset: Floats,
    h_candidate: Floats,
    state: Floats,
    state_width: Int,
    first_feature: Int,
    gates: Floats,
    y: Floats,
) -> None:
    """A row of `gates` holds the update gate, the reset gate, the candidate and h_candidate."""
    for row in range(first, last):
        for j in range(0, width, LANES):
            at, left, gate = row * width + j, width - j, 4 * row * width + j
            update = logistic(load(x_update, at, left) + load(h_update, at, left))
            reset = logistic(load(x_reset, at, left) + load(h_reset, at, left))
            recalled = load(h_candidate, at, left)
            candidate = hyperbolic_tangent(fma(reset, recalled, load(x_candidate, at, left)))
            old = load(state, row * state_width + first_feature + j, left)
            store(y, at, left, fma(update, old - candidate, candidate))
            store(gates, gate, left, update)
            store(gates, gate + width, left, reset)
            store(gates, gate + 2 * width, left, candidate)
            store(gates, gate + 3 * width, left, recalled)


@kernel
def gru_gradient(
    first: Int,
    last: Int,
    width: Int,
    gates: Floats,
    dy: Floats,
    state: Floats,
    state_width: Int,
    first_feature: Int,
    d_update: Floats,
    d_reset: Floats,
    d_candidate: Floats,
    d_recalled: Floats,
    d_state: Floats,
) -> None:
    for row in range(first, last):
        if width < state_width:
            for j in range(0, state_width, LANES):
                store(d_state, row * state_width + j, state_width - j, full(0.0))
        for j in range(0, width, LANES):
            at, left, gate = row * width + j, width - j, 4 * row * width + j
            in_state = row * state_width + first_feature + j
            update, reset = load(gates, gate, left), load(gates, gate + width, left)
            candidate = load(gates, gate + 2 * width, left)
            recalled, slope = load(gates, gate + 3 * width, left), load(dy, at, left)
            renewed = slope * (1.0 - update)
            inner = renewed * (1.0 - candidate * candidate)
            store(d_update, at, left, renewed * update * (load(state, in_state, left) - candidate))
            store(d_reset, at, left, inner * recalled * reset * (1.0 - reset))
            store(d_candidate, at, left, inner)
            store(d_recalled, at, left, inner * reset)
            store(d_state, in_state, left, slope * update)


@kernel
def scatter_add(
    first: Int, last: Int, ids: Ints, count: Int, dy: Floats, width: Int, table: Floats
) -> None:
    """A task is one vector of columns, so repeated ids add up in order on any threads."""
    for index in range(count):
        for j in range(first * LANES, last * LANES, LANES):
            at, left = ids[index] * width + j, width - j
            store(table, at, left, load(table, at, left) + load(dy, index * width + j, left))


@kernel
def sample(
    first: Int, last: Int, means: Floats, width: Int, gaussian: Int, key: Key, rows: Ints, y: Floats
) -> None:
    for row in range(first, last):
        for j in range(0, width, LANES):
            at, left, position = row * width + j, width - j, rows[row] * width + j
            mean = load(means, at, left)
            if gaussian:
                store(y, at, left, mean + standard_normal(key, position))
            else:
                store(y, at, left, where(fractions(key, position, HIGH_BITS) < mean, 1.0, 0.0))
