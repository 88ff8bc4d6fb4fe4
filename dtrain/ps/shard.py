"""What a server decides: events in, actions out. It touches no socket, clock or tensor.

A chunk's version is the number of steps that it has applied. A worker's push in step t vouches
that it holds version t of all its chunks, and has reported all that came before. So once every
worker has pushed in step t, step t - 1 is committed everywhere, and only then may a chunk apply
step t and overwrite version t - 1. At any moment, then, all servers can still serve one common
version, from which a new incarnation goes on.
"""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple, TypeAlias


class Started(NamedTuple):
    """An incarnation begins, in which the workers do this step first."""

    step: int


class Halted(NamedTuple):
    """The incarnation has ended, and the gradients that it pushed are void."""


class Pushed(NamedTuple):
    worker: int
    step: int
    chunks: Collection[int]


class Fetched(NamedTuple):
    """The launcher needs these chunks no longer for this step's checkpoint."""

    chunks: Collection[int]
    step: int


class Limited(NamedTuple):
    """Let no chunk pass `last_step`, and cut checkpoints there and at `cut`."""

    last_step: int
    cut: int


class Preserve(NamedTuple):
    """Copy a chunk that is about to change, because a checkpoint still needs it."""

    chunk: int
    step: int


class Apply(NamedTuple):
    """Sum the contributors' gradients, and make version step + 1."""

    chunk: int
    step: int


class Publish(NamedTuple):
    """Send a version of a chunk to its readers."""

    chunk: int
    version: int


class Reached(NamedTuple):
    """Every chunk can be fetched as it was at this checkpoint's step."""

    step: int


Event: TypeAlias = Started | Halted | Pushed | Fetched | Limited
Action: TypeAlias = Preserve | Apply | Publish | Reached


class Shard:
    """One server's changing chunks, each given with the workers that contribute to it."""

    def __init__(
        self,
        contributors: Mapping[int, Collection[int]],
        workers: int,
        first_step: int,
        last_step: int,
        is_checkpoint: Callable[[int], bool],
    ) -> None:
        self.contributors, self.workers = contributors, workers
        self.last_step, self.cut, self.is_checkpoint = last_step, first_step, is_checkpoint
        self.oldest = self.newest = first_step
        self.versions = dict.fromkeys(contributors, first_step)
        self.fetched = dict.fromkeys(contributors, first_step)
        self.preserved: dict[int, int] = {}  # The step of each chunk's copy.
        # The rest is of one incarnation. A chunk may have applied the step that it is open for.
        self.open_for = dict(self.versions)
        self.missing = {chunk: set(workers) for chunk, workers in contributors.items()}
        self.complete: dict[int, None] = {}  # Chunks that miss no gradient, oldest first.
        self.vouched: list[int] = []

    def awaited_workers(self) -> set[int]:
        step = min(self.open_for.values(), default=-1)
        silent = {worker for worker, vouched in enumerate(self.vouched) if vouched < step}
        return silent.union(*(self.missing[c] for c, at in self.open_for.items() if at == step))

    def handle(self, event: Event) -> list[Action]:
        actions: list[Action] = []
        match event:
            case Started(step):
                self.vouched = [step - 1] * self.workers
                actions += [self._open(chunk, step) for chunk in self.contributors]
            case Halted():
                self.complete.clear()
            case Pushed(worker, step, chunks):
                self.vouched[worker] = max(step, self.vouched[worker])
                for chunk in chunks:
                    if step == self.open_for[chunk]:  # A repeat must not count twice.
                        self.missing[chunk].discard(worker)
                        if not self.missing[chunk]:
                            self.complete[chunk] = None
            case Fetched(chunks, step):
                for chunk in chunks:
                    self.fetched[chunk] = step
                    if self.preserved.get(chunk) == step:
                        del self.preserved[chunk]
            case Limited(last_step, cut):
                self.last_step, self.cut = last_step, cut
                actions.append(Reached(self.oldest))
        return actions + self._advance()

    def _open(self, chunk: int, step: int) -> Publish:
        self.complete.pop(chunk, None)
        self.open_for[chunk], self.missing[chunk] = step, set(self.contributors[chunk])
        return Publish(chunk, step)

    def _advance(self) -> list[Action]:
        actions: list[Action] = []
        newest_allowed = min(self.last_step - 1, *self.vouched) if self.complete else -1
        for chunk in list(self.complete):
            step = self.open_for[chunk]
            if step > newest_allowed:
                continue
            if step == self.versions[chunk]:
                if step > self.fetched[chunk] and self._is_cut(step):
                    if chunk in self.preserved:
                        continue  # Training waits for a slow disk, rather than pile up copies.
                    self.preserved[chunk] = step
                    actions.append(Preserve(chunk, step))
                self.versions[chunk] = step + 1
                self.newest = max(self.newest, step + 1)
                actions.append(Apply(chunk, step))
            actions.append(self._open(chunk, step + 1))
        if actions and (oldest := min(self.versions.values())) > self.oldest:
            self.oldest = oldest
            if self._is_cut(oldest):
                actions.append(Reached(oldest))
        return actions

    def _is_cut(self, step: int) -> bool:
        return step in (self.last_step, self.cut) or self.is_checkpoint(step)
