"""Calls of every kernel on awkward shapes. A case runs on any back end and returns its results."""

from collections.abc import Callable
from functools import partial

import numpy as np

from dtrain.kernels.protocol import (
    Array,
    Kernels,
    LrnParams,
    NormStatistics,
    ServerKernels,
    Update,
    Window,
)

KEY = 0xFEDCBA9876543210


class Inputs:
    """Seeded arrays, the same for each back end. `place` chooses where they lie."""

    def __init__(self, place: Callable[[Array], Array] = np.copy) -> None:
        self.random, self.place = np.random.default_rng(0), place

    def writable(self, *shape: int) -> Array:
        return self.place(self.random.standard_normal(shape, np.float32))

    def __call__(self, *shape: int) -> Array:
        return self.fixed(self.random.standard_normal(shape, np.float32))

    def fixed(self, values: Array) -> Array:
        placed = self.place(values)
        placed.flags.writeable = False
        return placed


def linear(batch: int, inputs: int, outputs: int, kernels: Kernels, new: Inputs) -> list[Array]:
    x, weight, dy = new(batch, inputs), new(outputs, inputs), new(batch, outputs)
    results = [kernels.linear(x, weight, bias) for bias in (new(outputs), None)]
    for accumulate in False, True:
        results += [new.writable(outputs, inputs), new.writable(outputs)]
        kernels.linear_weight_gradient(x, dy, results[-2], accumulate)
        kernels.bias_gradient(dy, results[-1], accumulate)
    return [*results, kernels.linear_input_gradient(dy, weight)]


def convolution(
    shape: tuple[int, ...], filters: int, window: Window, groups: int, kernels: Kernels, new: Inputs
) -> list[Array]:
    x, weight = new(*shape), new(filters, shape[3] // groups, *window.kernel)
    results = [kernels.convolve(x, weight, bias, window, groups) for bias in (new(filters), None)]
    dy = new(*results[0].shape)
    for accumulate in False, True:
        results += [new.writable(*weight.shape), new.writable(filters)]
        kernels.convolve_weight_gradient(x, dy, window, groups, results[-2], accumulate)
        kernels.bias_gradient(dy, results[-1], accumulate)
    return [*results, kernels.convolve_input_gradient(dy, weight, window, groups, shape)]


def pooling(shape: tuple[int, ...], window: Window, kernels: Kernels, new: Inputs) -> list[Array]:
    x = new.fixed(np.round(2 * new(*shape)) - 3)  # with ties, and mostly below the padding's zero
    y, places = kernels.max_pool(x, window)
    dy = new(*y.shape)
    return [
        y,
        kernels.max_pool_gradient(dy, places, window, shape),
        kernels.average_pool(x, window),
        kernels.average_pool_gradient(dy, window, shape),
    ]


def response_norm(
    shape: tuple[int, ...], lrn: LrnParams, kernels: Kernels, new: Inputs
) -> list[Array]:
    x, dy = new(*shape), new(*shape)
    y, saved = kernels.response_norm(x, lrn)
    return [y, kernels.response_norm_gradient(x, y, saved, dy, lrn)]


def activations(shape: tuple[int, ...], kernels: Kernels, new: Inputs) -> list[Array]:
    x, y, dy = new.fixed(4 * new(*shape)), new(*shape), new(*shape)
    return [
        *(kernels.relu(x, slope) for slope in (0.0, 0.1)),
        *(kernels.relu_gradient(y, dy, slope) for slope in (0.0, 0.1)),
        kernels.tanh(x, 0.66, 1.7),
        kernels.tanh_gradient(y, dy, 0.66, 1.7),
        kernels.sigmoid(x),
        kernels.sigmoid_gradient(y, dy),
        kernels.softmax(x),
        kernels.softmax_gradient(y, dy),
    ]


def loss(rows: int, classes: int, top_k: int, kernels: Kernels, new: Inputs) -> list[Array]:
    scores = new.fixed(np.round(new(rows, classes)) * 3 + 200)
    labels = new.fixed(new.random.integers(classes, size=rows))
    return [np.asarray(result) for result in kernels.softmax_loss(scores, labels, top_k, 0.25)]


def rankings(rows: int, classes: int, top_k: int, kernels: Kernels, new: Inputs) -> list[Array]:
    chances = new.fixed(np.abs(np.round(new(rows, classes) * 4)) / 16 + 0.125)
    labels = new.fixed(new.random.integers(classes, size=rows))
    results = [
        *kernels.likelihood_loss(chances, labels, False, 0.25),
        *kernels.likelihood_loss(chances, labels, True, 0.25),
        kernels.count_correct(chances, labels, top_k),
        kernels.best_indices(chances, top_k),
    ]
    return [np.asarray(result) for result in results]


def arithmetic(shape: tuple[int, ...], kernels: Kernels, new: Inputs) -> list[Array]:
    a, b, positive = new(*shape), new(*shape), new.fixed(np.exp(new(*shape)))
    return [
        *(combine(a, b) for combine in (kernels.subtract, kernels.multiply, kernels.divide)),
        kernels.affine(a, -0.7, 2),
        kernels.times_sign(a, new.fixed(np.round(b))),
        kernels.log(positive),
        kernels.exp(a),
        *(kernels.power(a, exponent) for exponent in (0, 2, 5, -1)),
        *(kernels.power(positive, exponent) for exponent in (0.5, -1.25)),
        kernels.add_bias(a, new(shape[-1])),
        kernels.row_sums(positive),
        kernels.fill_rows(new(shape[0], 1), shape),
        np.asarray(kernels.sum_of_squares(a)),
    ]


def batch_norm(shape: tuple[int, ...], kernels: Kernels, new: Inputs) -> list[Array]:
    x, dy, channels = new.fixed(2 * new(*shape) + 3), new(*shape), shape[-1]
    weight, statistics = (
        new(channels),
        NormStatistics(new(channels), new.fixed(new(channels) ** 2), 0.1),
    )
    parts = [kernels.moments(rows) for rows in (x[:1], x[:0], x[1:])]
    sums = new.fixed(np.abs(new(3, channels)) + 1)
    return [
        *kernels.moments(x),
        *kernels.merge_moments(parts),
        kernels.batch_norm(x, statistics, weight, new(channels)),
        *kernels.batch_norm_sums(x, dy, statistics),
        *(kernels.batch_norm_gradient(x, dy, statistics, weight, each) for each in (sums, None)),
    ]


def patches(shape: tuple[int, ...], window: Window, kernels: Kernels, new: Inputs) -> list[Array]:
    y = kernels.patches(new(*shape), window)
    return [y, kernels.patches_gradient(new(*y.shape), window, shape)]


def crops(shape: tuple[int, ...], size: int, kernels: Kernels, new: Inputs) -> list[Array]:
    places = new.random.integers([-3, -3, 0], [4, 4, 2], (shape[0], 3))
    return [kernels.crop(new(*shape), new.fixed(places), (size, size + 1), 0.5)]


def moves(shape: tuple[int, ...], kernels: Kernels, new: Inputs) -> list[Array]:
    x, record = new(*shape), shape[1:]
    octets = new.fixed(new.random.integers(256, size=shape, dtype=np.uint8))
    flat = kernels.flatten(x)
    return [
        flat,
        kernels.unflatten(new(*flat.shape), shape),
        kernels.zeros(shape),
        kernels.add([x]),
        kernels.add([x, new(*shape), new(*shape)]),
        kernels.add([octets.astype(np.int64)] * 2),
        *(kernels.concatenate([x, new(*shape)], axis) for axis in (0, -1)),
        *kernels.split(x, [1, 0, shape[-1] - 1], -1),
        *(kernels.normalise(records, new(*record), new(*record)) for records in (x, octets)),
    ]


def draws(shape: tuple[int, ...], kernels: Kernels, new: Inputs) -> list[Array]:
    x, rows = new(*shape), new.fixed(new.random.integers(10**6, size=shape[0]))
    uniform = new.writable(x.size)
    kernels.fill_uniform(uniform, KEY, 2**33 + 5, -0.5, 2.0)
    dropped = [kernels.dropout(x, ratio, KEY, rows, 3, shape[-1] + 9) for ratio in (0.0, 0.3)]
    return [uniform, *dropped]


def normal_draws(size: int, kernels: ServerKernels, new: Inputs) -> list[Array]:
    kernels.fill_normal(normal := new.writable(size), KEY, 7, 1.0, 3.0)
    return [normal]


def ids(shape: tuple[int, ...], width: int, kernels: Kernels, new: Inputs) -> list[Array]:
    found = kernels.as_ids(new.fixed(new.random.integers(7, size=shape).astype(np.float32)), 7)
    for wrong in -1, 7, 0.5, np.nan:
        assert kernels.as_ids(np.array([[0, wrong]], np.float32), 7) is None
    results = [found, kernels.one_hot(found, 7), kernels.look_up(new(7, width), found)]
    for accumulate in False, True:
        results.append(new.writable(7, width))
        kernels.look_up_gradient(found, new(*shape, width), results[-1], accumulate)
    return results


def gru(rows: int, width: int, first: int, kernels: Kernels, new: Inputs) -> list[Array]:
    terms, state = [new(rows, width) for _ in range(6)], new(rows, width + 2 * first)
    y, gates = kernels.gru(terms[:3], terms[3:], state, first)
    from_input, from_state, d_state = kernels.gru_gradient(gates, new(rows, width), state, first)
    return [y, *from_input, *from_state, d_state]


def samples(rows: int, width: int, kernels: Kernels, new: Inputs) -> list[Array]:
    means, places = new(rows, width), new.fixed(new.random.integers(10**6, size=rows))
    return [kernels.sample(means, gaussian, KEY, places) for gaussian in (False, True)]


def updaters(size: int, terms: int, kernels: ServerKernels, new: Inputs) -> list[Array]:
    gradients, value = [new(size) for _ in range(terms)], new(size)
    updates = [Update(gradients, value, new.writable(size), 0.1, 0.01, (-1, 1.5)) for _ in range(8)]
    signed = [new.writable(size) for _ in range(5)]
    positive = [new.place(new(size) ** 2) for _ in range(6)]
    kernels.update("sgd", updates[0], [0.0], None)
    kernels.update("sgd", updates[1], [0.9], signed[0])
    kernels.update("nesterov", updates[2], [0.9], signed[1])
    kernels.update("adagrad", updates[3], [0.8, 0.3, 1e-3], positive[0])
    kernels.update("adadelta", updates[4], [0.1, 1e-3], positive[1], positive[2])
    kernels.update("adam", updates[5], [0.1, 0.001, 18, 1e-3, 0], signed[2], positive[3])
    kernels.update("adam", updates[6], [0.1, 0.001, 18, 1e-3, 0.02], signed[3], positive[4])
    kernels.update("adamax", updates[7], [0.1, 0.7, 1e-3], signed[4], positive[5])
    return [update.new_value for update in updates] + signed + positive


def random_convolution(seed: int) -> tuple[tuple[int, ...], int, Window, int]:
    random = np.random.default_rng(seed)

    def pair(low: int, high: int) -> tuple[int, int]:
        return int(random.integers(low, high + 1)), int(random.integers(low, high + 1))

    window = Window(pair(1, 4), pair(1, 3), pair(0, 3), pair(1, 2))
    groups, (channels, filters) = int(random.choice([1, 1, 2, 3])), pair(1, 40)
    return (1 + seed % 3, *pair(7, 12), channels * groups), filters * groups, window, groups


# Ragged tiles and vectors, every scheme, and several blocks of tiles and of filters.
WINOGRAD_CONVOLUTIONS = [
    ((9, 18, 15, 37), 50, Window((3, 3), pad=(1, 1)), 1),
    ((3, 11, 13, 48), 33, Window((3, 3), pad=(3, 0)), 1),
    ((7, 4, 4, 130), 147, Window((3, 3), pad=(1, 1)), 1),
    ((19, 2, 2, 256), 150, Window((3, 3), pad=(1, 1)), 1),
    ((11, 14, 11, 32), 21, Window((5, 5), pad=(2, 1)), 1),
    ((4, 7, 8, 70), 90, Window((5, 5), pad=(2, 2)), 1),
    ((5, 12, 9, 90), 81, Window((3, 3), pad=(1, 1)), 3),
]
CONVOLUTIONS = [
    ((5, 28, 28, 1), 20, Window((5, 5)), 1),
    ((7, 12, 12, 20), 50, Window((5, 5)), 1),
    ((3, 16, 16, 3), 32, Window((5, 5), pad=(2, 2)), 1),
    ((9, 8, 8, 64), 150, Window((3, 3), pad=(1, 1)), 1),
    ((2, 9, 7, 128), 16, Window((1, 1), stride=(2, 2)), 1),
    ((2, 6, 6, 8), 8, Window((3, 3), pad=(1, 1)), 8),
    ((3, 9, 7, 37), 37, Window((3, 2), (2, 1), (1, 3), (1, 2)), 37),
    ((0, 4, 4, 2), 2, Window((3, 3)), 2),
    ((2, 6, 6, 4), 8, Window((3, 3)), 4),
    ((2, 5, 5, 70), 2200, Window((1, 1), pad=(1, 0)), 1),
    ((1, 1, 1, 1), 1, Window((1, 1)), 1),
    ((11, 40, 41, 50), 6, Window((3, 2), (2, 1)), 2),  # several blocks of images
    ((7, 40, 41, 22), 5, Window((4, 2), (1, 2), (2, 1), (2, 1)), 1),
    ((0, 6, 6, 3), 4, Window((3, 3), pad=(1, 1)), 1),
    *map(random_convolution, range(24)),
    *WINOGRAD_CONVOLUTIONS,
]
POOLINGS = [
    ((40, 24, 24, 20), Window((2, 2), (2, 2))),
    ((2, 8, 9, 50), Window((3, 3), (2, 2), ceil_mode=True)),
    ((2, 8, 7, 3), Window((3, 2), (2, 3), (1, 1), ceil_mode=True)),
    ((3, 7, 7, 1), Window((3, 3), (1, 1), (1, 1))),
    ((2, 9, 9, 33), Window((2, 2), (4, 3))),
    ((2, 5, 6, 16), Window((5, 6))),
    ((0, 4, 4, 3), Window((2, 2), (2, 2))),
]
RESPONSES = [
    (shape, LrnParams(size, 0.7, beta, 1.5, across))
    for shape, size in [
        ((2, 5, 4, 37), 5),
        ((1, 3, 2, 2), 7),
        ((2, 4, 5, 16), 4),
        ((0, 2, 2, 3), 3),
    ]
    for across in (True, False)
    for beta in (0.75, 0.6)
]
LINEARS = [
    *[(32, 800, 500), (1, 1, 1), (3, 50, 10), (17, 33, 97), (150, 130, 201), (50, 7, 3)],
    (70, 2100, 23),  # A batch that is too large for the cache.
]
SHAPES = [
    (1, 1),
    (3, 10),
    (5, 67),
    (0, 4),
    (0, 2, 2, 3),
    (2, 3, 5, 1),
    (3, 1, 4, 5),
    (30, 20, 21, 37),
]

Case = Callable[[ServerKernels, Inputs], list[Array]]
CASES: dict[str, Case] = {
    f"{function.__name__}-{index}": partial(function, *arguments)
    for function, settings in [
        (linear, [*LINEARS, (0, 5, 4), (3, 5, 0), (3, 0, 5)]),
        (convolution, CONVOLUTIONS),
        (pooling, POOLINGS),
        (response_norm, RESPONSES),
        (activations, [(shape,) for shape in SHAPES]),
        (arithmetic, [(shape,) for shape in SHAPES]),
        (batch_norm, [(shape,) for shape in SHAPES]),
        (rankings, [(32, 10, 1), (50, 37, 5), (3, 1, 1), (4, 3, 3), (0, 10, 1)]),
        (patches, [(shape, window) for shape, _, window, _ in CONVOLUTIONS[4:16]]),
        (crops, [((9, 8, 7, 3), 5), ((4, 3, 3, 37), 6), ((0, 2, 2, 1), 1)]),
        (moves, [(shape,) for shape in SHAPES]),
        (draws, [(shape,) for shape in SHAPES]),
        (loss, [(32, 10, 1), (50, 37, 5), (3, 1, 1), (4, 3, 9), (0, 10, 1), (500, 1000, 5)]),
        (ids, [((1,), 1), ((30,), 37), ((4, 3), 16), ((0,), 5)]),
        (gru, [(1, 1, 0), (5, 37, 0), (6, 19, 7), (0, 4, 1)]),
        (samples, [(1, 1), (9, 37), (0, 3)]),
        (normal_draws, [(0,), (1,), (335,), (466_200,)]),
        (updaters, [(0, 1), (1, 1), (37, 2), (1000, 5), (200_001, 2)]),
    ]
    for index, arguments in enumerate(settings)
}


# Those that every back end can run.
WORKER_CASES = {n: c for n, c in CASES.items() if not n.startswith(("normal_draws", "updaters"))}
