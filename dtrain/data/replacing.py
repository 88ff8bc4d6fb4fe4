"""A file that takes another's place whole, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dtrain.errors import InputError


@contextmanager
def drafted(path: Path, writer: str = "") -> Iterator[Path]:
    """The draft to write. `writer` keeps drafts apart where no lock does."""
    draft = path.with_name(f".{writer}{path.name[-40:]}.partial")
    try:
        yield draft
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The same for a path that a user names. A pipe or a device is its own draft."""
    try:
        if path.exists() and not path.is_file():
            yield path
        else:
            (target := path.resolve()).parent.mkdir(parents=True, exist_ok=True)
            with drafted(target, f"{os.getpid()}-") as draft:
                yield draft
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
