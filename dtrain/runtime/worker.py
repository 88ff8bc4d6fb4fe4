"""The worker's loop."""

from functools import partial
from itertools import chain, pairwise

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.errors import DtrainError, RunError
from dtrain.kernels.protocol import Kernels
from dtrain.net.graph import BatchSizes
from dtrain.net.model import evaluation_steps
from dtrain.net.neural_net import NeuralNet
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Beat, Envelope, Setup, Tally
from dtrain.ps.client import Client
from dtrain.runtime.bridges import Bridges
from dtrain.runtime.calendar import evaluations_at, is_display


class Worker:
    def __init__(
        self,
        plan: Plan,
        number: int,
        setup: Setup,
        kernels: Kernels,
        mailbox: Mailbox,
        control: Control,
    ) -> None:
        self.job, self.mailbox, self.control = plan.job, mailbox, control
        self.client = Client(plan, number, mailbox, setup.first_step)
        self.bridges = Bridges(number, mailbox, plan.layout)
        self.nets = {
            phase: NeuralNet(
                net,
                number,
                plan.model.params,
                self.client,
                partial(self.bridges.link, phase),
                kernels,
                self.job.seed,
            )
            for phase, net in plan.nets.items()
        }
        self.passes = 0

    def describe(self) -> Beat:
        return Beat(
            step=self.client.step, progress=self.passes, waiting_for=self.mailbox.waiting_for
        )

    def run(self) -> None:
        net, first, last = self.nets["train"], self.client.step, self.job.train_steps
        sizes, tally = net.net.graph.full_batch, Tally(phase="train")
        self._evaluate(first)
        for step in range(first, min(first + 2, last)):
            net.prefetch(step, sizes)
        for step in range(first, last):
            self._pass(net, step, sizes, tally, f"step {step + 1}")
            tally.tensor_bytes += self.client.finish_step()
            if step + 2 < last:
                net.prefetch(step + 2, sizes)  # Now, since the servers keep us waiting anyway.
            if is_display(self.job, step + 1):
                self._report(tally)
                tally = Tally(phase="train")
            self._evaluate(step + 1)
        # Peers may still need what is in our queues; the agent ends us.
        self.mailbox.wait_until(lambda: False, "the end of the job")

    def _evaluate(self, step: int) -> None:
        for phase in evaluations_at(self.job, step):
            net, tally = self.nets[phase], Tally(phase=phase)
            batches = enumerate(net.net.graph.batches(evaluation_steps(self.job)[phase]))
            for current, following in pairwise(chain([None], batches, [None])):
                if following:
                    net.prefetch(*following)
                if current:
                    self._pass(net, *current, tally, f"the {phase} after step {step}")
            self._report(tally)

    def _pass(self, net: NeuralNet, step: int, sizes: BatchSizes, tally: Tally, when: str) -> None:
        try:
            scores = net.run(step, sizes)
        except DtrainError as error:
            raise RunError(f"{when}: {error}") from None
        for name, score in scores.items():
            total = tally.scores[name]
            total.loss += score.loss
            total.correct += score.correct
            total.rows += score.rows
        tally.passes += 1
        tally.samples += max(sizes)
        tally.tensor_bytes += self.bridges.finish_pass()
        self.passes += 1

    def _report(self, tally: Tally) -> None:
        tally.step = self.client.step
        self.control.send(Envelope(tally=tally))
