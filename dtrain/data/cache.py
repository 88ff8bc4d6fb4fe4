"""What is slow to get from a file, kept on disk: made once per host, however many processes ask.

An entry is the content, a JSON footer, and the footer's length in 8 bytes.
"""

import fcntl
import hashlib
import io
import json
import os
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO

from dtrain.config.cache import cache_folder
from dtrain.errors import InputError
from dtrain.version import VERSION

KEPT_SECONDS = 30 * 24 * 3600


def stamp_of(path: Path) -> str:
    """Changes with the file. Its start counts too, since a clock may not tick between writes."""
    with path.open("rb") as file:
        status, start = os.fstat(file.fileno()), zlib.crc32(file.read(1 << 20))
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {start}"


@contextmanager
def cached(
    source: Path, variant: object, stamp: str, write: Callable[[BinaryIO], Any]
) -> Iterator[tuple[BinaryIO, Any]]:
    """The file that `write` fills from `source`, and what it returns, which JSON must hold."""
    wanted = {"source": str(source.resolve()), "stamp": f"{VERSION} {stamp}"}
    name = hashlib.sha256(ascii((wanted["source"], variant)).encode()).hexdigest()[:32]
    path = cache_folder() / "data" / f"{name}.bin"
    with _writing_to(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # released by the system if its holder is killed
            if not wanted.items() <= (footer := _footer(path)).items():
                _prune(path.parent)
                footer = _fill(path, wanted, write)
            file = path.open("rb")
    with file:
        yield file, footer["about"]


def _fill(path: Path, wanted: dict[str, str], write: Callable[[BinaryIO], Any]) -> dict[str, Any]:
    part = path.with_suffix(".part")
    path.unlink(missing_ok=True)
    try:
        with part.open("w+b") as file:
            about = write(file)
            footer = json.dumps({**wanted, "about": about}).encode()
            file.write(footer + len(footer).to_bytes(8, "little"))
            file.flush()
            os.fsync(file)
        part.rename(path)
    except BaseException:
        part.unlink(missing_ok=True)
        raise
    return dict(json.loads(footer))


def _footer(path: Path) -> dict[str, Any]:
    """Empty if the entry is missing or damaged."""
    try:
        with path.open("rb") as file:
            file.seek(-8, os.SEEK_END)
            size = int.from_bytes(file.read(8), "little")
            file.seek(-8 - size, os.SEEK_END)
            return dict(json.loads(file.read(size)))
    except (OSError, ValueError, OverflowError):
        return {}


def _prune(folder: Path) -> None:
    """Remove the entries whose source is gone, or that nobody has asked for in a long time."""
    for path in folder.glob("*.lock"):
        entry = path.with_suffix(".bin")
        with suppress(OSError), path.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            idle = time.time() - path.stat().st_mtime
            source = _footer(entry).get("source")
            if idle > KEPT_SECONDS or not (source and Path(source).exists()):
                entry.unlink(missing_ok=True)
                path.with_suffix(".part").unlink(missing_ok=True)
                if idle > 60:  # Otherwise its opener may be about to lock it.
                    path.unlink()


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot keep decoded data in {folder}: {error.strerror}. "
            "Set DTRAIN_CACHE_DIR to a folder that has room and that you can write to."
        ) from None


def copy_up_to(stream: io.BufferedIOBase | IO[bytes], out: BinaryIO, limit: int) -> int:
    """Copy no more than a header promised, whatever an archive unpacks to."""
    copied = 0
    while block := stream.read(min(limit - copied, 1 << 20)):
        copied += out.write(block)
    return copied
