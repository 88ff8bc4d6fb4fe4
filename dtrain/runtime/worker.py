"""The worker's loop: it runs a Trainer on each batch, and reports the scores."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.comm.pipe import Message
from dtrain.config.event_schedule import EventSchedule
from dtrain.errors import DtrainError, RunError
from dtrain.kernels.protocol import Kernels
from dtrain.proto.control_pb2 import Envelope, Heartbeat, MetricsReport, Setup
from dtrain.ps.client.client import Client
from dtrain.ps.groups.batches import BatchQueue
from dtrain.ps.plan import ParamPlan
from dtrain.runtime.trainer import PassResult, Trainer
from dtrain.score import add_score
from dtrain.stopwatch import EVALUATE, WARM_UP_STEPS


class Worker:
    """A worker's `Role`. It keeps nothing from one generation to the next."""

    def __init__(
        self, plan: ParamPlan, number: int, kernels: Kernels, control: Control, trainer: Trainer
    ) -> None:
        self.plan, self.number, self.trainer = plan, number, trainer
        self.kernels, self.control = kernels, control
        self.passes = 0

    @property
    def step(self) -> int:
        return self.client.clock

    def join(self, setup: Setup, mailbox: Mailbox) -> None:
        self.mailbox, self.schedule = mailbox, EventSchedule(setup.job, setup.last_step)
        self.steps = range(setup.first_step, setup.last_step)
        self.reports_each_step = setup.reports_each_step or self.plan.topology.worker_groups > 1
        self.client = Client(self.plan, self.number, mailbox, self.kernels, setup.first_step)
        self.batches = BatchQueue(self.plan, self.number, mailbox, self.steps)
        self.trainer.join(self.client, mailbox)

    def halt(self) -> int:
        return self.step

    def handle(self, message: Message) -> None:
        raise ValueError(f"a worker takes no order {message.envelope.WhichOneof('body')}")

    def heartbeat(self) -> Heartbeat:
        return Heartbeat(step=self.step, progress=self.passes, waiting_for=self.mailbox.waiting_for)

    def run(self) -> None:
        batches, report, topology = self.batches, MetricsReport(phase="train"), self.plan.topology
        is_alone = topology.worker_groups == 1
        while (step := batches.current()) is not None:
            for coming in batches.coming():
                self.trainer.prefetch(coming)  # Now, since the servers keep us waiting anyway.
            self._evaluate(step)
            self.client.job_step, report.staleness = step, batches.lead
            with self._failing_in(f"step {step + 1}"):
                self._add(report, self.trainer.train(step))
            report.tensor_bytes += self.client.finish_step()
            batches.finish()
            if batches.clock == WARM_UP_STEPS or batches.is_over:
                self.control.send_heartbeat()  # The launcher times the steps between these two.
            if self.schedule.is_display(step + 1) or self.reports_each_step:
                self._send(report, step + 1)
                report = MetricsReport(phase="train")
        batches.close()
        # With several groups, the last evaluation runs in an extra generation that has no steps.
        if is_alone or (
            self.steps.start == self.steps.stop and self.number in topology.workers_of(0)
        ):
            self._evaluate(self.steps.stop)
        # Peers may still need what is in our queues; the agent ends us.
        self.mailbox.wait_until(lambda: False, "the end of the job")

    def _evaluate(self, step: int) -> None:
        for phase in self.schedule.evaluations_at(step):
            report, confusion = MetricsReport(phase=phase), Counter[int]()
            self.mailbox.stopwatch.start(EVALUATE, phase)
            with self._failing_in(f"the {phase} after step {step}"):
                for result in self.trainer.evaluate(phase):
                    self._add(report, result)
                    confusion.update(result.confusion)
            report.confusion.update(confusion)
            self._send(report, step)
            self.mailbox.stopwatch.stop()

    @contextmanager
    def _failing_in(self, when: str) -> Iterator[None]:
        try:
            yield
        except DtrainError as error:
            self.client.wait_for_values()  # Let the step before commit: it may be a checkpoint's.
            raise RunError(f"{when}: {error}") from None

    def _add(self, report: MetricsReport, result: PassResult) -> None:
        for name, score in result.scores.items():
            add_score(report.scores[name], score)
        report.passes += 1
        report.samples += result.samples
        report.tensor_bytes += result.tensor_bytes + self.client.finish_pass()
        self.passes += 1
        if not self.plan.has_started_params:  # Nothing else would make it hear the launcher.
            self.mailbox.drain()

    def _send(self, report: MetricsReport, step: int) -> None:
        mailbox, report.step = self.mailbox, step
        report.network_bytes, report.network_messages = (
            mailbox.remote_bytes,
            mailbox.remote_messages,
        )
        mailbox.remote_bytes = mailbox.remote_messages = 0
        mailbox.stopwatch.flush()
        self.control.send(Envelope(metrics=report))
