"""What a server decides: events in, actions out. It touches no socket, clock or tensor.

A chunk's version is the number of steps that it has applied. A worker's push in step t vouches
that it holds version t of all its chunks. So once every voter has pushed in step t, step t - 1 is
committed everywhere, and only then may a chunk apply step t and overwrite version t - 1.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple, TypeAlias


class Pushed(NamedTuple):
    worker: int
    step: int
    chunks: Collection[int]


class Fetched(NamedTuple):
    """The launcher has taken a chunk for a checkpoint."""

    chunk: int
    step: int


class EndAt(NamedTuple):
    """Let no chunk pass this version, and cut a checkpoint there."""

    step: int


class Preserve(NamedTuple):
    """Copy a chunk that is about to change, because a checkpoint still needs it."""

    chunk: int
    step: int


class Apply(NamedTuple):
    """Sum the contributors' gradients, make version step + 1, and send it to the readers."""

    chunk: int
    step: int


class Reached(NamedTuple):
    """Every chunk can be fetched as it was at this checkpoint's step."""

    step: int


Event: TypeAlias = Pushed | Fetched | EndAt
Action: TypeAlias = Preserve | Apply | Reached


class Shard:
    """One server's changing chunks, each given with the workers that contribute to it."""

    def __init__(
        self,
        contributors: Mapping[int, Collection[int]],
        voters: Iterable[int],
        first_step: int,
        last_step: int,
        is_checkpoint: Callable[[int], bool],
    ) -> None:
        self.contributors = contributors
        self.first_step, self.last_step, self.is_checkpoint = first_step, last_step, is_checkpoint
        self.versions = dict.fromkeys(contributors, first_step)
        self.missing = {chunk: set(workers) for chunk, workers in contributors.items()}
        self.complete: dict[int, None] = {}  # Chunks that miss no gradient, oldest first.
        self.vouched = dict.fromkeys(voters, first_step - 1)
        self.fetched = dict.fromkeys(contributors, first_step)
        self.preserved: set[int] = set()
        self.oldest = first_step

    @property
    def newest(self) -> int:
        return max(self.versions.values(), default=self.first_step)

    def awaited_workers(self) -> set[int]:
        silent = {worker for worker, step in self.vouched.items() if step < self.oldest}
        behind = (self.missing[c] for c, version in self.versions.items() if version == self.oldest)
        return silent.union(*behind)

    def handle(self, event: Event) -> list[Action]:
        actions: list[Action] = []
        match event:
            case Pushed(worker, step, chunks):
                self.vouched[worker] = max(step, self.vouched[worker])
                for chunk in chunks:
                    if step == self.versions[chunk]:  # A repeat must not count twice.
                        self.missing[chunk].discard(worker)
                        if not self.missing[chunk]:
                            self.complete[chunk] = None
            case Fetched(chunk, step):
                self.fetched[chunk] = step
                self.preserved.discard(chunk)
            case EndAt(step):
                self.last_step = step
                actions.append(Reached(self.oldest))
        return actions + self._advance()

    def _advance(self) -> list[Action]:
        actions: list[Action] = []
        newest_allowed = min(self.last_step - 1, *self.vouched.values()) if self.complete else -1
        for chunk in list(self.complete):
            step = self.versions[chunk]
            if step > newest_allowed:
                continue
            if step > self.fetched[chunk] and self.is_checkpoint(step):
                if chunk in self.preserved:
                    continue  # Training waits for a slow disk, rather than pile up copies.
                self.preserved.add(chunk)
                actions.append(Preserve(chunk, step))
            del self.complete[chunk]
            self.missing[chunk] = set(self.contributors[chunk])
            self.versions[chunk] = step + 1
            actions.append(Apply(chunk, step))
        if actions and (oldest := min(self.versions.values())) > self.oldest:
            self.oldest = oldest
            if oldest == self.last_step or self.is_checkpoint(oldest):
                actions.append(Reached(oldest))
        return actions
