"""The IDX files in which MNIST and Fashion-MNIST are published."""

import gzip
import math
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from dtrain.errors import InputError

_GZIP_MAGIC = b"\x1f\x8b"
_UINT8_MAGIC = b"\0\0\x08"


def decode_idx(content: bytes, dimensions: int) -> NDArray[np.uint8]:
    """The array in an IDX file of bytes, gzipped or not."""
    if content.startswith(_GZIP_MAGIC):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error):
            raise InputError("the gzip file is damaged or cut short. Fetch it again.") from None
    header = 4 + 4 * dimensions
    if len(content) < header or not content.startswith(_UINT8_MAGIC + bytes([dimensions])):
        raise InputError(f"this is not an IDX file of {dimensions}-D bytes. Fetch it again.")
    shape = struct.unpack_from(f">{dimensions}I", content, 4)
    if len(content) - header != math.prod(shape) or 0 in shape:
        raise InputError(
            f"the header says {' x '.join(map(str, shape))} values, but "
            f"{len(content) - header:,} follow. Fetch the file again."
        )
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)


def encode_idx(values: NDArray[np.uint8]) -> bytes:
    header = _UINT8_MAGIC + struct.pack(f">B{values.ndim}I", values.ndim, *values.shape)
    return header + values.tobytes()
