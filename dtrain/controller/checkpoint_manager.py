"""A run's checkpoints: when another is worth its cost, which are kept, and which to go back to."""

import asyncio
import math
import shutil
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from functools import partial
from pathlib import Path

from dtrain.checkpoint.restore import RestorePoint, resumed_origin
from dtrain.controller.events import Save
from dtrain.controller.metrics import badness
from dtrain.controller.process_group import ProcessGroup
from dtrain.controller.transfer import save_checkpoint
from dtrain.errors import InputError, RunError
from dtrain.net.model import Model
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.topology import SERVER, Process
from dtrain.workspace.io_queue import IOQueue
from dtrain.workspace.writer import WorkspaceWriter

SHARE_OF_TIME = 0.02
SHORTEST_SECONDS = 2
GUESSED_BYTES_PER_SECOND = 1e8  # Of params; it serves until a checkpoint has been timed.


def kept_steps(steps: Collection[int], newest: int, losses: Mapping[int, float]) -> set[int]:
    """The newest few of these checkpoints, and the best of those that were validated."""
    best = sorted((step for step in steps if step in losses), key=lambda step: (losses[step], step))
    return {*sorted(steps)[-newest:], *best[:1]}


class CheckpointManager:
    def __init__(
        self,
        job: JobProto,
        model: Model,
        origin: RestorePoint,
        journal: WorkspaceWriter,
        notify: Callable[[str], None],
        check_run: Callable[[], Awaitable[None]],
    ) -> None:
        """`check_run` raises if what the run has trained must not be kept."""
        self.check_run, self.disk = check_run, IOQueue("checkpoints")
        self.job, self.model, self.first_origin, self.notify = job, model, origin, notify
        self.workspace, self.validations = journal.workspace, journal.validations
        self.cost = sum(spec.nbytes for spec in model.params.values()) / GUESSED_BYTES_PER_SECOND
        self.saved_at = time.monotonic()
        self.has_written = False
        self._busy = asyncio.Lock()

    @property
    def losses(self) -> dict[int, float]:
        return {step: badness(line) for step, line in self.validations.items()}

    def take_turn(self) -> bool:
        """Whether it is time for a checkpoint; if so, the clock starts again."""
        interval = max(SHORTEST_SECONDS, self.cost / SHARE_OF_TIME)
        if self.job.HasField("checkpoint_seconds"):
            interval = self.job.checkpoint_seconds or math.inf
        if self._busy.locked() or time.monotonic() - self.saved_at < interval:
            return False
        self.saved_at = time.monotonic()
        return True

    async def save(self, crew: ProcessGroup, plan: Plan, order: Save) -> bool:
        """Write a checkpoint, or let it go. Says which."""
        async with self._busy:
            step, began = order.step, time.monotonic()
            is_wanted = not order.only_if_best or await self.disk.run(
                partial(self._is_best, step, self.losses)
            )
            if is_wanted and await self._write(crew, plan, order):
                self.has_written, self.saved_at = True, time.monotonic()
                await self.disk.run(partial(self._prune, step, self.losses))
                self.cost = time.monotonic() - began
                return True
            for server in range(len(plan.topology.servers)):
                crew.send(Process(SERVER, server), Envelope(release=step))
            return False

    async def newest(self) -> RestorePoint:
        """What to go on from, once the servers' state is lost."""
        async with self._busy:
            if not self.has_written:
                return self.first_origin
            try:
                return await self.disk.run(
                    partial(resumed_origin, self.job, self.model, self.workspace, self.notify)
                )
            except InputError as error:
                if self.first_origin.is_checkpointed:
                    raise RunError(str(error)) from None
                return self.first_origin

    async def _write(self, crew: ProcessGroup, plan: Plan, order: Save) -> bool:
        folder = self.workspace.checkpoint(order.step)
        try:
            await self.disk.run(self.workspace.require_held)
            await save_checkpoint(crew, plan, order.step, folder, self.disk, self.check_run)
        except OSError as error:
            await self.disk.run(self.workspace.require_held)
            failure = f"cannot write {folder}: {error.strerror}."
            if order.is_last:
                raise RunError(f"{failure} Make room, and use `dtrain resume`.") from None
            self.notify(f"Warning: {failure} Training goes on, and earlier checkpoints stay.")
            return False
        return True

    def _is_best(self, step: int, losses: Mapping[int, float]) -> bool:
        rivals = [losses[s] for s in self._steps(step) if s in losses]
        return losses.get(step, math.inf) < min(rivals, default=math.inf)

    def _steps(self, newest: int) -> list[int]:
        """A checkpoint past the newest is a damaged one, and must not push a whole one out."""
        return [step for step in self.workspace.checkpoint_steps() if step <= newest]

    def _prune(self, newest: int, losses: Mapping[int, float]) -> None:
        steps = self._steps(newest)
        for step in set(steps) - kept_steps(steps, self.job.checkpoint_keep, losses):
            folder = self.workspace.checkpoint(step)
            try:
                _remove(gone := folder.with_name(".old"))
                folder.rename(gone)  # Complete or absent, even now.
                _remove(gone)
            except OSError as error:
                self.notify(f"Warning: cannot delete {folder}: {error.strerror}.")


def _remove(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        shutil.rmtree(folder)
