"""The agent: starts one host's processes, relays their messages, and ends them.

It talks to the launcher on its standard input and output, and exits when the input closes or
falls silent.
"""

import asyncio
import contextlib
import os
import socket
import sys

from dtrain.comm.lifetime import die_with_parent
from dtrain.comm.pipe import BEAT_SECONDS, read_message, write_message
from dtrain.proto.control_pb2 import Beat, Envelope, Hello, Pids, Spawn
from dtrain.version import VERSION

# What a login shell prints comes before this, and is not ours.
GREETING = b"\0dtrain agent "
STREAM_LIMIT = 8 << 20

CHILD_ENVIRONMENT = {
    # The kernels have their own threads; NumPy's would only idle.
    "OPENBLAS_NUM_THREADS": "1",
    # Keep freed arrays in the heap, so that the next step reuses them without page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


class Agent:
    def __init__(self, orders: asyncio.StreamReader, reports: asyncio.StreamWriter) -> None:
        self.orders, self.reports = orders, reports
        self.children: list[asyncio.subprocess.Process] = []
        self.lines: dict[tuple[str, int], asyncio.StreamWriter] = {}
        self.tasks: list[asyncio.Task[None]] = []
        self.patience = float("inf")  # In seconds; the launcher sets it.
        self.silence = 0.0

    async def run(self) -> None:
        watchers = [asyncio.create_task(self._obey()), asyncio.create_task(self._beat())]
        done, _ = await asyncio.wait(watchers, return_when=asyncio.FIRST_COMPLETED)
        for child in self.children:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
        await asyncio.gather(*self.tasks, *done)

    async def _obey(self) -> None:
        while message := await read_message(self.orders):
            self.silence, order = 0.0, message.envelope
            if order.HasField("spawn"):
                await self._spawn_all(order.spawn)
            elif not order.HasField("beat"):
                write_message(self.lines[order.role, order.number], *message)

    async def _beat(self) -> None:
        # Counting beats rather than reading a clock forgives a pause of the whole machine.
        while self.silence <= self.patience:
            write_message(self.reports, Envelope(beat=Beat()))
            await asyncio.sleep(BEAT_SECONDS)
            self.silence += BEAT_SECONDS
        print(f"The launcher was silent for {self.patience:g} s.", file=sys.stderr)

    async def _spawn_all(self, spawn: Spawn) -> None:
        self.patience = spawn.heartbeat_timeout
        arena = os.memfd_create("dtrain")
        pids = [await self._spawn(child, arena) for child in spawn.children]
        os.close(arena)
        write_message(self.reports, Envelope(is_reply=True, pids=Pids(pids=pids)))

    async def _spawn(self, child: Spawn.Child, arena: int) -> int:
        ours, theirs = socket.socketpair()
        with theirs:
            arguments = child.role, child.number, theirs.fileno(), arena, *child.cores
            process = await asyncio.create_subprocess_exec(
                *[sys.executable, "-Pu", "-X", "faulthandler", "-m", "dtrain.runtime"],
                *map(str, arguments),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=(theirs.fileno(), arena),
                env=os.environ | CHILD_ENVIRONMENT,
            )
        self.children.append(process)
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=STREAM_LIMIT)
        self.lines[child.role, child.number] = writer
        self.tasks.append(asyncio.create_task(self._relay(child, process, reader)))
        return process.pid

    async def _relay(
        self, child: Spawn.Child, process: asyncio.subprocess.Process, line: asyncio.StreamReader
    ) -> None:
        def report(envelope: Envelope, payload: bytes = b"") -> None:
            envelope.role, envelope.number = child.role, child.number
            write_message(self.reports, envelope, payload)

        async def relay_output() -> None:
            while process.stdout and (text := await process.stdout.read(1 << 16)):
                report(Envelope(log=text))

        output = asyncio.create_task(relay_output())
        while message := await read_message(line):
            report(*message)
        await output
        report(Envelope(exited=await process.wait()))


async def main() -> None:
    die_with_parent()
    hello = Hello(version=VERSION, pid=os.getpid(), cores=sorted(os.sched_getaffinity(0)))
    os.write(1, GREETING + hello.SerializeToString().hex().encode() + b"\n")
    loop, orders = asyncio.get_running_loop(), asyncio.StreamReader(STREAM_LIMIT)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    await Agent(orders, asyncio.StreamWriter(transport, protocol, None, loop)).run()


if __name__ == "__main__":
    asyncio.run(main())
