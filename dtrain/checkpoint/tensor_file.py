"""Safetensors files, read and written a few rows at a time so that no model has to fit memory."""

import json
import math
import struct
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from dtrain.errors import InputError
from dtrain.kernels.protocol import Array
from dtrain.ps.params import FLOAT_BYTES

Shapes = Mapping[str, tuple[int, ...]]


class TensorWriter:
    """Streams tensors into a safetensors file. The library can only write one from memory."""

    def __init__(self, path: Path, shapes: Shapes) -> None:
        entries, end = {}, 0
        for name, shape in shapes.items():
            start, end = end, end + math.prod(shape) * FLOAT_BYTES
            entries[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
        header = json.dumps(entries).encode()
        header += b" " * (-len(header) % 8)
        self.file, self.crc32 = path.open("wb"), 0
        self.append(struct.pack("<Q", len(header)) + header)

    def append(self, data: bytes | memoryview) -> None:
        """Add the next bytes of the tensors, in their order."""
        self.file.write(data)
        self.crc32 = zlib.crc32(data, self.crc32)


def file_crc32(path: Path) -> int:
    crc32 = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc32 = zlib.crc32(block, crc32)
    return crc32


def read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    try:
        with safe_open(path, "numpy") as file:
            return {name: tuple(file.get_slice(name).get_shape()) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file ({error}). Save it again."
        ) from None


def read_rows(path: Path, name: str, rows: range) -> Array:
    # Opened each time, since the pages of an open file count as this process's memory.
    with safe_open(path, "numpy") as file:
        tensor = file.get_slice(name)
        if (dtype := tensor.get_dtype()) not in ("F16", "F32", "F64"):
            raise InputError(f'{path}: "{name}" is stored as {dtype}. Save it as float32.')
        return np.asarray(tensor[rows.start : rows.stop], np.float32)
