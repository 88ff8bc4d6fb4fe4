"""Anonymous files in memory."""

import ctypes
import os

MFD_CLOEXEC = 1


def memfd_create() -> int:
    """The descriptor of a new, empty one. Conda's Pythons lack `os.memfd_create`, so call libc."""
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"dtrain", MFD_CLOEXEC)
    if file < 0:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
    return file
