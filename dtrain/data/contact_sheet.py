"""A picture of some of a store's images, with their labels."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from dtrain.data.classes import class_name_of
from dtrain.data.dataset_info import Store
from dtrain.data.store import read_finite
from dtrain.errors import InputError

COLUMNS, ROWS, SIDE, CAPTION, GAP = 10, 8, 96, 14, 4


def write_contact_sheet(store: Store, path: Path) -> None:
    info = store.info
    if len(info.shape) != 3:
        raise InputError("these records are not images. If they hold some, give --shape C,H,W.")
    count = min(info.records, COLUMNS * ROWS)
    width, height = SIDE + GAP, SIDE + CAPTION + GAP
    size = min(count, COLUMNS) * width + GAP, math.ceil(count / COLUMNS) * height + GAP
    sheet = Image.new("RGB", size, "white")
    for place, index in enumerate(np.linspace(0, info.records - 1, count).astype(np.int64)):
        [values], [label] = read_finite(store, np.array([index]))
        planes = values.reshape(info.shape)[: 3 if info.shape[0] >= 3 else 1]
        if planes.dtype != np.uint8:
            planes = planes.astype(np.float64) - planes.min()
            planes = (planes * 255 / (planes.max() or 1)).astype(np.uint8)
        planes = np.broadcast_to(planes[::-1] if info.bgr else planes, (3, *info.shape[1:]))
        scale = SIDE / max(info.shape[1:])
        image = Image.fromarray(planes.transpose(1, 2, 0)).resize(
            (math.ceil(info.shape[2] * scale), math.ceil(info.shape[1] * scale)),
            Image.Resampling.NEAREST if scale > 1 else Image.Resampling.BILINEAR,
        )
        left, top = GAP + place % COLUMNS * width, GAP + place // COLUMNS * height
        sheet.paste(image, (left, top))
        caption = " ".join(map(class_name_of, np.ravel(label)))
        if label.size == 1 and 0 <= label < len(info.class_names):
            caption = " ".join(info.class_names[int(label)].split())
        ImageDraw.Draw(sheet).text((left, top + SIDE), caption[:16], "black")
    try:
        sheet.save(path, "PNG")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
