import mmap
from pathlib import Path


def resident_bytes() -> int:
    """Of this process, with the shared memory that it has touched."""
    return int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
