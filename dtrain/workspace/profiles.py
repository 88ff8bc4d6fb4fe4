"""The processes' reports under `launch --profile`, joined into tables and one trace."""

import math
from collections import Counter, defaultdict
from statistics import fmean
from typing import Any, NamedTuple

from dtrain.proto.control_pb2 import Profile
from dtrain.ps.topology import WORKER, Process
from dtrain.runtime.profiler import MOST_SPANS
from dtrain.stopwatch import Label

OTHER, WHOLE = ("other", ""), ("whole step", "")


class Row(NamedTuple):
    """A row of the profile's table, in milliseconds a step."""

    kind: str
    name: str
    elapsed: list[float]  # By process.
    cpu: float  # The mean over the processes.


class Profiles:
    """The sum of all processes' profile reports."""

    def __init__(self) -> None:
        self.steps = Counter[Process]()
        # Seconds by kind and name, then by process.
        self.elapsed: dict[Label, dict[Process, float]] = defaultdict(lambda: defaultdict(float))
        self.cpu: dict[Label, dict[Process, float]] = defaultdict(lambda: defaultdict(float))
        self.spans: list[tuple[Process, str, Profile.Span]] = []
        self.clock_offsets: dict[str, float] = {}  # What to add to a host's times.

    def add(self, process: Process, report: Profile, received_at: float) -> None:
        # The report that travelled fastest says the most about its host's clock.
        known = self.clock_offsets.get(report.host, math.inf)
        self.clock_offsets[report.host] = min(known, received_at - report.sent_at)
        room = MOST_SPANS - len(self.spans)
        self.spans += [(process, report.host, span) for span in report.spans[:room]]
        self.steps[process] += report.steps
        times = {(t.kind, t.name): (t.seconds, t.cpu_seconds) for t in report.totals}
        whole = report.seconds, report.cpu_seconds
        other = [whole[i] - sum(each[i] for each in times.values()) for i in (0, 1)]
        for label, (elapsed, cpu) in (*times.items(), (OTHER, other), (WHOLE, whole)):
            self.elapsed[label][process] += elapsed
            self.cpu[label][process] += cpu

    def table(self, role: str) -> tuple[list[Process], list[Row]]:
        """The processes of a role that finished a step, and their times."""
        processes = sorted(p for p, steps in self.steps.items() if p.role == role and steps)

        def each_step(seconds: dict[Process, float]) -> list[float]:
            return [1e3 * seconds.get(process, 0) / self.steps[process] for process in processes]

        labels = [label for label, by in self.elapsed.items() if by.keys() & set(processes)]
        labels.sort(key=lambda label: (label == WHOLE, label == OTHER, _rank(label[0])))
        return processes, [
            Row(*label, each_step(self.elapsed[label]), fmean(each_step(self.cpu[label])))
            for label in labels
        ]

    def trace(self, zero: float) -> dict[str, Any]:
        """In Chrome's Trace Event format, timed from `zero` on the launcher's clock."""
        processes = sorted(self.steps, key=lambda process: (process.role != WORKER, process.number))
        pids = {process: pid for pid, process in enumerate(processes, 1)}
        events: list[dict[str, Any]] = [
            {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": str(process)}}
            for process, pid in pids.items()
        ]
        events += [
            {
                "ph": "X",
                "name": f"{span.kind} {span.name}",
                "cat": span.kind,
                "pid": pids[process],
                "tid": pids[process],
                "ts": round(1e6 * (span.start + self.clock_offsets[host] - zero), 3),
                "dur": round(1e6 * span.seconds, 3),
                "args": {"step": span.step},
            }
            for process, host, span in self.spans
        ]
        return {"traceEvents": events, "displayTimeUnit": "ms"}


def _rank(kind: str) -> int:
    kinds = "forward", "backward", "update", "validate", "test", "send", "wait"
    return kinds.index(kind) if kind in kinds else len(kinds)
