"""The folder that holds a run's checkpoints, and which of them are kept."""

import math
import re
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

Losses = Mapping[int, float]  # Of the validations, by step.


def kept_steps(steps: Collection[int], newest: int, losses: Losses) -> set[int]:
    """The newest few of these checkpoints, and the best of those that were validated."""
    best = sorted((step for step in steps if step in losses), key=lambda step: (losses[step], step))
    return {*sorted(steps)[-newest:], *best[:1]}


class CheckpointDirectory:
    """A folder with one checkpoint for each saved step."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def path(self, step: int) -> Path:
        return self.root / f"step-{step}"

    def steps(self, up_to: float = math.inf) -> list[int]:
        """Newest first."""
        found = (re.fullmatch(r"step-([0-9]+)", path.name) for path in self.root.glob("step-*"))
        steps = (int(match[1]) for match in found if match)
        return sorted((step for step in steps if step <= up_to), reverse=True)

    def is_best(self, step: int, losses: Losses) -> bool:
        """Whether this step validated better than all earlier checkpoints."""
        earlier = [losses[each] for each in self.steps(up_to=step) if each in losses]
        return losses.get(step, math.inf) < min(earlier, default=math.inf)

    def prune(self, newest: int, keep: int, losses: Losses, notify: Callable[[str], None]) -> None:
        # A checkpoint past the newest is a damaged one, and must not push an intact one out.
        steps = self.steps(up_to=newest)
        for folder in map(self.path, set(steps) - kept_steps(steps, keep, losses)):
            try:
                _remove(hidden := self.root / ".old")
                folder.rename(hidden)  # So that no checkpoint is ever half deleted.
                _remove(hidden)
            except OSError as error:
                notify(f"Warning: cannot delete {folder}: {error.strerror}.")


def _remove(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
