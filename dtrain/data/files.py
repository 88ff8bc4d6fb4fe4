"""Which files a store reads, so that a run can tell when they change."""

from pathlib import Path
from typing import NamedTuple

from dtrain.data.array_files import label_file_of
from dtrain.data.image_files import is_image
from dtrain.data.image_list import listed_files
from dtrain.data.reading import Reading
from dtrain.data.store import locate


class InputFile(NamedTuple):
    """A file or folder that a job reads."""

    path: str
    # Whether training keeps reading it. Otherwise a process reads it once, when it starts.
    is_read_in_place: bool = False
    listed: tuple[str, ...] = ()  # The files that it names, if it is a list of them.


def store_files(backend: str, path: str, reading: Reading) -> list[InputFile]:
    backend, place = locate(backend, path, reading)
    if backend in ("textfile", "imagefolder"):  # These are decoded into the cache.
        return [InputFile(str(place))]
    if backend == "imagelist":
        listed = listed_files(place, reading)
        return [InputFile(str(place), not is_image(listed[0]), tuple(listed))]
    labels: Path | None = label_file_of(place, reading) if backend in ("idx", "numpy") else None
    return [InputFile(str(file), is_read_in_place=True) for file in (place, labels) if file]
