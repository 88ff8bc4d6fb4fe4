"""CPU kernels for ids, GRUs and RBMs."""

from collections.abc import Sequence

import numpy as np

from dtrain.kernels.cpu.library import Library, ceil_div, empty, require_size
from dtrain.kernels.cpu.target import LANES
from dtrain.kernels.protocol import Array

GATE_WORK = 8
"""A value's three transcendentals, in units as long as copying a float."""


class SequenceKernels:
    """The part of `CpuKernels` that looks up ids, steps a GRU and samples units."""

    _library: Library

    def as_ids(self, x: Array, count: int) -> Array | None:
        fits = ((x >= 0) & (x < count) & (x == np.floor(x))).all()
        return x.astype(np.int64) if fits else None

    def one_hot(self, ids: Array, count: int) -> Array:
        y = np.zeros((ids.size, count), np.float32)
        y[np.arange(ids.size), ids.ravel()] = 1
        return y.reshape(*ids.shape, count)

    def look_up(self, table: Array, ids: Array) -> Array:
        return table.take(ids, 0)

    def look_up_gradient(self, ids: Array, dy: Array, out: Array, accumulate: bool) -> None:
        count, width = out.shape
        require_size(ids.size * width, dy)
        if ids.size and not 0 <= ids.min() <= ids.max() < count:
            raise ValueError(f"expected ids below {count}, not {ids.min()} to {ids.max()}")
        if not accumulate:
            out.fill(0)
        tasks = ceil_div(width, LANES)
        self._library.call("scatter_add", tasks, dy.size, ids, ids.size, dy, width, out)

    def gru(
        self, from_input: Sequence[Array], from_state: Sequence[Array], state: Array, first: int
    ) -> tuple[Array, Array]:
        rows, width = from_input[0].shape
        require_size(rows * width, *from_input, *from_state)
        y, gates = empty(rows, width), empty(rows, 4, width)
        arguments = *from_input, *from_state, *_window(state, rows, first, width), gates, y
        self._library.call("gru", rows, y.size * GATE_WORK, width, *arguments)
        return y, gates

    def gru_gradient(
        self, gates: Array, dy: Array, state: Array, first: int
    ) -> tuple[list[Array], list[Array], Array]:
        rows, width = dy.shape
        require_size(4 * dy.size, gates)
        update, reset, candidate, recalled = results = list(empty(4, rows, width))
        d_state = empty(*state.shape)
        arguments = gates, dy, *_window(state, rows, first, width), *results, d_state
        self._library.call("gru_gradient", rows, gates.size, width, *arguments)
        return [update, reset, candidate], [update, reset, recalled], d_state

    def sample(self, means: Array, gaussian: bool, key: int, rows: Array) -> Array:
        require_size(len(means), rows)
        y = empty(*means.shape)
        arguments = means, means.shape[1], gaussian, key % 2**64, rows, y
        self._library.call("sample", len(y), y.size, *arguments)
        return y


def _window(state: Array, rows: int, first: int, width: int) -> tuple[Array, int, int]:
    if len(state) != rows or not 0 <= first <= state.shape[1] - width:
        raise ValueError(f"a state of {state.shape} lacks {rows} x {width} values from {first}")
    return state, state.shape[1], first
