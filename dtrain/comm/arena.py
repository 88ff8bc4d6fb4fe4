"""The memory in which tensors that travel lie."""

import mmap
import os

import numpy as np
from numpy.typing import DTypeLike

from dtrain.comm.system import memfd_create
from dtrain.kernels.protocol import Array


class Arena:
    """A sparse, nameless file: only pages in use take memory, and no kill can leak them."""

    def __init__(self, size: int, shared_file: int | None = None) -> None:
        size = max(size, mmap.PAGESIZE)
        file = memfd_create() if shared_file is None else shared_file
        os.ftruncate(file, size)
        self.memory = memoryview(mmap.mmap(file, size))
        os.close(file)

    def floats(self, span: tuple[int, int]) -> Array:
        offset, nbytes = span
        return np.frombuffer(self.memory[offset : offset + nbytes], np.float32)

    def array(self, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.ndarray(shape, dtype, self.memory, offset)
