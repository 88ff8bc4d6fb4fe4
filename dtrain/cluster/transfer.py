"""Moves params between files and servers, a few chunks at a time."""

import asyncio
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from dtrain.cluster.agent_link import answers
from dtrain.cluster.checkpoint import CheckpointWriter
from dtrain.cluster.crew import Crew
from dtrain.cluster.origin import Origin
from dtrain.optim.updaters import state_names
from dtrain.plan.chunks import Chunk
from dtrain.plan.hosts import SERVER, Process
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Fetch


async def load_params(crew: Crew, plan: Plan, origin: Origin) -> None:
    requests = (
        crew.ask(
            Process(SERVER, plan.hosts.servers_of(group)[chunk.server]),
            Envelope(load=number, stripe=stripe),
            b"".join(rows.tobytes() for rows in origin.read(chunk.param, wanted)),
        )
        for number, chunk, stripe, wanted in _pieces(plan)
        if chunk.param in origin.files
        for group in range(plan.hosts.server_groups)
    )
    async for _ in answers(requests):
        pass


async def save_checkpoint(crew: Crew, plan: Plan, step: int, folder: Path) -> None:
    """Write a step that every server has reached. Training goes on meanwhile."""
    shapes = {name: spec.shape for name, spec in plan.model.params.items()}
    requests = (
        crew.ask(
            plan.keeper_of(chunk), Envelope(fetch=Fetch(chunk=number, step=step), stripe=stripe)
        )
        for number, chunk, stripe, _ in _pieces(plan)
    )
    chunks, loop = (chunk for _, chunk, _, _ in _pieces(plan)), asyncio.get_running_loop()
    writer = CheckpointWriter(folder, step, shapes, state_names(plan.job.updater))
    with closing(writer), ThreadPoolExecutor(1) as disk:  # Its work is over before the closing.
        async for reply in answers(requests):
            await loop.run_in_executor(disk, writer.append, next(chunks).param, reply.payload)
        await loop.run_in_executor(disk, writer.publish)


def _pieces(plan: Plan) -> Iterator[tuple[int, Chunk, int, range]]:
    """In a file's order: a chunk's number, the chunk, a sparse table's stripe, and the rows."""
    for number, chunk in enumerate(plan.chunks):
        if chunk.share is None:
            yield number, chunk, 0, chunk.rows
        elif chunk.share == 0:
            stripes = plan.layout.stripes[chunk.param]
            for stripe in stripes.numbers():
                holder = number + stripe % stripes.shares
                yield holder, plan.chunks[holder], stripe, stripes.rows_of(stripe)
