"""Load the compiled kernels and call them, on several threads when the work repays it."""

import ctypes
import math
import struct
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from dtrain.kernels.cpu.cache import Build
from dtrain.kernels.cpu.target import LANES, target_machine
from dtrain.kernels.protocol import Array

LINE_FLOATS = 16
"""Floats in a cache line."""

ALIGNED_FROM = 1024

WORK_PER_THREAD = 200_000
"""The least work that is worth waking a thread for, in units as long as copying a float."""

_ENTRY = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)
_ARRAY_TYPES: dict[str, np.dtype[Any]] = {
    "F": np.dtype(np.float32),
    "I": np.dtype(np.int64),
    "B": np.dtype(np.uint8),
}
_FLOAT = _ARRAY_TYPES["F"]

# `array.ctypes.data` takes microseconds; NumPy's C ABI keeps that address after the header.
_DATA_FIELD = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def empty(*shape: int) -> Array:
    """Uninitialised floats. A large array starts on a cache line, so no vector straddles two."""
    size = math.prod(shape)
    if size < ALIGNED_FROM:
        return np.empty(shape, _FLOAT)
    room = np.empty(size + LINE_FLOATS, _FLOAT)
    skipped = -_word_at(id(room) + _DATA_FIELD).value % (4 * LINE_FLOATS)
    return np.ndarray(shape, _FLOAT, room, skipped)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def odd_lines(floats: int) -> int:
    """Round up to an odd number of lines. Rows so far apart spread over all the cache's sets."""
    return (ceil_div(floats, LINE_FLOATS) | 1) * LINE_FLOATS


def _checked_address(array: Array | None, dtype: np.dtype[Any]) -> int:
    if array is None:
        return 0
    if array.dtype != dtype or not array.flags.c_contiguous:
        raise TypeError(f"expected C-contiguous {dtype}, not {array.dtype} by {array.strides}")
    return _word_at(id(array) + _DATA_FIELD).value


class _Entry:
    """One kernel's entry point, which takes the arguments packed into 8 bytes each."""

    def __init__(self, location: int, codes: str) -> None:
        self.call = _ENTRY(location)
        self.pack = struct.Struct("".join(code if code in "qQd" else "Q" for code in codes)).pack
        self.arrays = [(i, _ARRAY_TYPES[c]) for i, c in enumerate(codes) if c in _ARRAY_TYPES]


class Library:
    """The kernels of `native/`, by name. Each does a range of tasks that share no output."""

    def __init__(self, build: Build, threads: int) -> None:
        self.threads = threads
        self._pool = ThreadPoolExecutor(max(1, threads - 1), thread_name_prefix="kernel")
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(build.object_code))
        self._engine.finalize_object()
        self._entries = {
            name: _Entry(self._engine.get_function_address(f"dtrain_{name}"), codes)
            for name, codes in build.signatures.items()
        }

    def run(self, name: str, tasks: int, work: int, *arguments: Any) -> None:
        entry = self._entries[name]
        words = list(arguments)
        for index, dtype in entry.arrays:
            words[index] = _checked_address(words[index], dtype)
        packed = entry.pack(*words)
        shares = min(self.threads, tasks, work // WORK_PER_THREAD)
        if shares <= 1:
            entry.call(packed, 0, tasks)
            return
        cuts = [tasks * share // shares for share in range(shares + 1)]
        others = [self._pool.submit(entry.call, packed, *cuts[i : i + 2]) for i in range(1, shares)]
        try:
            entry.call(packed, 0, cuts[1])
        finally:
            wait(others)  # even when interrupted, since they write to the caller's arrays

    def map(self, name: str, size: int, *arguments: Any) -> None:
        """Run an element-wise kernel, whose tasks are the vectors in `size` floats."""
        self.run(name, ceil_div(size, LANES), size, size, *arguments)


def address_table(arrays: Sequence[Array], size: int) -> Array:
    """Where each of several arrays of `size` floats lies. The caller keeps them alive."""
    require_size(size, *arrays)
    return np.array([_checked_address(array, _FLOAT) for array in arrays], np.int64)


def require_size(size: int, *arrays: Array | None) -> None:
    """Kernels trust their sizes, so a caller's slip has to stop here."""
    for array in arrays:
        if array is not None and array.size != size:
            raise ValueError(f"expected {size} values, not an array of shape {array.shape}")
