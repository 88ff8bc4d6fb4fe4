"""Moves params between the servers and a run's checkpoints, a few stripes at a time."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from dtrain.checkpoint.format import CheckpointWriter
from dtrain.checkpoint.restore import RestorePoint
from dtrain.comm.pipe import Message
from dtrain.controller.events import Save
from dtrain.controller.metrics import ranking_loss
from dtrain.controller.process_group import ProcessGroup
from dtrain.controller.request import RunContext
from dtrain.controller.resume import latest_restore_point
from dtrain.errors import InputError, RunError
from dtrain.hosts.agent_link import answers
from dtrain.optim.updaters import state_names
from dtrain.proto.control_pb2 import Envelope, Fetch
from dtrain.ps.plan import ParamPlan
from dtrain.ps.topology import SERVER, Process
from dtrain.workspace.io_queue import IOQueue

FRACTION_OF_TIME = 0.02
SHORTEST_SECONDS = 2
GUESSED_BYTES_PER_SECOND = 1e8  # Of params; it serves until a checkpoint has been timed.


class CheckpointManager:
    """Decides when a checkpoint is worth its cost, and writes, prunes and loads them."""

    def __init__(self, context: RunContext, processes: ProcessGroup) -> None:
        self.job, self.guard, self.initial = context.job, context.guard, context.restore_point
        self.model, self.writer, self.processes = context.request.model, context.writer, processes
        self.workspace, self.notify = context.request.workspace, context.observer.notice
        self.disk = IOQueue("checkpoints")
        nbytes = sum(spec.nbytes for spec in self.model.params.values())
        self.cost = nbytes / GUESSED_BYTES_PER_SECOND
        self.saved_at = time.monotonic()
        self.has_written = False
        self._busy = asyncio.Lock()

    @property
    def losses(self) -> dict[int, float]:
        return {step: ranking_loss(line) for step, line in self.writer.validations.items()}

    def restart_timer(self) -> None:
        self.saved_at = time.monotonic()

    def poll_timer(self) -> bool:
        """Whether it is time for a checkpoint; if so, the timer starts again."""
        interval = max(SHORTEST_SECONDS, self.cost / FRACTION_OF_TIME)
        if self.job.HasField("checkpoint_seconds"):
            interval = self.job.checkpoint_seconds or math.inf
        if self._busy.locked() or time.monotonic() - self.saved_at < interval:
            return False
        self.restart_timer()
        return True

    async def save(self, plan: ParamPlan, action: Save) -> bool:
        """Write a snapshot as a checkpoint, or else release it. Returns whether it is written."""
        async with self._busy:
            step, began = action.step, time.monotonic()
            is_wanted = not action.only_if_best or await self.disk.run(
                partial(self.workspace.checkpoints.is_best, step, self.losses)
            )
            if is_wanted and await self._write(plan, action):
                self.has_written, self.saved_at = True, time.monotonic()
                retention = step, self.job.checkpoint_keep, self.losses, self.notify
                await self.disk.run(partial(self.workspace.checkpoints.prune, *retention))
                self.cost = time.monotonic() - began
                return True
            for server in range(len(plan.topology.servers)):
                self.processes.send(Process(SERVER, server), Envelope(release=step))
            return False

    async def newest(self) -> RestorePoint:
        """What to go on from, once the servers' state is lost."""
        async with self._busy:
            if not self.has_written:
                return self.initial
            try:
                return await self.disk.run(
                    partial(latest_restore_point, self.job, self.model, self.workspace, self.notify)
                )
            except InputError as error:
                if self.initial.is_checkpointed:
                    raise RunError(str(error)) from None
                return self.initial

    async def load(self, plan: ParamPlan, point: RestorePoint) -> None:
        """Send every server group the params that the restore point has."""

        async def requests() -> AsyncIterator[asyncio.Future[Message]]:
            for number, stripe, wanted in plan.stripes():
                if (chunk := plan.chunks[number]).param in point.files:
                    arrays = await asyncio.to_thread(point.read, chunk.param, wanted)
                    data = b"".join(rows.tobytes() for rows in arrays)
                    for group in range(plan.topology.server_groups):
                        server = Process(SERVER, plan.topology.servers_of(group)[chunk.server])
                        yield self.processes.ask(server, Envelope(load=number, stripe=stripe), data)

        await asyncio.to_thread(point.require_unchanged)
        async for _ in answers(requests()):
            pass

    async def publish_model(self, step: int) -> None:
        await self._require_valid()
        self.writer.publish_model(step)

    async def _require_valid(self) -> None:
        """Wait until the metrics so far are on disk, and refuse a run whose data has changed."""
        await self.writer.disk.run(self.writer.sync_metrics)
        await asyncio.to_thread(self.guard.require_unchanged, is_starting=False)

    async def _write(self, plan: ParamPlan, action: Save) -> bool:
        folder = self.workspace.checkpoints.path(action.step)
        try:
            await self.disk.run(self.workspace.require_held)
            await self._fetch_into(folder, plan, action.step)
        except OSError as error:
            await self.disk.run(self.workspace.require_held)
            failure = f"cannot write {folder}: {error.strerror}."
            if action.is_last:
                raise RunError(f"{failure} Make room, and use `dtrain resume`.") from None
            self.notify(f"Warning: {failure} Training goes on, and earlier checkpoints stay.")
            return False
        return True

    async def _fetch_into(self, folder: Path, plan: ParamPlan, step: int) -> None:
        """Write a step that every server has reached. Training goes on meanwhile."""
        stripes, disk = plan.stripes(), self.disk

        async def requests() -> AsyncIterator[asyncio.Future[Message]]:
            for number, stripe, _ in stripes:
                fetch = Envelope(fetch=Fetch(chunk=number, step=step), stripe=stripe)
                yield self.processes.ask(plan.owner_of(plan.chunks[number]), fetch)

        names = (plan.chunks[number].param for number, _, _ in stripes)
        writer = CheckpointWriter(folder, step, state_names(plan.updater))
        try:
            await disk.run(partial(writer.open, {n: spec.shape for n, spec in plan.specs.items()}))
            async for reply in answers(requests()):
                await disk.run(partial(writer.append, next(names), reply.payload))
            await self._require_valid()
            await disk.run(writer.publish)
        finally:
            disk.put(writer.close)
