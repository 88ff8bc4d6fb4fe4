"""The worker's loop."""

from functools import partial
from itertools import chain, pairwise

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.comm.pipe import Message
from dtrain.config.event_schedule import EventSchedule, evaluation_steps
from dtrain.errors import DtrainError, RunError
from dtrain.kernels.protocol import Kernels
from dtrain.layers.inputs import Input
from dtrain.net.graph import BatchSizes
from dtrain.net.run.algorithm import UserAlgorithm
from dtrain.net.run.confusion import count_confusion
from dtrain.net.run.neural_net import NeuralNet
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Heartbeat, MetricsReport, Setup
from dtrain.proto.job_pb2 import kUserAlg
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.client import Client
from dtrain.ps.row_client import RowClient
from dtrain.ps.topology import SERVER, Process
from dtrain.runtime.bridges import Bridges
from dtrain.runtime.dealing import Batches
from dtrain.runtime.outputs import send_outputs
from dtrain.score import add_score
from dtrain.stopwatch import WARM_UP_STEPS


class Worker:
    """It keeps nothing from one generation to the next."""

    def __init__(self, plan: Plan, number: int, kernels: Kernels, control: Control) -> None:
        self.plan, self.job, self.number = plan, plan.job, number
        self.kernels, self.control = kernels, control
        self.group, self.rank = divmod(number, plan.topology.workers_per_group)
        self.passes = 0
        for part in (part for net in plan.nets.values() for part in net.parts):
            if part.worker == self.rank and isinstance(part.layer, Input):
                part.layer.open()  # The launcher then checks that no file has changed.

    def join(self, setup: Setup, mailbox: Mailbox) -> None:
        self.mailbox = mailbox
        self.client = Client(self.plan, self.number, mailbox, setup.first_step)
        self.rows = RowClient(
            self.plan, self.number, mailbox, self.kernels, lambda: self.client.step
        )
        self.bridges = Bridges(self.number, mailbox, self.plan)
        self.batches = Batches(self.plan, self.number, mailbox, setup.first_step)
        self.nets = {
            phase: NeuralNet(
                net,
                self.rank,
                self.plan.model.params,
                self.client,
                partial(self.bridges.link, phase),
                self.kernels,
                self.job.seed,
                self.rows.tables,
            )
            for phase, net in self.plan.nets.items()
        }
        self.trainer: NeuralNet | UserAlgorithm = self.nets["train"]
        if (algorithm := self.job.train_one_batch).alg == kUserAlg:
            self.trainer = UserAlgorithm(self.nets["train"], algorithm, self.bridges.release)

    def halt(self) -> int:
        return self.client.step

    def obey(self, message: Message) -> None:
        raise ValueError(f"a worker takes no order {message.envelope.WhichOneof('body')}")

    def describe(self) -> Heartbeat:
        return Heartbeat(
            step=self.client.step, progress=self.passes, waiting_for=self.mailbox.waiting_for
        )

    def run(self) -> None:
        net, first, last = self.trainer, self.client.step, self.job.train_steps
        sizes, tally, batches = net.net.graph.full_batch, MetricsReport(phase="train"), self.batches
        is_alone = self.plan.topology.worker_groups == 1
        while (step := batches.current()) is not None:
            for coming in batches.coming():
                net.prefetch(coming, sizes)  # Now, since the servers keep us waiting anyway.
            self._evaluate(step)
            self.client.batch, tally.staleness = step, batches.hand.lead(batches.turn)
            self._pass(net, step, sizes, tally, f"step {step + 1}")
            tally.tensor_bytes += self.client.finish_step()
            batches.finish()
            if batches.turn == WARM_UP_STEPS or batches.is_over:
                self.control.beat()  # The launcher times the steps between these two.
            if EventSchedule(self.job, self.job.train_steps).is_display(step + 1) or not is_alone:
                self._report(tally, step + 1)
                tally = MetricsReport(phase="train")
        self._retire()
        if is_alone or (first == last and self.group == 0):
            self._evaluate(last)
        # Peers may still need what is in our queues; the agent ends us.
        self.mailbox.wait_until(lambda: False, "the end of the job")

    def _retire(self) -> None:
        """Let this group's servers send their last changes to the other server groups."""
        hosts = self.plan.topology
        if hosts.server_groups > 1 and self.rank == 0:
            for server in hosts.servers_of(hosts.server_group_of(self.group)):
                header = Header(kind=Header.RETIRED, step=self.client.step)
                self.mailbox.send(Process(SERVER, server), header)

    def _evaluate(self, step: int) -> None:
        for phase in EventSchedule(self.job, self.job.train_steps).evaluations_at(step):
            self.evaluate(phase, step)

    def evaluate(self, phase: str, step: int) -> None:
        net, tally = self.nets[phase], MetricsReport(phase=phase)
        confusion = count_confusion(net)
        batches = enumerate(net.net.graph.batches(evaluation_steps(self.job)[phase]))
        for current, following in pairwise(chain([None], batches, [None])):
            if following:
                net.prefetch(*following)
            if current:
                self._pass(net, *current, tally, f"the {phase} after step {step}")
        tally.confusion.update(confusion)
        self._report(tally, step)

    def _pass(
        self,
        net: NeuralNet | UserAlgorithm,
        step: int,
        sizes: BatchSizes,
        tally: MetricsReport,
        when: str,
    ) -> None:
        try:
            scores = net.run(step, sizes)
        except DtrainError as error:
            self.client.await_values()  # Let the step before commit: it may be a checkpoint's.
            raise RunError(f"{when}: {error}") from None
        batch = step - self.job.step if tally.phase == "train" else step
        send_outputs(self.control, self.nets[tally.phase], sizes, batch)
        for name, score in scores.items():
            add_score(tally.scores[name], score)
        tally.passes += 1
        tally.samples += max(sizes)
        tally.tensor_bytes += self.bridges.finish_pass() + self.rows.finish_pass()
        self.passes += 1
        if not self.client.changing:  # Nothing else would make it hear the launcher.
            self.mailbox.drain()

    def _report(self, tally: MetricsReport, step: int) -> None:
        mailbox, tally.step = self.mailbox, step
        tally.network_bytes, tally.network_messages = mailbox.remote_bytes, mailbox.remote_messages
        mailbox.remote_bytes = mailbox.remote_messages = 0
        self.control.send(Envelope(metrics=tally))
