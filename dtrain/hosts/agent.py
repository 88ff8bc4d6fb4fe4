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

from dtrain.comm.footprint import resident_bytes
from dtrain.comm.lifetime import when_parent_ends
from dtrain.comm.memfd import memfd_create
from dtrain.comm.pipe import HEARTBEAT_SECONDS, Message, read_message, write_message
from dtrain.errors import DtrainError
from dtrain.hosts.requests import HostRequests, introduce
from dtrain.proto.control_pb2 import Envelope, Failure, Heartbeat

# What a login shell prints comes before this, and is not ours.
GREETING = b"\x01dtrain agent "
STREAM_LIMIT = 8 << 20
MOST_UNSENT_BYTES, CONGESTION_SECONDS = 32 << 20, 0.02
LAST_WORDS_SECONDS = 3  # Only a daemon that user code started keeps a dead child's streams open.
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
    def __init__(
        self, orders: asyncio.StreamReader, reports: asyncio.StreamWriter, patience: float
    ) -> None:
        self.orders, self.reports, self.patience = orders, reports, patience
        self.children: dict[tuple[str, int], asyncio.subprocess.Process] = {}
        self.lines: dict[tuple[str, int], asyncio.StreamWriter] = {}
        self.relays: list[asyncio.Task[None]] = []
        self.errands, self.requests = HostRequests(), asyncio.Queue[Message]()
        self.arena = memfd_create()
        self.silence = 0.0
        self.blocked_relays = 0

    async def run(self) -> None:
        facts = f"agent: pid {os.getpid()} on {socket.gethostname()}, {sys.executable}\n"
        write_message(self.reports, Envelope(log=os.fsencode(facts)))
        watchers = map(asyncio.create_task, (self._obey(), self._beat(), self._run_errands()))
        done, _ = await asyncio.wait(list(watchers), return_when=asyncio.FIRST_COMPLETED)
        for child in self.children.values():
            _kill(child)
        await asyncio.gather(*(child.wait() for child in self.children.values()), *done)

    def pass_on_notice(self) -> None:
        write_message(self.reports, Envelope(preempted=True))

    async def _obey(self) -> None:
        while message := await read_message(self.orders, self._heard):
            order = message.envelope
            if order.HasField("spawn"):
                await self._spawn(order)
            elif order.HasField("kill"):
                _kill(self.children[order.role, order.number])
            elif order.role:
                write_message(self.lines[order.role, order.number], *message)
            elif not order.HasField("heartbeat"):
                self.requests.put_nowait(message)

    def _heard(self) -> None:
        self.silence = 0.0

    async def _beat(self) -> None:
        # Counting beats rather than reading a clock forgives a pause of the whole machine.
        while self.silence <= self.patience:
            # The launcher times the processes by these beats, so none may overtake theirs.
            if not self.blocked_relays:
                beat = Heartbeat(progress=self.errands.progress, memory_bytes=resident_bytes())
                write_message(self.reports, Envelope(heartbeat=beat))
            await asyncio.sleep(HEARTBEAT_SECONDS)
            self.silence += HEARTBEAT_SECONDS
        print(f"The launcher was silent for {self.patience:g} s.", file=sys.stderr)

    async def _run_errands(self) -> None:
        while True:
            request = await self.requests.get()
            try:
                reply = Envelope(text=await asyncio.to_thread(self.errands.run, request))
            except (DtrainError, OSError) as error:
                reply = Envelope(failure=Failure(cause=str(error)))
            reply.is_reply = True
            write_message(self.reports, reply)

    async def _spawn(self, order: Envelope) -> None:
        name, (ours, theirs) = (order.role, order.number), socket.socketpair()
        # Not the loop's own pipe, whose end it would await before it told of the child's exit.
        our_output, their_output = socket.socketpair()
        with theirs, their_output:
            arguments = *name, theirs.fileno(), self.arena, order.spawn.threads, *order.spawn.cores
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
        reader, self.lines[name] = await asyncio.open_unix_connection(sock=ours, limit=STREAM_LIMIT)
        self.relays.append(asyncio.create_task(self._relay(name, child, reader, our_output)))

    async def _relay(
        self,
        name: tuple[str, int],
        child: asyncio.subprocess.Process,
        line: asyncio.StreamReader,
        printed: socket.socket,
    ) -> None:
        def report(envelope: Envelope, payload: bytes = b"") -> None:
            envelope.role, envelope.number = name
            write_message(self.reports, envelope, payload)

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
            while message := await read_message(line):
                report(*message)
                await await_room()

        report(Envelope(started=child.pid))
        streams = [asyncio.create_task(relay()) for relay in (relay_output, relay_messages)]
        status = await child.wait()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        await asyncio.wait(streams, timeout=LAST_WORDS_SECONDS)
        for stream in streams:
            stream.cancel()
        self.lines[name].close()
        report(Envelope(exited=status))

    def _is_congested(self) -> bool:
        return self.reports.transport.get_write_buffer_size() > MOST_UNSENT_BYTES


def _kill(child: asyncio.subprocess.Process) -> None:
    if child.returncode is None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)


async def main(patience: str, *flags: str) -> None:
    when_parent_ends(signal.SIGCONT)  # Even if frozen, it must see its input close, and tidy up.
    os.write(1, GREETING + introduce().SerializeToString().hex().encode() + b"\n")
    loop, orders = asyncio.get_running_loop(), asyncio.StreamReader(STREAM_LIMIT)
    await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(orders), sys.stdin)
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), sys.stdout
    )
    agent = Agent(orders, asyncio.StreamWriter(transport, protocol, None, loop), float(patience))
    if SCHEDULED in flags:
        CHILD_ENVIRONMENT["DTRAIN_SCHEDULED"] = "1"
        loop.add_signal_handler(signal.SIGTERM, agent.pass_on_notice)
    await agent.run()
    os._exit(0)  # Without waiting for an errand's thread.


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
