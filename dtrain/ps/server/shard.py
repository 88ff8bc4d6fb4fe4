"""The server's state machine: events in, actions out. It touches no socket, timer or tensor.

A chunk's version is the number of steps that it has applied. Each group of workers counts its own
steps on a clock, and has two buffers for a chunk's value. A worker's push at clock t acknowledges
that it holds all its chunks for t, and has reported all that came before. Only when its whole
group has pushed at t may a chunk apply that gradient, and overwrite the values for t - 1.

With one group, the clock is the job's step. So at any moment all servers can still serve one
common version, from which a new generation goes on, and a chunk that had applied that step ignores
the repeat. With several groups nothing is repeated: a generation begins at the newest version, and
chunks that lag catch up without a gradient.
"""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import NamedTuple, TypeAlias


class Started(NamedTuple):
    """A generation begins, in which the workers do this step first."""

    step: int


class Halted(NamedTuple):
    """The generation has ended, and the gradients that it pushed are void."""


class Pushed(NamedTuple):
    worker: int  # Its rank in the group.
    clock: int
    chunks: Collection[int]
    group: int = 0
    steps: int = 1  # How many the gradient stands for.


class Fetched(NamedTuple):
    """The launcher needs these chunks no longer for this step's checkpoint."""

    chunks: Collection[int]
    step: int


class Limited(NamedTuple):
    """Let no chunk pass `last_step`, and take snapshots there and at `snapshot_step`."""

    last_step: int
    snapshot_step: int


class Snapshot(NamedTuple):
    """Copy a chunk that is about to change, because a checkpoint still needs it."""

    chunk: int
    step: int


class Apply(NamedTuple):
    """Sum the gradients of a group's clock, and make the next version, for its next clock."""

    chunk: int
    version: int  # The one that it has now.
    clock: int
    group: int = 0


class Publish(NamedTuple):
    """Send a group's readers the value for a clock."""

    chunk: int
    clock: int
    group: int = 0


class Reached(NamedTuple):
    """Every chunk can be fetched as it was at this checkpoint's step."""

    step: int


Event: TypeAlias = Started | Halted | Pushed | Fetched | Limited
Action: TypeAlias = Snapshot | Apply | Publish | Reached


class Shard:
    """One server's changing chunks, each given with the ranks that contribute to it."""

    def __init__(
        self,
        contributors: Mapping[int, Collection[int]],
        workers: int,
        first_step: int,
        last_step: int,
        is_snapshot: Callable[[int], bool],
        groups: int = 1,
    ) -> None:
        self.contributors, self.workers, self.groups = contributors, workers, range(groups)
        self.last_step, self.snapshot_step = last_step, first_step
        self.is_snapshot = lru_cache(2)(is_snapshot)  # Every chunk asks about each step.
        self.redoes_steps = groups == 1
        self.oldest = self.newest = first_step
        self.versions = dict.fromkeys(contributors, first_step)
        self.released = dict.fromkeys(contributors, first_step)
        self.snapshots: dict[int, int] = {}  # The step of each chunk's snapshot.
        self.catch_up_to: dict[
            int, int
        ] = {}  # The version that a chunk is to reach with no gradient.
        # The rest is of one generation, and by chunk and group.
        self.open_clocks = {(chunk, g): first_step for chunk in contributors for g in self.groups}
        self.missing = {(chunk, g): set(contributors[chunk]) for chunk, g in self.open_clocks}
        # Those that miss no gradient, oldest first, with the steps that it stands for.
        self.complete: dict[tuple[int, int], int] = {}
        self.acknowledged: list[list[int]] = [[] for _ in self.groups]

    def awaited_workers(self, group: int = 0) -> set[int]:
        clocks = {chunk: self.open_clocks[chunk, group] for chunk in self.contributors}
        clock = min(clocks.values(), default=-1)
        silent = {worker for worker, at in enumerate(self.acknowledged[group]) if at < clock}
        return silent.union(*(self.missing[c, group] for c, at in clocks.items() if at == clock))

    def handle(self, event: Event) -> list[Action]:
        actions: list[Action] = []
        match event:
            case Started(step):
                self.acknowledged = [[step - 1] * self.workers for _ in self.groups]
                self.catch_up_to = {chunk: step for chunk, at in self.versions.items() if at < step}
                actions += [self._open(chunk, step, group) for chunk, group in self.open_clocks]
            case Halted():
                self.complete.clear()
                self.catch_up_to.clear()
            case Pushed(worker, clock, chunks, group, steps):
                self.acknowledged[group][worker] = max(clock, self.acknowledged[group][worker])
                for chunk in chunks:
                    if clock == self.open_clocks[chunk, group]:  # A repeat must not count twice.
                        (missing := self.missing[chunk, group]).discard(worker)
                        if not missing:
                            self.complete[chunk, group] = steps
            case Fetched(chunks, step):
                for chunk in chunks:
                    self.released[chunk] = step
                    if self.snapshots.get(chunk) == step:
                        del self.snapshots[chunk]
            case Limited(last_step, snapshot_step):
                self.last_step, self.snapshot_step = last_step, snapshot_step
                actions.append(Reached(self.oldest))
        self._advance(actions)
        return actions

    def _open(self, chunk: int, clock: int, group: int) -> Publish:
        self.complete.pop((chunk, group), None)
        self.open_clocks[chunk, group] = clock
        self.missing[chunk, group] = set(self.contributors[chunk])
        return Publish(chunk, clock, group)

    def _advance(self, actions: list[Action]) -> None:
        has_moved = bool(self.catch_up_to)
        for chunk in list(self.catch_up_to):
            self._catch_up(chunk, actions)
        for (chunk, group), steps in list(self.complete.items()):
            clock, step = self.open_clocks[chunk, group], self.versions[chunk]
            if clock > min(self.acknowledged[group]):
                continue
            if clock == step or not self.redoes_steps:
                if not self._count_step(chunk, actions):
                    continue
                has_moved = True
                actions.append(Apply(chunk, step, clock, group))
                if steps > 1:
                    self.catch_up_to[chunk] = step + steps
                    self._catch_up(chunk, actions)
            actions.append(self._open(chunk, clock + 1, group))
        if has_moved and (oldest := min(self.versions.values())) > self.oldest:
            passed, self.oldest = range(self.oldest + 1, oldest + 1), oldest
            actions += map(Reached, filter(self._has_snapshot, passed))

    def _catch_up(self, chunk: int, actions: list[Action]) -> None:
        while self.versions[chunk] < self.catch_up_to[chunk]:
            if not self._count_step(chunk, actions):
                return
        del self.catch_up_to[chunk]

    def _count_step(self, chunk: int, actions: list[Action]) -> bool:
        """Raise a chunk's version, unless it has to wait."""
        step = self.versions[chunk]
        if step >= self.last_step:
            return False
        if step > self.released[chunk] and self._has_snapshot(step):
            if chunk in self.snapshots:
                return False  # Training waits for a slow disk, rather than pile up copies.
            self.snapshots[chunk] = step
            actions.append(Snapshot(chunk, step))
        self.versions[chunk] = step + 1
        self.newest = max(self.newest, step + 1)
        return True

    def _has_snapshot(self, step: int) -> bool:
        return step in (self.last_step, self.snapshot_step) or self.is_snapshot(step)
