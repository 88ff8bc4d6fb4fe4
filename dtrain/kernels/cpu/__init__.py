"""The CPU back end: Numba kernels, compiled once per host. See docs/kernels.md."""

from collections.abc import Callable

from dtrain.kernels.cpu.backend import CpuKernels
from dtrain.kernels.cpu.cache import cached_build
from dtrain.kernels.cpu.library import Library
from dtrain.kernels.protocol import ServerKernels


def load_kernels(threads: int = 1, on_compile: Callable[[], None] = lambda: None) -> ServerKernels:
    """Load the kernels from the cache. `on_compile` is called first if they must be compiled."""
    return CpuKernels(Library(cached_build(on_compile), threads))
