"""What the processes' heartbeats add up to. It does no I/O."""

from collections import Counter, defaultdict, deque
from typing import Any

from dtrain.comm.pipe import HEARTBEAT_SECONDS
from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import Process
from dtrain.stopwatch import INPUT, KINDS, WAIT, WARM_UP_STEPS

RECENT_BEATS = round(5 / HEARTBEAT_SECONDS)
MOMENT_BEATS = 4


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
    """Time counts once it has led to a further step.

    That leaves out the wait for a dead process, and the wait for the end of the job.
    """

    def __init__(self) -> None:
        self.usage: dict[Process, Usage] = defaultdict(Usage)
        self.recent: dict[Process, deque[Heartbeat]] = {}
        self.counted: dict[Process, Heartbeat] = {}
        self.warm_step = 0

    def begin(self, first_step: int) -> None:
        """A generation starts, and with it every stopwatch."""
        self.recent, self.counted, self.warm_step = {}, {}, first_step + WARM_UP_STEPS

    def add(self, process: Process, beat: Heartbeat) -> None:
        self.recent.setdefault(process, deque(maxlen=RECENT_BEATS)).append(beat)
        usage = self.usage[process]
        usage.peak_memory_bytes = max(usage.peak_memory_bytes, beat.memory_bytes)
        if not beat.seconds or beat.step < self.warm_step:
            return
        if beat.step > (earlier := self.counted.setdefault(process, beat)).step:
            usage.add(earlier, beat)
            self.counted[process] = beat

    def vitals(self, process: Process) -> dict[str, Any]:
        """For `status`: as much as the process has told so far."""
        if not (beats := self.recent.get(process)):
            return {}
        vitals: dict[str, Any] = {}
        if beats[-1].memory_bytes:
            vitals["memory_bytes"] = beats[-1].memory_bytes
        if beats[-1].seconds:
            shares = self._shares(process, RECENT_BEATS)
            vitals["step"] = beats[-1].step
            vitals["waiting"] = round(shares[WAIT] + shares[INPUT], 3)
            vitals["doing"] = self.doing(process)
        return vitals

    def doing(self, process: Process) -> str:
        shares = self._shares(process, MOMENT_BEATS)
        if shares[INPUT] > 0.5:
            return "reading records"
        awaited = self.recent[process][-1].waiting_for
        is_working = shares["compute"] > 0.5 or not awaited
        return "computing" if is_working else f"waiting for {awaited}"

    def _shares(self, process: Process, count: int) -> dict[str, float]:
        beats = self.recent[process]
        spent = _spent(beats[-count] if len(beats) >= count else Heartbeat(), beats[-1])
        return {kind: seconds / (sum(spent.values()) or 1) for kind, seconds in spent.items()}


def _spent(earlier: Heartbeat, later: Heartbeat) -> dict[str, float]:
    return {kind: later.seconds.get(kind, 0) - earlier.seconds.get(kind, 0) for kind in KINDS}
