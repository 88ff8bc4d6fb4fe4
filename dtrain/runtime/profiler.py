"""Times what a worker or server does, for `launch --profile`.

Every job has a stopwatch on its waits. A profiled one has a finer one, on more methods.
"""

import platform
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from time import monotonic, thread_time
from typing import Any

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.layers.inputs import Input
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Profile
from dtrain.runtime.server import Server
from dtrain.runtime.stopwatch import (
    EVALUATE,
    INPUT,
    WAIT,
    WARM_UP_STEPS,
    Label,
    Stopwatch,
    unwrapped,
)
from dtrain.runtime.worker import Worker

TRACED_STEPS = 30
MOST_SPANS = 100_000  # Of all processes together.
REPORT_SECONDS = 1


class Profiler(Stopwatch):
    def __init__(self, plan: Plan, control: Control, step: Callable[[], int]) -> None:
        super().__init__()
        self.send, self.step = unwrapped(control, "send"), step
        self.first_step = self.counted_step = step()
        self.warm_step = min(self.first_step + WARM_UP_STEPS, plan.job.train_steps - 1)
        self.spans_left = MOST_SPANS // len(plan.hosts.processes)
        self.spans: list[tuple[Label, float, float, int]] = []
        self.totals: dict[Label, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self.nested = [[0.0, 0.0]]  # For each open span, the times of those within it.
        self.since = monotonic(), thread_time()
        self._report()

        @wraps(self.send)
        def send(envelope: Envelope, *payload: Any) -> None:
            if envelope.WhichOneof("body") in ("tally", "reached"):  # The job may end with these.
                self._report()
            self.send(envelope, *payload)

        control.send = send  # type: ignore[method-assign, assignment]

    def run(self, label: Label, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if label[0] == EVALUATE:  # Its layers and waits have rows of their own.
            return super().run(label, work, arguments)
        step = self.step()
        if len(self.nested) == 1 and step != self.counted_step:
            self._between_steps(step)
        self.nested.append([0.0, 0.0])
        start, cpu_start = monotonic(), thread_time()
        try:
            return super().run(label, work, arguments)
        finally:
            row = (WAIT, label[1]) if label[0] == INPUT else label
            self._add(row, step, start, monotonic() - start, thread_time() - cpu_start)

    def _add(self, label: Label, step: int, start: float, *seconds: float) -> None:
        within, total = self.nested.pop(), self.totals[label]
        for i, taken in enumerate(seconds):
            total[i] += taken - within[i]
            self.nested[-1][i] += taken
        if self.spans_left and step < self.first_step + TRACED_STEPS:
            self.spans_left -= 1
            self.spans.append((label, start, seconds[0], step))

    def _between_steps(self, step: int) -> None:
        is_warming_up = self.counted_step < self.warm_step
        if is_warming_up or monotonic() > self.since[0] + REPORT_SECONDS:
            self._report()

    def _report(self) -> None:
        """Send what is new since the last report."""
        step, now = self.step(), (monotonic(), thread_time())
        report = Profile(host=platform.node())
        for (kind, name), start, seconds, at in self.spans:
            report.spans.add(kind=kind, name=name, start=start, seconds=seconds, step=at + 1)
        if self.counted_step >= self.warm_step:
            report.steps = step - self.counted_step
            for (kind, name), (seconds, cpu) in self.totals.items():
                report.totals.add(kind=kind, name=name, seconds=seconds, cpu_seconds=cpu)
            report.seconds, report.cpu_seconds = now[0] - self.since[0], now[1] - self.since[1]
        self.spans.clear()
        self.totals.clear()
        self.counted_step, self.since = step, now
        report.sent_at = monotonic()
        self.send(Envelope(profile=report))


def start_stopwatch(
    role: object, plan: Plan, control: Control, mailbox: Mailbox, is_profiled: bool
) -> Stopwatch:
    """Time a role that has joined an incarnation, and is about to run."""
    if isinstance(role, Server):
        watch = Profiler(plan, control, lambda: role.shard.oldest) if is_profiled else Stopwatch()
        watch.time(mailbox, "poll", lambda _: (WAIT, "gradients"))
    else:
        assert isinstance(role, Worker)
        watch = Profiler(plan, control, lambda: role.client.step) if is_profiled else Stopwatch()
        watch.time(mailbox, "poll", lambda _: (WAIT, mailbox.waiting_for or "any message"))
        watch.time(role, "evaluate", lambda phase, *_: (EVALUATE, phase))
        for net in role.nets.values():
            watch.time(net, "read", lambda layer, _: (INPUT, layer.written_name))
    if is_profiled:
        _time_details(watch, role, plan, mailbox)
    return watch


def _time_details(watch: Stopwatch, role: Server | Worker, plan: Plan, mailbox: Mailbox) -> None:
    if isinstance(role, Server):
        for owner in role.table, role.rows:
            watch.time(owner, "apply", lambda chunk, *_: ("update", plan.chunks[chunk].param))
    else:
        for phase, net in role.nets.items():
            watch.time(net, "forward", _layer_labels("forward" if phase == "train" else phase))
            watch.time(net, "backward", _layer_labels("backward"))
    watch.time(mailbox, "send", lambda *_: ("send", "messages"))


def _layer_labels(kind: str) -> Callable[..., Label]:
    def label(call: Any, *_: Any) -> Label:
        layer = call.part.layer
        return WAIT if isinstance(layer, Input) else kind, layer.written_name

    return label
