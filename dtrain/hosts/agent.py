"""The agent: starts one host's processes, relays their messages, and ends them.

It talks to the launcher on its standard input and output, and exits when the input closes or
falls silent for as many seconds as its first argument says.
"""

import asyncio
import contextlib
import os
import signal
import socket
import sys

from dtrain.comm.pipe import Message, read_message, write_message
from dtrain.comm.system import memfd_create, resident_bytes, when_parent_ends
from dtrain.errors import DtrainError
from dtrain.hosts.requests import HostRequests, describe_host
from dtrain.hosts.silence import Silence
from dtrain.proto.control_pb2 import Envelope, Failure, Heartbeat

# What a login shell prints comes before this, and is not ours.
GREETING = b"\x01dtrain agent "
STREAM_LIMIT = 8 << 20
MOST_UNSENT_BYTES, CONGESTION_SECONDS = 32 << 20, 0.02
DRAIN_SECONDS = 3  # Only a daemon that user code started keeps a dead child's streams open.
# The scheduler's SIGTERM reaches every process, and means: checkpoint, then end.
SCHEDULED = "--scheduled"

CHILD_ENVIRONMENT = {
    # The kernels have their own threads; NumPy's would only idle.
    "OPENBLAS_NUM_THREADS": "1",
    # Keep freed arrays in the heap, so that the next step reuses them without page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
}


class Agent:
    """The parent of a host's workers and servers, and their only link to the launcher."""

    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, timeout: float
    ) -> None:
        self.from_launcher, self.to_launcher, self.timeout = reader, writer, timeout
        self.children: dict[tuple[str, int], asyncio.subprocess.Process] = {}
        self.inputs: dict[tuple[str, int], asyncio.StreamWriter] = {}  # Of the children.
        self.relays: list[asyncio.Task[None]] = []
        self.handler, self.requests = HostRequests(), asyncio.Queue[Message]()
        self.arena = memfd_create()
        self.silence = Silence()
        self.blocked_relays = 0

    async def run(self) -> None:
        facts = f"agent: pid {os.getpid()} on {socket.gethostname()}, {sys.executable}\n"
        write_message(self.to_launcher, Envelope(log=os.fsencode(facts)))
        loops = self._dispatch(), self._watch_launcher(), self._serve_requests()
        tasks = list(map(asyncio.create_task, loops))
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for child in self.children.values():
            _kill(child)
        await asyncio.gather(*(child.wait() for child in self.children.values()), *done)

    def report_preemption(self) -> None:
        write_message(self.to_launcher, Envelope(preempted=True))

    async def _dispatch(self) -> None:
        while message := await read_message(self.from_launcher, self.silence.reset):
            envelope = message.envelope
            if envelope.HasField("spawn"):
                await self._spawn(envelope)
            elif envelope.HasField("kill"):
                _kill(self.children[envelope.role, envelope.number])
            elif envelope.role:
                write_message(self.inputs[envelope.role, envelope.number], *message)
            elif not envelope.HasField("heartbeat"):
                self.requests.put_nowait(message)

    async def _watch_launcher(self) -> None:
        await self.silence.wait_for_timeout(lambda: self.timeout, self._send_heartbeat)
        print(f"The launcher was silent for {self.timeout:g} s.", file=sys.stderr)

    def _send_heartbeat(self) -> None:
        # The launcher times the processes by these heartbeats, so none may overtake theirs.
        if not self.blocked_relays:
            heartbeat = Heartbeat(progress=self.handler.progress, memory_bytes=resident_bytes())
            write_message(self.to_launcher, Envelope(heartbeat=heartbeat))

    async def _serve_requests(self) -> None:
        while True:
            request = await self.requests.get()
            try:
                reply = Envelope(text=await asyncio.to_thread(self.handler.run, request))
            except (DtrainError, OSError) as error:
                reply = Envelope(failure=Failure(cause=str(error)))
            reply.is_reply = True
            write_message(self.to_launcher, reply)

    async def _spawn(self, envelope: Envelope) -> None:
        name, (ours, theirs) = (envelope.role, envelope.number), socket.socketpair()
        # Not the loop's own pipe, whose end it would await before it told of the child's exit.
        our_output, their_output = socket.socketpair()
        with theirs, their_output:
            spawn = envelope.spawn
            arguments = *name, theirs.fileno(), self.arena, spawn.threads, *spawn.cores
            child = self.children[name] = await asyncio.create_subprocess_exec(
                *[sys.executable, "-Pu", "-X", "faulthandler", "-m", "dtrain.runtime"],
                *map(str, arguments),
                stdin=asyncio.subprocess.DEVNULL,
                stdout=their_output.fileno(),
                stderr=asyncio.subprocess.STDOUT,
                process_group=0,  # With whatever user code starts.
                pass_fds=(theirs.fileno(), self.arena),
                env=os.environ | CHILD_ENVIRONMENT,
            )
        reader, self.inputs[name] = await asyncio.open_unix_connection(
            sock=ours, limit=STREAM_LIMIT
        )
        self.relays.append(asyncio.create_task(self._relay(name, child, reader, our_output)))

    async def _relay(
        self,
        name: tuple[str, int],
        child: asyncio.subprocess.Process,
        messages: asyncio.StreamReader,
        printed: socket.socket,
    ) -> None:
        def report(envelope: Envelope, payload: bytes = b"") -> None:
            envelope.role, envelope.number = name
            write_message(self.to_launcher, envelope, payload)

        async def await_room() -> None:
            """A process that sends faster than the launcher reads is made to wait."""
            self.blocked_relays += 1
            while child.returncode is None and self._is_congested():
                await asyncio.sleep(CONGESTION_SECONDS)
            self.blocked_relays -= 1

        async def relay_output() -> None:
            output, writer = await asyncio.open_unix_connection(sock=printed)
            with contextlib.closing(writer):
                while text := await output.read(1 << 16):
                    report(Envelope(log=text))
                    await await_room()

        async def relay_messages() -> None:
            while message := await read_message(messages):
                report(*message)
                await await_room()

        report(Envelope(started=child.pid))
        streams = [asyncio.create_task(relay()) for relay in (relay_output, relay_messages)]
        status = await child.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        await asyncio.wait(streams, timeout=DRAIN_SECONDS)
        for stream in streams:
            stream.cancel()
        self.inputs[name].close()
        report(Envelope(exited=status))

    def _is_congested(self) -> bool:
        return self.to_launcher.transport.get_write_buffer_size() > MOST_UNSENT_BYTES


def _kill(child: asyncio.subprocess.Process) -> None:
    if child.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


async def main(timeout: str, *flags: str) -> None:
    when_parent_ends(signal.SIGCONT)  # Even if frozen, it must see its input close, and tidy up.
    os.write(1, GREETING + describe_host().SerializeToString().hex().encode() + b"\n")
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(STREAM_LIMIT)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    agent = Agent(reader, asyncio.StreamWriter(transport, protocol, None, loop), float(timeout))
    if SCHEDULED in flags:
        CHILD_ENVIRONMENT["DTRAIN_SCHEDULED"] = "1"
        loop.add_signal_handler(signal.SIGTERM, agent.report_preemption)
    await agent.run()
    os._exit(0)  # Without waiting for a request's thread.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
