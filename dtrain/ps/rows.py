"""One server's share of a sparse table. It does no I/O.

There is one copy of each row, which updates overwrite. Two earlier versions can still be had,
from the old values of the rows that changed since: the one before the newest, for a step that is
done again, and that of a checkpoint which is being written.
"""

import mmap
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array, Kernels
from dtrain.optim.initialisers import initialise
from dtrain.optim.updaters import Updater, state_names
from dtrain.ps.params import ParamSpec
from dtrain.ps.stripes import Stripes

# A checkpoint's old rows may take this much of a share, or this many bytes if that is more.
KEPT_SHARE, KEPT_BYTES = 1 / 16, 64 << 20

# Distinct rows in ascending order, and a vector for each.
RowVectors = tuple[Array, Array]


def sum_by_row(kernels: Kernels, terms: Sequence[RowVectors]) -> RowVectors:
    """Each row's vectors are added in the order of the terms."""
    if len(terms) == 1:
        return terms[0]
    rows, places = np.unique(np.concatenate([rows for rows, _ in terms]), return_inverse=True)
    vectors = np.concatenate([vectors for _, vectors in terms])
    sums = kernels.zeros((len(rows), vectors.shape[1]))
    kernels.look_up_gradient(kernels.upload(places), kernels.upload(vectors), sums, True)
    return rows, kernels.download(sums)


def find_rows(held: Array, wanted: Array) -> tuple[Array, Array]:
    """Which of the wanted rows are among the ascending rows that are held, and where those lie."""
    at = np.searchsorted(held, wanted)
    found = at < len(held)
    found[found] = held[at[found]] == wanted[found]
    return found, at[found]


def lazy_zeros(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
    """Only the small pages that are written take memory. NumPy would ask for huge ones."""
    nbytes = max(int(np.prod(shape)) * np.dtype(dtype).itemsize, 1)
    return np.ndarray(shape, dtype, mmap.mmap(-1, nbytes, mmap.MAP_PRIVATE))


class _Overwritten:
    """The rows that training has changed since a checkpoint's step, as they were then."""

    def __init__(self, step: int, arrays: Sequence[Array]) -> None:
        self.step, self.count, rows = step, 0, len(arrays[0])
        self.slots = lazy_zeros((rows,), np.min_scalar_type(rows))  # From 1; 0 if unchanged.
        self.arrays = [lazy_zeros(array.shape) for array in arrays]

    def keep(self, places: Array, arrays: Sequence[Array], first_needed: int) -> None:
        new = np.flatnonzero((places >= first_needed) & (self.slots[places] == 0))
        start, self.count = self.count, self.count + len(new)
        self.slots[places[new]] = np.arange(start, self.count) + 1
        for kept, array in zip(self.arrays, arrays, strict=True):
            kept[start : self.count] = array[new]

    def restore(self, places: slice, arrays: Sequence[Array]) -> None:
        changed = np.flatnonzero(slots := self.slots[places])
        for kept, array in zip(self.arrays, arrays, strict=True):
            array[changed] = kept[slots[changed] - 1]


class Share:
    def __init__(
        self, spec: ParamSpec, stripes: Stripes, number: int, updater: Updater, version: int
    ) -> None:
        self.spec, self.stripes, self.number, self.updater = spec, stripes, number, updater
        shape, states = (stripes.size(number), spec.row_size), state_names(updater.conf)
        self.arrays = [np.zeros(shape, np.float32) for _ in range(1 + len(states))]
        self.version = version
        self.previous: RowVectors | None = None  # What the last update overwrote.
        self.overwritten: _Overwritten | None = None
        self.taken = (-1, 0)  # A checkpoint's step, and the places that it has got.

    def initialise(self, seed: int) -> None:
        spec, key = self.spec, random_key(seed, "init", self.spec.name)
        for stripe in self.stripes.numbers(self.number):
            out = self.arrays[0][self.stripes.places_of(stripe)].reshape(-1)
            start = self.stripes.rows_of(stripe).start * spec.row_size
            initialise(self.updater.kernels, out, spec.init, spec.shape, key, start)

    def load(self, stripe: int, data: bytes) -> None:
        """Take a stripe's values, and the updater's state if that follows them."""
        targets = [array[self.stripes.places_of(stripe)] for array in self.arrays]
        given = np.frombuffer(data, np.float32).reshape(-1, *targets[0].shape)
        for target, values in zip(targets, given, strict=False):
            target[:] = values

    def read(self, places: Array, version: int | None, out: Array) -> None:
        """The newest version of these rows, unless the one before it is named."""
        self.arrays[0].take(places, 0, out, "clip")  # Any other mode goes through a buffer.
        if self.previous and version == self.version - 1:
            found, at = find_rows(self.previous[0], places)
            out[found] = self.previous[1][at]

    def apply(self, step: int, gradients: Sequence[RowVectors]) -> None:
        """Make the next version. Rows that have no gradient stay, and so does their state."""
        places, total = sum_by_row(self.updater.kernels, gradients)
        value, *state = old = [array.take(places, 0) for array in self.arrays]
        if kept := self.overwritten:
            kept.keep(places, old, self.taken[1] if self.taken[0] == kept.step else 0)
        self.version, self.previous = self.version + 1, (places.copy(), value)
        if not len(places):
            return
        new, spec = np.empty_like(value), self.spec
        flat = [array.reshape(-1) for array in (total, value, new, *state)]
        self.updater.apply(step, flat[:1], flat[1], flat[2], flat[3:], spec.lr_scale, spec.wd_scale)
        for array, rows in zip(self.arrays, (new, *state), strict=True):
            array[places] = rows

    def preserve(self, step: int) -> None:
        self.overwritten = _Overwritten(step, self.arrays)

    def take(self, stripe: int, step: int) -> list[Array]:
        """A stripe's values and state at a checkpoint's step. Stripes are taken in order."""
        places = self.stripes.places_of(stripe)
        arrays, self.taken = [array[places].copy() for array in self.arrays], (step, places.stop)
        if self.overwritten and self.overwritten.step == step:
            self.overwritten.restore(places, arrays)
        return arrays

    def is_burdened_by(self, step: int | None) -> bool:
        """Whether it keeps as many old rows for this step's checkpoint as it may."""
        if not (kept := self.overwritten) or kept.step != step:
            return False
        row_bytes = sum(array[0].nbytes for array in self.arrays)
        return kept.count > max(len(kept.slots) * KEPT_SHARE, KEPT_BYTES / row_bytes)

    def is_last(self, stripe: int) -> bool:
        return stripe == self.stripes.numbers(self.number)[-1]

    def release(self, step: int) -> None:
        """The checkpoint needs nothing more."""
        self.taken = (-1, 0) if self.taken[0] == step else self.taken
        if self.overwritten and self.overwritten.step == step:
            self.overwritten = None
