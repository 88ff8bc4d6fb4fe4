"""Shows and records each recovery."""

import time
from collections.abc import Callable

from dtrain.controller.events import Start
from dtrain.workspace.writer import WorkspaceWriter


class Recoveries:
    def __init__(
        self, journal: WorkspaceWriter, notify: Callable[[str], None], launched_at: float
    ) -> None:
        self.journal, self.notify, self.launched_at = journal, notify, launched_at
        self.struck_at: float | None = None
        self.started_at, self.first_step = launched_at, 0
        self.seconds_per_step, self.last_line = 0.0, 0

    def begin(self, cause: str, seconds_ago: float) -> None:
        first, *traceback = cause.splitlines()
        self.notify(" ".join(["Recovering:", first, *traceback[-1:]]))
        if self.struck_at is None:
            self.struck_at = time.monotonic() - seconds_ago
            if steps := self.journal.status["step"] - self.first_step:
                self.seconds_per_step = max(self.struck_at - self.started_at, 0) / steps
        if self.journal.status["state"] == "running":
            self.journal.update_status(state="recovering")

    def end(self, start: Start, last_line: int) -> None:
        """The steps that are redone count at the pace that the job had."""
        self.started_at, self.first_step = time.monotonic(), start.step
        if self.struck_at is None:
            return
        # When all processes die, none is left to say how far they had got.
        known = max(self.journal.status["step"], last_line if last_line > self.last_line else 0)
        redone = max(start.steps_redone, known - start.step)
        self.last_line = last_line
        lost = self.started_at - self.struck_at + redone * self.seconds_per_step
        self.journal.add_recovery(
            {
                "time": round(self.started_at - self.launched_at, 4),
                "step": start.step,
                "cause": " ".join(start.causes),
                "steps_redone": redone,
                "seconds_lost": round(lost, 3),
            }
        )
        self.notify(f"Recovered at step {start.step:,}: {redone:,} to redo, {lost:.1f} s lost.")
        self.struck_at = None
