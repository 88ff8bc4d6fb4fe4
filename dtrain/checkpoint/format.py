"""The checkpoint format: a folder that is complete or absent, and the same for any cluster."""

import contextlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dtrain.atomic import discard, publish
from dtrain.checkpoint.directory import CheckpointDirectory
from dtrain.checkpoint.tensor_file import Shapes, TensorWriter, file_crc32
from dtrain.errors import InputError, RunError

FORMAT_VERSION = 1
MANIFEST, MODEL = "manifest.json", "model.safetensors"


class DamagedCheckpointError(InputError):
    """A checkpoint lacks a file, or fails its checksums."""


@dataclass(frozen=True)
class Checkpoint:
    """The files of one saved step."""

    folder: Path
    step: int
    state_names: tuple[str, ...]

    @property
    def files(self) -> list[Path]:
        """The params, then each kind of updater state; all with the same names and shapes."""
        states = [f"updater-{name}.safetensors" for name in self.state_names]
        return [self.folder / name for name in (MODEL, *states)]


def open_checkpoint(folder: Path) -> Checkpoint:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(f"{folder} was written by a later dtrain. Upgrade dtrain to read it.")
        checkpoint = Checkpoint(folder, int(manifest["step"]), tuple(manifest["updater_state"]))
        for path in checkpoint.files:
            if file_crc32(path) != manifest["crc32"][path.name]:
                raise ValueError(f"{path.name} does not match its checksum")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpointError(f"{folder} is damaged: {error}.") from None
    return checkpoint


def newest_intact(
    checkpoints: CheckpointDirectory, notify: Callable[[str], None] = lambda _: None
) -> Checkpoint | None:
    for step in checkpoints.steps():
        try:
            return open_checkpoint(checkpoints.path(step))
        except DamagedCheckpointError as error:
            notify(f"{error} It is passed over.")
    return None


class CheckpointWriter:
    """Writes a checkpoint chunk by chunk, under a temporary name until `publish`."""

    def __init__(self, folder: Path, step: int, state_names: Sequence[str]) -> None:
        self.folder = folder
        self.temporary = Checkpoint(folder.with_name(".partial"), step, tuple(state_names))
        self.writers: dict[str, TensorWriter] = {}

    def open(self, shapes: Shapes) -> None:
        discard(self.temporary.folder)
        self.folder.parent.mkdir(exist_ok=True)  # But not a workspace that has been deleted.
        self.temporary.folder.mkdir()
        self.writers = {path.name: TensorWriter(path, shapes) for path in self.temporary.files}

    def append(self, param: str, data: bytes) -> None:
        """Add a chunk's value, followed by its updater state."""
        arrays = np.frombuffer(data, np.float32).reshape(len(self.writers), -1)
        if not np.isfinite(arrays).all():
            raise RunError(
                f'step {self.temporary.step}: param "{param}" is no longer finite. Lower base_lr, '
                "or check the data and its mean and std."
            )
        for writer, array in zip(self.writers.values(), arrays, strict=True):
            writer.append(array.data)

    def publish(self) -> None:
        for writer in self.writers.values():
            writer.file.flush()
        manifest = {
            "format_version": FORMAT_VERSION,
            "step": self.temporary.step,
            "updater_state": self.temporary.state_names,
            "crc32": {name: writer.crc32 for name, writer in self.writers.items()},
        }
        (self.temporary.folder / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n")
        discard(self.folder)  # Only a damaged one can be in the way.
        publish(self.temporary.folder, self.folder, durable=True)

    def close(self) -> None:
        discard(self.temporary.folder)
        for writer in self.writers.values():
            with contextlib.suppress(OSError):  # What is still buffered is not wanted.
                writer.file.close()
