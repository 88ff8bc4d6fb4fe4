"""A file that takes another's place whole, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dtrain.errors import InputError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """The draft to write. A pipe or a device cannot be replaced, so it is its own draft."""
    is_special = path.exists() and not path.is_file()
    target = path.resolve()
    draft = path if is_special else target.with_name(f".{os.getpid()}-{target.name[-40:]}.partial")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        if not is_special:
            draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None
    finally:
        if not is_special:
            with suppress(OSError):
                draft.unlink()
