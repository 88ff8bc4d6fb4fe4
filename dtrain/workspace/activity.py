"""Sums the processes' heartbeats into statistics of time, traffic and memory, without I/O."""

from collections import Counter, defaultdict, deque
from typing import Any

from dtrain.comm.pipe import HEARTBEAT_SECONDS
from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import Process
from dtrain.stopwatch import INPUT, KINDS, WAIT, WARM_UP_STEPS

RECENT_HEARTBEATS = round(5 / HEARTBEAT_SECONDS)
LATEST_HEARTBEATS = 4


class Usage:
    """One process's time and traffic over the steps that were timed."""

    def __init__(self) -> None:
        self.steps = self.peak_memory_bytes = 0
        self.seconds = dict.fromkeys(KINDS, 0.0)
        self.sent_bytes = Counter[str]()

    def add(self, earlier: Heartbeat, later: Heartbeat) -> None:
        self.steps += later.step - earlier.step
        for kind, seconds in _spent(earlier, later).items():
            self.seconds[kind] += seconds
        for peer, count in later.sent_bytes.items():
            self.sent_bytes[peer] += count - earlier.sent_bytes.get(peer, 0)


class Activity:
    """The usage and the latest heartbeats of all processes.

    Time counts only once it has led to a further step. That leaves out the wait for a dead
    process, and the wait for the end of the job.
    """

    def __init__(self) -> None:
        self.usage: dict[Process, Usage] = defaultdict(Usage)
        self.recent: dict[Process, deque[Heartbeat]] = {}
        self.counted: dict[Process, Heartbeat] = {}
        self.warm_step = 0

    def begin(self, first_step: int) -> None:
        """A generation starts, and with it every stopwatch."""
        self.recent, self.counted, self.warm_step = {}, {}, first_step + WARM_UP_STEPS

    def add(self, process: Process, heartbeat: Heartbeat) -> None:
        self.recent.setdefault(process, deque(maxlen=RECENT_HEARTBEATS)).append(heartbeat)
        usage = self.usage[process]
        usage.peak_memory_bytes = max(usage.peak_memory_bytes, heartbeat.memory_bytes)
        if not heartbeat.seconds or heartbeat.step < self.warm_step:
            return
        if heartbeat.step > (earlier := self.counted.setdefault(process, heartbeat)).step:
            usage.add(earlier, heartbeat)
            self.counted[process] = heartbeat

    def summary(self, process: Process) -> dict[str, Any]:
        """For `status`: as much as the process has told so far."""
        if not (heartbeats := self.recent.get(process)):
            return {}
        summary: dict[str, Any] = {}
        if heartbeats[-1].memory_bytes:
            summary["memory_bytes"] = heartbeats[-1].memory_bytes
        if heartbeats[-1].seconds:
            fractions = self._fractions(process, RECENT_HEARTBEATS)
            summary["step"] = heartbeats[-1].step
            summary["waiting"] = round(fractions[WAIT] + fractions[INPUT], 3)
            summary["doing"] = self.doing(process)
        return summary

    def doing(self, process: Process) -> str:
        fractions = self._fractions(process, LATEST_HEARTBEATS)
        if fractions[INPUT] > 0.5:
            return "reading records"
        awaited = self.recent[process][-1].waiting_for
        is_working = fractions["compute"] > 0.5 or not awaited
        return "computing" if is_working else f"waiting for {awaited}"

    def _fractions(self, process: Process, count: int) -> dict[str, float]:
        heartbeats = self.recent[process]
        spent = _spent(
            heartbeats[-count] if len(heartbeats) >= count else Heartbeat(), heartbeats[-1]
        )
        return {kind: seconds / (sum(spent.values()) or 1) for kind, seconds in spent.items()}


def _spent(earlier: Heartbeat, later: Heartbeat) -> dict[str, float]:
    return {kind: later.seconds.get(kind, 0) - earlier.seconds.get(kind, 0) for kind in KINDS}
