"""Decides when a process counts as dead, or a job as hung. It is told the time, and does no I/O."""

from collections.abc import Iterable

from dtrain.proto.control_pb2 import Heartbeat
from dtrain.ps.topology import Process
from dtrain.runtime.backend import LOADING

# Starting Python on a crowded host, and compiling kernels, are slow but no fault.
FIRST_WORD_SECONDS = 60
START_SECONDS = 300


class Watchdog:
    def __init__(self, heartbeat_timeout: float, step_timeout: float) -> None:
        self.heartbeat_timeout, self.step_timeout = heartbeat_timeout, step_timeout
        self.is_starting = True
        self.beats: dict[Process, Heartbeat] = {}
        self.silence: dict[Process, float] = {}
        self.stall = 0.0

    def expect(self, process: Process) -> None:
        self.silence[process] = 0.0

    def forget(self, process: Process) -> None:
        self.silence.pop(process, None)
        self.beats.pop(process, None)

    def heard(self, process: Process, beat: Heartbeat | None) -> None:
        if process not in self.silence:
            return
        self.silence[process] = 0.0
        if beat is not None:
            if beat.progress != self.beats.get(process, Heartbeat()).progress:
                self.progressed()
            self.beats[process] = beat

    def progressed(self) -> None:
        self.stall = 0.0

    def advance(self, seconds: float) -> None:
        self.stall += seconds

    def count_silence(self, processes: Iterable[Process], seconds: float) -> None:
        for process in self.silence.keys() & processes:
            self.silence[process] += seconds

    def silent_processes(self) -> list[Process]:
        return [
            process
            for process, silence in self.silence.items()
            if silence > max(self.heartbeat_timeout, FIRST_WORD_SECONDS * self._is_loading(process))
        ]

    def _is_loading(self, process: Process) -> bool:
        return process not in self.beats or self.beats[process].waiting_for == LOADING

    def busy_processes(self) -> list[Process]:
        return sorted(process for process, beat in self.beats.items() if not beat.waiting_for)

    def stall_report(self) -> str | None:
        """Who waits for whom, once nothing has moved for too long."""
        limit = max(self.step_timeout, START_SECONDS * self.is_starting)
        if self.stall <= limit:
            return None
        beats = sorted(self.beats.items(), key=lambda item: (bool(item[1].waiting_for), item[0]))
        doings = [
            f"{process} waits for {beat.waiting_for}" if beat.waiting_for else f"{process} is busy"
            for process, beat in beats
        ]
        listed = "; ".join(doings[:8]) + ("; ..." if len(doings) > 8 else "")
        return (
            f"nothing has moved for {limit:g} s: {listed}. If that is normal, raise step_timeout."
        )
