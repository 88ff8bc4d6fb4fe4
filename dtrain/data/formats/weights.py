"""Reads trained params from SINGA checkpoints and Caffe models."""

import re
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
from google.protobuf.message import DecodeError, Message
from numpy.typing import NDArray

from dtrain.data.formats.records import blob_array, shaped
from dtrain.errors import InputError, located
from dtrain.proto.records_pb2 import CaffeModel, SingaCheckpoint

Blob: TypeAlias = NDArray[np.float32]
M = TypeVar("M", bound=Message)

MAX_BYTES = 2**31 - 1  # Protobuf's limit.


def singa_files(folder: Path) -> list[Path]:
    """Every worker's file of the last step in a SINGA workspace or its checkpoint folder."""
    steps: dict[int, list[Path]] = {}
    for path in sorted([*folder.glob("step*"), *folder.glob("checkpoint/step*")]):
        if found := re.fullmatch(r"step([0-9]+)-worker[0-9]+(\.bin)?", path.name):
            steps.setdefault(int(found[1]), []).append(path)
    return steps[max(steps)] if steps else []


def singa_params(path: Path) -> dict[str, Blob]:
    """By name, without the "0#" of v0.3."""
    checkpoint = _parsed(path, SingaCheckpoint)
    if not checkpoint.name or len(checkpoint.name) != len(checkpoint.blob):
        raise _unknown(path)
    params = {}
    for name, blob in zip(map(_text, checkpoint.name), checkpoint.blob, strict=True):
        with located(f'{path}, param "{name}"'):
            params[re.sub(r"^[0-9]+#", "", name)] = shaped(blob.data, tuple(blob.shape))
    return params


def caffe_layers(path: Path) -> dict[str, list[Blob]]:
    """The blobs of each layer that has any. A BatchNorm and its Scale come as one batch norm."""
    model = _parsed(path, CaffeModel)
    older = [layer.layer if layer.HasField("layer") else layer for layer in model.layers]
    entries: list[Any] = [*older, *model.layer]
    layers = {}
    for layer in entries:
        if layer.blobs:
            with located(f'{path}, layer "{_text(layer.name)}"'):
                layers[_text(layer.name)] = [blob_array(blob) for blob in layer.blobs]
    if not layers:
        raise _unknown(path)
    for layer, following in zip(model.layer, [*model.layer[1:], CaffeModel.Layer()], strict=False):
        if layer.type == "BatchNorm" and len(layer.blobs) == 3:
            is_scaled = following.type == "Scale" and following.bottom == layer.top
            scale = layers.pop(_text(following.name), []) if is_scaled else []
            if len(statistics := layers.get(_text(layer.name), [])) == 3:
                layers[_text(layer.name)] = _batch_norm(statistics, scale)
    return layers


def _batch_norm(statistics: list[Blob], scale: list[Blob]) -> list[Blob]:
    """Weight, bias, mean and variance. Caffe keeps the last two as sums, and their count."""
    mean, variance, count = statistics
    plain = [np.ones_like(mean), np.zeros_like(mean)]
    with np.errstate(all="ignore"):
        factor = 1 / count.flat[0] if count.flat[0] else 0
        return [*scale, *plain[len(scale) :], mean * factor, variance * factor]


def _parsed(path: Path, kind: type[M]) -> M:
    if path.stat().st_size > MAX_BYTES:
        raise _unknown(path)
    try:
        return kind.FromString(path.read_bytes())
    except DecodeError:
        raise _unknown(path) from None


def _text(name: str | bytes) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else name


def _unknown(path: Path) -> InputError:
    return InputError(
        f"{path} is not a whole .safetensors file, .caffemodel or SINGA checkpoint. Copy it "
        "again, or save it as safetensors."
    )
