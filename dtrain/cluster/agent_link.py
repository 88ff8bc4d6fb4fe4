"""The launcher's end of one agent."""

import asyncio
import contextlib
import sys
from collections.abc import Callable

from dtrain.cluster.agent import GREETING, STREAM_LIMIT
from dtrain.comm.pipe import Message, read_message, write_message
from dtrain.proto.control_pb2 import Envelope, Hello

EXIT_SECONDS = 3


class AgentLink:
    """Passes on all that the agent says. Its greeting, output and exit become messages too."""

    def __init__(self, host_name: str, on_message: Callable[[Message], None]) -> None:
        self.host_name, self.on_message = host_name, on_message
        self.hello: asyncio.Future[Hello] = asyncio.get_running_loop().create_future()
        self.last_words = ""
        self.process: asyncio.subprocess.Process | None = None

    async def run(self) -> None:
        # In a session of its own, Ctrl-C reaches only the launcher, which first checkpoints.
        self.process = process = await asyncio.create_subprocess_exec(
            *[sys.executable, "-P", "-m", "dtrain.cluster.agent"],
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            start_new_session=True,
            limit=STREAM_LIMIT,
        )
        assert process.stdout
        assert process.stderr
        await asyncio.gather(self._read_messages(process.stdout), self._read_errors(process.stderr))
        self.on_message(Message(Envelope(exited=await process.wait())))

    def send(self, envelope: Envelope, payload: bytes = b"") -> None:
        if self.process and self.process.stdin:
            write_message(self.process.stdin, envelope, payload)

    async def close(self) -> None:
        """End the agent, and with it the host's processes."""
        if not (process := self.process) or not process.stdin:
            return
        process.stdin.close()
        try:
            await asyncio.wait_for(process.wait(), EXIT_SECONDS)
        except TimeoutError:
            with contextlib.suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _read_messages(self, stream: asyncio.StreamReader) -> None:
        with contextlib.suppress(EOFError):
            await stream.readuntil(GREETING)
            self.hello.set_result(
                Hello.FromString(bytes.fromhex((await stream.readline()).decode()))
            )
            while message := await read_message(stream):
                self.on_message(message)

    async def _read_errors(self, stream: asyncio.StreamReader) -> None:
        while line := await stream.readline():
            self.last_words = line.decode(errors="replace").strip() or self.last_words
            self.on_message(Message(Envelope(log=line)))
