"""NumPy's .npy files, and the .npz archives of them. Nothing is ever unpickled."""

import io
import math
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO, NamedTuple

import numpy as np
from numpy.lib import format as npy_format

from dtrain.data.cache import cached, copy_up_to
from dtrain.data.dataset_info import check_shape
from dtrain.data.formats.array_store import FileArray, Rows
from dtrain.errors import InputError, located

_MAX_HEADER_BYTES = 10_000


class _Header(NamedTuple):
    """The shape, order and type of the array in a .npy file."""

    shape: tuple[int, ...]
    is_fortran: bool
    dtype: str

    def check(self, found: int) -> None:
        if found < self.size:
            raise InputError(f"it is cut short: {found:,} of {self.size:,} bytes. Save it again.")

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def array(self, file: BinaryIO, offset: int) -> Rows:
        if self.is_fortran and self.size:  # As pandas gives them. A row is then spread all over.
            return np.memmap(file, self.dtype, "r", offset, tuple(self.shape), "F")
        return FileArray(file, offset, self.dtype, tuple(self.shape))


def npy_array(path: Path) -> Rows:
    with located(str(path)), path.open("rb") as file:
        header = _header(file)
        header.check(path.stat().st_size - file.tell())
        return header.array(file, file.tell())


def npz_names(path: Path) -> list[str]:
    with located(str(path)), _archive(path) as archive:
        return [name[:-4] for name in archive.namelist() if name.endswith(".npy")]


def npz_array(path: Path, name: str) -> Rows:
    def unzip(out: BinaryIO) -> _Header:
        with _archive(path) as archive, archive.open(f"{name}.npy") as member:
            header = _header(member)
            header.check(archive.getinfo(f"{name}.npy").file_size)
            header.check(copy_up_to(member, out, header.size))
        return header

    with located(f'{path}, array "{name}"'), cached(path, name, unzip) as found:
        return _Header(*found[1]).array(found[0], 0)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(f"this is not a whole .npz file ({error}). Save it again.") from None


def _header(file: IO[bytes]) -> _Header:
    try:
        # NumPy would allocate whatever length the header claims to have.
        length = file.read(2 if npy_format.read_magic(file)[0] == 1 else 4)
        text = file.read(min(int.from_bytes(length, "little"), _MAX_HEADER_BYTES))
        with warnings.catch_warnings(action="ignore"):  # Of files that Python 2 wrote.
            header = io.BytesIO(length.ljust(4, b"\0") + text)
            shape, is_fortran, dtype = npy_format.read_array_header_2_0(header)
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise InputError("this is not a .npy file of numbers. Save it with numpy.save.") from None
    if dtype.kind not in "biufSU" or not dtype.itemsize:
        raise InputError(
            f"it holds values of type {dtype}. Save it with .astype('float32'), or .astype(str) "
            "for the names of classes."
        )
    if not shape or shape[0] < 0:
        raise InputError(f"it has shape {list(shape)}. Save one row for each record.")
    check_shape(shape[1:])
    return _Header(shape, is_fortran, dtype.str)
