"""Results that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from dtrain.errors import InputError


@contextmanager
def staged(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder whose entries `names` move into `folder` if the block succeeds."""
    made = [parent for parent in (folder, *folder.parents) if not os.path.lexists(parent)]
    try:
        for name in names:
            target = folder / name
            if os.path.lexists(target) and not (target.is_dir() and not any(target.iterdir())):
                raise InputError(f"{target} already exists. Remove it, or choose another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as scratch:
            yield Path(scratch)
            for name in names:
                Path(scratch, name).rename(folder / name)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
    finally:
        with suppress(OSError):  # Only an empty folder can be removed.
            for parent in made:
                parent.rmdir()
