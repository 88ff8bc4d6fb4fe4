"""Times what a worker or server does, for `launch --profile`.

It wraps methods of the live objects, so a job that is not profiled runs none of this.
"""

import platform
from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from time import monotonic, thread_time
from typing import Any, TypeAlias

from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox
from dtrain.layers.inputs import Input
from dtrain.plan.plan import Plan
from dtrain.proto.control_pb2 import Envelope, Profile
from dtrain.runtime.server import Server
from dtrain.runtime.worker import Worker

Label: TypeAlias = tuple[str, str]  # What kind of work, and on what.

WARM_UP_STEPS = 2
TRACED_STEPS = 30
MOST_SPANS = 100_000  # Of all processes together.
REPORT_SECONDS = 1


class Profiler:
    def __init__(self, plan: Plan, control: Control, step: Callable[[], int]) -> None:
        self.send, self.step = _original(control, "send"), step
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

    def time(self, owner: object, method: str, label_of: Callable[..., Label]) -> None:
        """`label_of` takes the method's arguments."""
        original = _original(owner, method)

        @wraps(original)
        def timed(*arguments: Any) -> Any:
            label, step = label_of(*arguments), self.step()
            if len(self.nested) == 1 and step != self.counted_step:
                self._between_steps(step)
            self.nested.append([0.0, 0.0])
            start, cpu_start = monotonic(), thread_time()
            try:
                return original(*arguments)
            finally:
                self._add(label, step, start, monotonic() - start, thread_time() - cpu_start)

        setattr(owner, method, timed)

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


def _original(owner: object, method: str) -> Any:
    """A server's objects outlive an incarnation, and with them its wrappers."""
    current = getattr(owner, method)
    return getattr(current, "__wrapped__", current)


def profile(role: object, plan: Plan, control: Control, mailbox: Mailbox) -> None:
    """Time a role that has joined an incarnation, and is about to run."""
    if isinstance(role, Server):
        profiler = Profiler(plan, control, lambda: role.shard.oldest)
        profiler.time(role.table, "apply", lambda chunk, *_: ("update", plan.chunks[chunk].param))
        profiler.time(mailbox, "poll", lambda _: ("wait", "gradients"))
    elif isinstance(role, Worker):
        profiler = Profiler(plan, control, lambda: role.client.step)
        profiler.time(mailbox, "poll", lambda _: ("wait", mailbox.waiting_for or "any message"))
        for phase, net in role.nets.items():
            profiler.time(net, "forward", _layer_labels("forward" if phase == "train" else phase))
            profiler.time(net, "backward", _layer_labels("backward"))
    profiler.time(mailbox, "send", lambda *_: ("send", "messages"))


def _layer_labels(kind: str) -> Callable[..., Label]:
    def label(call: Any, *_: Any) -> Label:
        layer = call.part.layer
        return "wait" if isinstance(layer, Input) else kind, layer.written_name

    return label
