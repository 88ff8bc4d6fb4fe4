"""The server's loop: it runs a ParamServer, and carries out the launcher's orders to it."""

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.comm.pipe import Message
from dtrain.config.event_schedule import EventSchedule
from dtrain.kernels.protocol import Array, ServerKernels
from dtrain.proto.control_pb2 import Envelope, Heartbeat, MetricsReport, Setup
from dtrain.ps.groups.batches import SCHEDULER, serve_batches
from dtrain.ps.groups.server import SyncingServer
from dtrain.ps.plan import ParamPlan
from dtrain.ps.server.server import ParamServer


class Server:
    """A server's `Role`."""

    def __init__(
        self, plan: ParamPlan, number: int, kernels: ServerKernels, control: Control
    ) -> None:
        self.plan, self.number, self.control = plan, number, control
        kind = SyncingServer if plan.topology.server_groups > 1 else ParamServer
        self.params = kind(plan, number, kernels, self)

    @property
    def step(self) -> int:
        return self.params.shard.oldest

    def join(self, setup: Setup, mailbox: Mailbox) -> None:
        self.mailbox, self.steps = mailbox, range(setup.first_step, setup.last_step)
        if not setup.servers_keep_state:
            is_snapshot = EventSchedule(setup.job, setup.last_step).is_snapshot
            self.params.reset(mailbox.arena, self.steps, is_snapshot, set(setup.loaded))
        self.params.join(mailbox, setup.first_step)

    def run(self) -> None:
        if self.plan.topology.worker_groups > 1 and self.number == SCHEDULER.number:
            serve_batches(self.plan, self.mailbox, self.steps)
        self.params.start()
        self.mailbox.wait_until(lambda: False, "gradients")

    def halt(self) -> int:
        return self.params.halt()

    def heartbeat(self) -> Heartbeat:
        awaited = ", ".join(map(str, self.params.awaited_workers()))
        waiting_for = "" if self.mailbox.is_handling else awaited or "the launcher"
        return Heartbeat(step=self.step, progress=self.step, waiting_for=waiting_for)

    def handle(self, message: Message) -> None:
        match (order := message.envelope).WhichOneof("body"):
            case "load":
                self.params.states[order.load].load(order.stripe, message.payload)
                self._reply([])
            case "pause":
                self.control.send(Envelope(paused=self.params.pause()))
            case "limit":
                self.params.limit(order.limit.last_step, order.limit.snapshot_step)
            case "fetch":
                self.params.fetch(order.fetch.chunk, order.stripe, order.fetch.step, self._reply)
            case "release":
                self.params.release(self.params.chunks, order.release)

    def reached(self, step: int) -> None:
        self.mailbox.stopwatch.flush()
        self.control.send(Envelope(reached=step))

    def synced(self, network_bytes: int) -> None:
        report = MetricsReport(phase="sync", network_bytes=network_bytes)
        self.control.send(Envelope(metrics=report))

    def _reply(self, arrays: list[Array]) -> None:
        self.control.send(Envelope(is_reply=True), [array.data for array in arrays])
