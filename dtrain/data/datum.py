"""Caffe's Datum: one labelled array as bytes."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from dtrain.errors import InputError
from dtrain.proto.records_pb2 import Datum

_NOT_A_DATUM = "it is not a Caffe Datum. Rebuild the store with one Datum in each value."
_NOT_ENCODED = Datum(encoded=False).SerializeToString()
_MAX_ENDINGS = 1 << 16


class Record(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    content: bytes
    label: int


def decode_datum(value: bytes) -> Record:
    try:
        datum = Datum.FromString(value)
    except DecodeError:
        raise InputError(_NOT_A_DATUM) from None
    if datum.encoded:
        raise InputError("it is an encoded image. Rebuild the store with raw pixels.")
    if content := datum.data:
        dtype, count = "uint8", len(content)
    elif count := len(datum.float_data):
        dtype, content = "float32", np.asarray(datum.float_data, np.float32).tobytes()
    else:
        raise InputError(_NOT_A_DATUM)
    shape = _shape(datum.channels, datum.height, datum.width, count)
    return Record(shape, dtype, content, datum.label)


@lru_cache(maxsize=64)
def _shape(channels: int, height: int, width: int, count: int) -> tuple[int, ...]:
    if channels == height == width == 0:
        return (count,)
    shape = (channels or 1, height or 1, width or 1)
    if math.prod(shape) != count or min(shape) < 0:
        raise InputError(f"it has shape {list(shape)} but {count} values. Rebuild the store.")
    return (count,) if shape[0] == count else shape


class BatchDecoder:
    """Decodes Datums that must have the shape and type of the first."""

    def __init__(self, first: bytes) -> None:
        self.shape, self.dtype, pixels, _ = decode_datum(first)
        datum = Datum.FromString(first)
        datum.ClearField("label")
        datum.ClearField("float_data")
        datum.ClearField("encoded")
        datum.DiscardUnknownFields()
        # Most Datums are the same header, pixels, and one of a few endings that hold the label.
        # Recognising those takes half the time of parsing them.
        self._end = datum.ByteSize()
        self._header = datum.SerializeToString()[: -len(pixels)] if datum.data else None
        self._labels_by_ending: dict[bytes, int] = {}

    def append(self, value: bytes, content: bytearray) -> int:
        """Add the Datum's values to `content`, and return its label."""
        header, ending = self._header, value[self._end :]
        if header and value.startswith(header) and ending in self._labels_by_ending:
            content += value[len(header) : self._end]
            return self._labels_by_ending[ending]
        shape, dtype, values, label = decode_datum(value)
        if (shape, dtype) != (self.shape, self.dtype):
            raise InputError(
                f"it is {dtype} of shape {list(shape)}, but the first is {self.dtype} of shape "
                f"{list(self.shape)}. Rebuild the store with records of one size and type."
            )
        if len(self._labels_by_ending) < _MAX_ENDINGS:
            plain = Datum(label=label).SerializeToString()
            self._labels_by_ending[plain] = self._labels_by_ending[plain + _NOT_ENCODED] = label
        content += values
        return label


def encode_datum(values: NDArray[Any], label: int) -> bytes:
    if values.ndim not in (1, 3) or not values.size or values.dtype not in (np.uint8, np.float32):
        raise InputError(
            "a record must be uint8 or float32 of shape [C, H, W] or [D], "
            f"not {values.dtype} of shape {list(values.shape)}."
        )
    channels, height, width = (*values.shape, 1, 1)[:3]
    datum = Datum(channels=channels, height=height, width=width, label=int(label))
    if values.dtype == np.uint8:
        datum.data = values.tobytes()
    else:
        datum.float_data.extend(values.ravel().tolist())
    return datum.SerializeToString()
