"""The finer stopwatch of `launch --profile`, which sends totals and spans to the launcher."""

import platform
from collections import defaultdict
from collections.abc import Callable
from time import monotonic, thread_time

from dtrain.proto.control_pb2 import Envelope, Profile
from dtrain.stopwatch import EVALUATE, INPUT, WAIT, WARM_UP_STEPS, Label, Stopwatch

TRACED_STEPS = 30
MOST_SPANS = 100_000  # Of all processes together.
REPORT_SECONDS = 1


class Profiler(Stopwatch):
    """Times every span by its label. `step` gives the steps that the process has done."""

    def __init__(
        self,
        send: Callable[[Envelope], None],
        step: Callable[[], int],
        steps: range,
        processes: int,
    ) -> None:
        self.send, self.step = send, step
        self.first_step = self.counted_step = steps.start
        self.warm_step = min(self.first_step + WARM_UP_STEPS, steps.stop - 1)
        self.spans_left = MOST_SPANS // processes
        self.spans: list[tuple[Label, float, float, int]] = []
        self.totals: dict[Label, list[float]] = defaultdict(lambda: [0.0, 0.0])
        self.open: list[tuple[Label, int, float, float]] = []
        self.nested = [[0.0, 0.0]]  # For each open span, the times of those within it.
        super().__init__()

    def restart(self) -> None:
        super().restart()
        self.since = monotonic(), thread_time()

    def start(self, kind: str, name: str) -> None:
        step = self.step()
        if kind != EVALUATE:  # Its layers and waits have rows of their own.
            if len(self.nested) == 1 and step != self.counted_step:
                self._between_steps(step)
            self.nested.append([0.0, 0.0])
        self.open.append(
            ((WAIT if kind == INPUT else kind, name), step, monotonic(), thread_time())
        )
        super().start(kind, name)

    def stop(self) -> None:
        super().stop()
        label, step, start, cpu_start = self.open.pop()
        if label[0] != EVALUATE:
            self._add(label, step, start, monotonic() - start, thread_time() - cpu_start)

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
            self.flush()

    def flush(self) -> None:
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
