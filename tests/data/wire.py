"""Protobuf and kvfile bytes spelt out by their formats, with no help from dtrain's schema."""

import struct

import numpy as np


def varint(number):
    number = int(number) % 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    if isinstance(value, str | bytes):
        content = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(content)) + content
    return varint(number << 3) + varint(value)


def floats(number, values):
    return field(number, np.asarray(values, "<f4").tobytes())


def kvfile(*values):
    return b"".join(struct.pack("<QcQ", 1, b"k", len(value)) + value for value in values)


def singa_record(pixels, label):
    shape = b"".join(field(1, size) for size in pixels.shape)
    return shape + field(2, label) + field(3, pixels.tobytes())


def singa_checkpoint(params):
    return b"".join(
        field(3, 7)
        + field(4, name)
        + field(5, b"".join(field(1, n) for n in x.shape) + floats(2, x))
        for name, x in params.items()
    )


def caffe_blob(x, legacy=False):
    if legacy:
        sizes = (1, 1, 1, *x.shape)[-4:]
        return b"".join(map(field, range(1, 5), sizes)) + floats(5, x)
    return field(7, field(1, b"".join(map(varint, x.shape)))) + floats(5, x)


def caffe_layer(name, blobs, generation=2, kind="", bottom="x"):
    if generation == 2:
        about = field(1, name) + field(2, kind) + field(3, bottom) + field(4, "x")
        return field(100, about + b"".join(field(7, caffe_blob(x)) for x in blobs))
    if generation == 1:
        return field(2, field(4, name) + b"".join(field(6, caffe_blob(x, True)) for x in blobs))
    inner = field(1, name) + b"".join(field(50, caffe_blob(x, True)) for x in blobs)
    return field(2, field(1, inner))
