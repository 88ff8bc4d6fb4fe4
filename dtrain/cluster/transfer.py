"""Moves params between files and servers, a few chunks at a time."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import closing
from pathlib import Path

from dtrain.cluster.crew import Crew
from dtrain.cluster.origin import Origin
from dtrain.comm.pipe import Message
from dtrain.optim.updaters import state_names
from dtrain.plan.hosts import SERVER, Process
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Fetch
from dtrain.runtime.checkpoint import CheckpointWriter
from dtrain.runtime.tensor_file import read_rows

CHUNKS_IN_FLIGHT = 3


async def load_params(crew: Crew, plan: Plan, origin: Origin) -> None:
    requests = (
        crew.ask(
            Process(SERVER, chunk.server),
            Envelope(load=number),
            b"".join(read_rows(path, chunk.param, chunk.rows).tobytes() for path in paths),
        )
        for number, chunk in enumerate(plan.chunks)
        if (paths := origin.files.get(chunk.param))
    )
    async for _ in _replies(requests):
        pass


async def save_checkpoint(crew: Crew, plan: Plan, step: int, folder: Path) -> None:
    """Write a step that every server has reached. Training goes on meanwhile."""
    shapes = {name: spec.shape for name, spec in plan.model.params.items()}
    requests = (
        crew.ask(Process(SERVER, chunk.server), Envelope(fetch=Fetch(chunk=number, step=step)))
        for number, chunk in enumerate(plan.chunks)
    )
    chunks = iter(plan.chunks)
    with closing(CheckpointWriter(folder, step, shapes, state_names(plan.job.updater))) as writer:
        async for reply in _replies(requests):
            await asyncio.to_thread(writer.append, next(chunks).param, reply.payload)
        await asyncio.to_thread(writer.publish)


async def _replies(requests: Iterable[asyncio.Future[Message]]) -> AsyncIterator[Message]:
    """Replies in order. Each request is made only when there is room for it."""
    in_flight: deque[asyncio.Future[Message]] = deque()
    for request in requests:
        in_flight.append(request)
        if len(in_flight) == CHUNKS_IN_FLIGHT:
            yield await in_flight.popleft()
    for request in in_flight:
        yield await request
