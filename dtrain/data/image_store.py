"""Records that are files of their own: images, or float32 tensors in H,W,C order."""

import hashlib
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from dtrain.data.array_store import ArrayStore, FileArray
from dtrain.data.cache import cached
from dtrain.data.classes import in_order, numbered
from dtrain.data.reading import Reading, check_shape, with_channels
from dtrain.data.survey import Batch, Store, Survey, blocks
from dtrain.errors import InputError, located
from dtrain.machine import usable_cores

# HEIC cannot be decoded, but a photo must be refused rather than passed over as a stray file.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".heic"),
)
GUESSED_SIDE = 64
_LOOKED_AT = 64
_WORTH_THREADS = 16 << 10  # The size of a file whose decoding outweighs Python's share.


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "@eaDir"))


def open_image_folder(path: Path, reading: Reading) -> Store:
    """A folder for each class. One with images but no such folders, or one image, is unlabelled."""
    if not path.is_dir():
        return open_files(path, [str(path)], None, (), reading)
    entries = [entry for entry in path.iterdir() if not is_hidden(entry.name)]
    found = {entry.name: _images_in(entry) for entry in entries if entry.is_dir()}
    if names := in_order(name for name, files in found.items() if files):
        files = [file for name in names for file in found[name]]
        return open_files(path, files, *numbered([n for n in names for _ in found[n]]), reading)
    if not (files := _images_in(path)):
        raise InputError(f"{path} has no images. Put them in one folder for each class.")
    return open_files(path, files, None, (), reading)


def _images_in(folder: Path) -> list[str]:
    def fail(error: OSError) -> None:
        raise error

    files = []
    for parent, folders, names in os.walk(folder, onerror=fail):
        folders[:] = in_order(name for name in folders if not is_hidden(name))
        images = (name for name in names if is_image(name) and not is_hidden(name))
        files += [f"{parent}/{name}" for name in in_order(images)]
    return files


def open_files(
    source: Path,
    files: Sequence[str],
    labels: NDArray[Any] | None,
    class_names: tuple[str, ...],
    reading: Reading,
) -> Store:
    store = _FileStore(files, labels, class_names, reading)
    if reading.once or store.holds_tensors:
        return store

    def decode(out: BinaryIO) -> None:
        reading.notify(f"Decoding the {len(files):,} images of {source}, once for this host.")
        for indices in blocks(store.survey):
            out.write(store.read(indices)[0].data)

    stamp = hashlib.sha256()
    for name in files:
        status = os.stat(name)  # noqa: PTH116 - a Path for each file would double the time
        stamp.update(ascii((name, status.st_size, status.st_mtime_ns, status.st_ino)).encode())
    variant = store.survey.shape, bool(reading.shape), reading.bgr
    with cached(source, variant, stamp.hexdigest(), decode) as (file, _):
        pixels = FileArray(file, 0, np.uint8, (len(files), *store.survey.shape))
    decoded = ArrayStore(pixels, labels, store.describe)
    decoded.survey = store.survey
    return decoded


class _FileStore:
    def __init__(
        self,
        files: Sequence[str],
        labels: NDArray[Any] | None,
        class_names: tuple[str, ...],
        reading: Reading,
    ) -> None:
        self._files, self._reading = files, reading
        self._labels = np.empty((len(files), 0), np.int64) if labels is None else labels
        size = Path(files[0]).stat().st_size
        self._threads = min(usable_cores(), 8) if size > _WORTH_THREADS else 1
        self.holds_tensors = not is_image(files[0])
        self._resizes = len(reading.shape) > 1
        if self.holds_tensors and not reading.shape:
            raise InputError(
                f"{files[0]} is not named like an image. If it holds raw float32 values in H,W,C "
                "order, give their shape as [C, H, W]."
            )
        given = self._resizes or self.holds_tensors
        shape = with_channels(reading.shape) if given else self._common_shape()
        check_shape(shape)
        self.survey = Survey(len(files), shape, int(labels is not None), class_names)

    def _common_shape(self) -> tuple[int, ...]:
        from dtrain.data.images import image_shape

        shapes = []
        for name in self._files[:: -(-len(self._files) // _LOOKED_AT)]:
            with located(name):
                shapes.append(image_shape(Path(name)))
        channels, sizes = max(shape[0] for shape in shapes), {shape[1:] for shape in shapes}
        self._resizes = self._reading.guess
        if len(sizes) == 1 or not self._resizes:
            return channels, *shapes[0][1:]
        self._reading.notify(
            f"The images differ in size, so they are resized to {GUESSED_SIDE} x {GUESSED_SIDE}. "
            "Choose another size with --shape."
        )
        return channels, GUESSED_SIDE, GUESSED_SIDE

    def describe(self, index: int) -> str:
        return self._files[index]

    def read(self, indices: NDArray[np.int64]) -> Batch:
        dtype = np.float32 if self.holds_tensors else np.uint8
        values = np.empty((len(indices), *self.survey.shape), dtype)
        decode = self._tensor if self.holds_tensors else self._image

        def fill(row: int) -> None:
            with located(name := self._files[indices[row]]):
                values[row] = decode(Path(name))

        with ThreadPoolExecutor(self._threads) as pool:
            list((pool.map if self._threads > 1 else map)(fill, range(len(indices))))
        return values.reshape(len(indices), math.prod(self.survey.shape)), self._labels[indices]

    def _image(self, path: Path) -> NDArray[Any]:
        from dtrain.data.images import decode_image

        shape = self.survey.shape
        pixels = decode_image(path, shape if self._resizes else (), self._reading.bgr)
        if pixels.shape[1:] != shape[1:] or len(pixels) > shape[0]:
            raise InputError(
                f"it is {list(pixels.shape)}, but {self._files[0]} is {list(shape)}. Give a shape "
                "to resize them all to, such as shape: [3, 64, 64] (--shape 3,64,64)."
            )
        return pixels

    def _tensor(self, path: Path) -> NDArray[Any]:
        shape = self.survey.shape
        try:
            if (size := path.stat().st_size) != 4 * math.prod(shape):
                raise InputError(
                    f"it has {size:,} bytes, but {list(shape)} float32 values take "
                    f"{4 * math.prod(shape):,}. Correct the file, or the shape."
                )
            return np.moveaxis(np.fromfile(path, "<f4").reshape(shape[1:] + shape[:1]), -1, 0)
        except OSError as error:
            raise InputError(f"it cannot be read: {error.strerror}.") from None
