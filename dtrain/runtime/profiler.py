"""The finer stopwatch of `launch --profile`, which sends totals and spans to the launcher."""

import platform
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from time import monotonic, thread_time
from typing import Any

from dtrain.comm.control import Control
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Profile
from dtrain.stopwatch import (
    EVALUATE,
    INPUT,
    WAIT,
    WARM_UP_STEPS,
    Label,
    Stopwatch,
    unwrapped,
)

TRACED_STEPS = 30
MOST_SPANS = 100_000  # Of all processes together.
REPORT_SECONDS = 1


class Profiler(Stopwatch):
    def __init__(self, plan: Plan, control: Control, step: Callable[[], int]) -> None:
        super().__init__()
        self.send, self.step = unwrapped(control, "send"), step
        self.first_step = self.counted_step = step()
        self.warm_step = min(self.first_step + WARM_UP_STEPS, plan.job.train_steps - 1)
        self.spans_left = MOST_SPANS // len(plan.topology.processes)
        self.spans: list[tuple[Label, float, float, int]] = []
        self.totals: dict[Label, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self.nested = [[0.0, 0.0]]  # For each open span, the times of those within it.
        self.since = monotonic(), thread_time()
        self._report()

        @wraps(self.send)
        def send(envelope: Envelope, *payload: Any) -> None:
            if envelope.WhichOneof("body") in ("metrics", "reached"):  # The job may end with these.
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
