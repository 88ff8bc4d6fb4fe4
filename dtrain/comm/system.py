"""Linux calls that Python's library lacks."""

import ctypes
import mmap
import os
import signal
from pathlib import Path

MFD_CLOEXEC = 1
PR_SET_PDEATHSIG = 1


def memfd_create() -> int:
    """A new, empty file in memory. Conda's Pythons lack `os.memfd_create`, so call libc."""
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"dtrain", MFD_CLOEXEC)
    if file < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return file


def when_parent_ends(send: signal.Signals) -> None:
    """Have the kernel send this process a signal when its parent ends."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, send)


def resident_bytes() -> int:
    """The memory of this process, with the shared memory that it has touched."""
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
