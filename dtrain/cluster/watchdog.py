"""Decides when a job counts as dead or hung. It is told the time, and does no I/O."""

from collections.abc import Iterable

from dtrain.plan.hosts import AGENT, Process
from dtrain.proto.control_pb2 import Beat

# Starting Python on a crowded host, and compiling kernels, are slow but no fault.
FIRST_WORD_SECONDS = 60
START_SECONDS = 300


class Watchdog:
    def __init__(self, heartbeat_timeout: float, step_timeout: float) -> None:
        self.heartbeat_timeout, self.step_timeout = heartbeat_timeout, step_timeout
        self.training = False
        self.beats: dict[Process, Beat] = {}
        self.silence: dict[Process, float] = {}
        self.stall = 0.0

    def expect(self, processes: Iterable[Process]) -> None:
        self.silence.update(dict.fromkeys(processes, 0.0))

    def heard(self, process: Process, beat: Beat | None) -> None:
        self.silence[process] = 0.0
        if beat is not None:
            if beat.progress != self.beats.get(process, Beat()).progress:
                self.progressed()
            self.beats[process] = beat

    def progressed(self) -> None:
        self.stall = 0.0

    def advance(self, seconds: float) -> None:
        self.stall += seconds
        for process in self.silence:
            self.silence[process] += seconds

    def silent_process(self) -> Process | None:
        """One that has been silent too long."""
        for process, silence in self.silence.items():
            if silence > max(
                self.heartbeat_timeout, FIRST_WORD_SECONDS * (process not in self.beats)
            ):
                return process
        return None

    def is_fading(self, process: Process) -> bool:
        return self.silence[process] > self.heartbeat_timeout / 2

    def stall_report(self) -> str | None:
        """Who waits for whom, once nothing has moved for too long."""
        limit = self.step_timeout if self.training else max(self.step_timeout, START_SECONDS)
        if self.stall <= limit:
            return None
        beats = sorted(self.beats.items(), key=lambda item: (bool(item[1].waiting_for), item[0]))
        doings = [
            f"{process} waits for {beat.waiting_for}" if beat.waiting_for else f"{process} is busy"
            for process, beat in beats
            if process.role != AGENT
        ]
        listed = "; ".join(doings[:8]) + ("; ..." if len(doings) > 8 else "")
        return (
            f"nothing has moved for {limit:g} s: {listed}. If that is normal, raise step_timeout."
        )
