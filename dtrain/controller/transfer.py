"""Moves params between files and servers, a few chunks at a time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path

from dtrain.checkpoint.format import CheckpointWriter
from dtrain.checkpoint.restore import RestorePoint
from dtrain.comm.pipe import Message
from dtrain.controller.process_group import ProcessGroup
from dtrain.hosts.agent_link import answers
from dtrain.optim.updaters import state_names
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Fetch
from dtrain.ps.topology import SERVER, Process
from dtrain.workspace.io_queue import IOQueue


async def load_params(processes: ProcessGroup, plan: Plan, restore_point: RestorePoint) -> None:
    async def requests() -> AsyncIterator[asyncio.Future[Message]]:
        for number, stripe, wanted in plan.params.stripes():
            if (chunk := plan.params.chunks[number]).param in restore_point.files:
                arrays = await asyncio.to_thread(restore_point.read, chunk.param, wanted)
                data = b"".join(rows.tobytes() for rows in arrays)
                for group in range(plan.topology.server_groups):
                    server = Process(SERVER, plan.topology.servers_of(group)[chunk.server])
                    yield processes.ask(server, Envelope(load=number, stripe=stripe), data)

    await asyncio.to_thread(restore_point.require_unchanged)
    async for _ in answers(requests()):
        pass


async def save_checkpoint(
    processes: ProcessGroup,
    plan: Plan,
    step: int,
    folder: Path,
    disk: IOQueue,
    before_publishing: Callable[[], Awaitable[None]],
) -> None:
    """Write a step that every server has reached. Training goes on meanwhile."""
    stripes, chunks = plan.params.stripes(), plan.params.chunks

    async def requests() -> AsyncIterator[asyncio.Future[Message]]:
        for number, stripe, _ in stripes:
            fetch = Envelope(fetch=Fetch(chunk=number, step=step), stripe=stripe)
            yield processes.ask(plan.params.owner_of(chunks[number]), fetch)

    shapes = {name: spec.shape for name, spec in plan.model.params.items()}
    names = (chunks[number].param for number, _, _ in stripes)
    writer = CheckpointWriter(folder, step, state_names(plan.job.updater))
    try:
        await disk.run(partial(writer.open, shapes))
        async for reply in answers(requests()):
            await disk.run(partial(writer.append, next(names), reply.payload))
        await before_publishing()
        await disk.run(writer.publish)
    finally:
        disk.put(writer.close)
