"""From an image file's bytes to pixels."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from dtrain.data.reading import check_shape, with_channels
from dtrain.errors import InputError

MAX_PIXELS = 80_000_000
MAX_BYTES = 256_000_000
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_ORIENTATION = 0x0112

# Pillow warns of damaged metadata, which does no harm, and of sizes that are refused anyway.
warnings.filterwarnings("ignore", module=r"PIL\.")


def image_shape(source: bytes | Path) -> tuple[int, int, int]:
    """(C, H, W) when upright, without decoding it."""
    with _opened(source) as image:
        turned = image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
        width, height = image.size[::-1] if turned else image.size
        return _channels(image), height, width


def decode_image(source: bytes | Path, shape: tuple[int, ...], bgr: bool) -> NDArray[np.uint8]:
    """Upright, on white where it is transparent, as (C, H, W); stretched to `shape` if given."""
    shape = with_channels(shape) if len(shape) > 1 else ()
    if shape and shape[0] not in (1, 3):
        raise InputError(f"shape is {list(shape)}, but images have 1 or 3 channels. Correct it.")
    with _opened(source) as image:
        channels = shape[0] if shape else _channels(image)
        if shape:
            image.draft(None, (2 * max(shape[1:]),) * 2)  # A JPEG then decodes at a lower scale.
        else:
            check_shape((channels, image.height, image.width))
        ImageOps.exif_transpose(image, in_place=True)
        image = _opaque(image).convert("L" if channels == 1 else "RGB")
        if shape:
            image = image.resize((shape[2], shape[1]), Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)
    return pixels[::-1] if bgr else pixels


def resize(record: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """A (C, H, W) record as `decode_image` would have made it, in its own type."""
    if len(record) != shape[0] == 1:
        if record.dtype == np.uint8:
            record = np.asarray(Image.fromarray(record.transpose(1, 2, 0)).convert("L"))[None]
        else:
            record = np.tensordot(np.array([[0.299, 0.587, 0.114]], np.float32), record, 1)
    size = shape[2], shape[1]
    planes = [Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR) for plane in record]
    return np.broadcast_to(np.stack([np.asarray(plane) for plane in planes]), shape)


def _channels(image: Image.Image) -> int:
    return 1 if image.mode in ("1", "L", "LA", "I", "F") or image.mode.startswith("I;") else 3


def _opaque(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise InputError("its pixels are floats. Save it with 8 or 16 bits, or as a .npy file.")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8 instead of scaling them.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


@contextmanager
def _opened(source: bytes | Path) -> Iterator[Image.Image]:
    too_large = InputError(f"it is past the limit of {MAX_PIXELS:,} pixels. Scale it down.")
    try:
        # From a file, Pillow would allocate whatever length a damaged chunk claims to have.
        if isinstance(source, Path) and source.stat().st_size > MAX_BYTES:
            raise InputError(f"it is past the limit of {MAX_BYTES:,} bytes. Scale it down.")
        content = source if isinstance(source, bytes) else source.read_bytes()
        with Image.open(io.BytesIO(content), formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError("it is not a JPEG or PNG image. Convert it, or remove it.") from None
    except (OSError, ValueError, SyntaxError, TypeError, EOFError, struct.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"the image cannot be read ({cause}). Replace it, or remove it.") from None
