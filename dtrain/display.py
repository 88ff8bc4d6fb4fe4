"""Shows a run on standard error: a live bar on a terminal, plain lines otherwise."""

import contextlib
import sys
import time
from collections import deque
from datetime import timedelta
from typing import TYPE_CHECKING

from dtrain.plan.plan import Plan
from dtrain.workspace.folder import Line

if TYPE_CHECKING:
    from rich.progress import Progress

SPEED_WINDOW = 50


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def scores(line: Line) -> str:
    forms = {"loss": ".4f", "accuracy": ".2%", "auc": ".4f"}
    shown = [f"{name} {line[name]:{form}}" for name, form in forms.items() if name in line]
    shown += [
        f"{name} {figures['accuracy']:.2%}"
        for name, figures in line.get("losses", {}).items()
        if "loss" not in figures  # A kAccuracy layer.
    ]
    return "  ".join(shown)


class Display:
    """The Observer that the command line and the Python API launch with."""

    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self.bar: Progress | None = None
        self.history: deque[tuple[float, int]] = deque(maxlen=SPEED_WINDOW)
        self.total = self.batch_size = 0
        self.latest = ""

    def notice(self, text: str) -> None:
        if self.quiet:
            return
        with contextlib.suppress(OSError):  # A closed terminal must not cost the checkpoint.
            print(text, file=sys.stderr, flush=True)

    def begin(self, plan: Plan, step: int, last_step: int) -> None:
        self.total = last_step
        self.batch_size = max(plan.model.graphs["train"].full_batch)
        self.history.append((time.monotonic(), step))
        params = sum(spec.shape[0] * spec.row_size for spec in plan.model.params.values())
        self.notice(
            f"Training {plan.job.name or 'the job'} ({counted(params, 'param')}) on "
            f"{counted(len(plan.topology.workers), 'worker')} and "
            f"{counted(len(plan.topology.servers), 'server')}."
        )
        if not self.quiet and sys.stderr.isatty():
            self.bar = _start_bar(step, self.total)

    def advance(self, step: int) -> None:
        if not self.history:
            return
        self.history.append((time.monotonic(), step := max(step, self.history[-1][1])))
        if self.bar:
            with contextlib.suppress(OSError):
                text = f"{self.latest}  {self._speed()}"
                self.bar.update(
                    self.bar.task_ids[0], completed=step, description=text, refresh=True
                )

    def record(self, line: Line) -> None:
        text = f"{line['phase']:5} step {line['step']:,}/{self.total:,}  {scores(line)}"
        if line["phase"] != "train":
            self.notice(f"{text}  on {counted(line['samples'], 'sample')}")
        elif self.bar:
            self.latest = scores(line)
        else:
            self.advance(line["step"])
            self.notice(f"{text}  {self._speed()}")

    def close(self) -> None:
        if self.bar:
            with contextlib.suppress(OSError):
                self.bar.stop()

    def _speed(self) -> str:
        (then, earlier), (now, step) = self.history[0], self.history[-1]
        if step == earlier:
            return ""
        rate = (step - earlier) / (now - then)
        left = timedelta(seconds=round((self.total - step) / rate))
        return f"{rate * self.batch_size:,.0f} samples/s  {left} left"


def _start_bar(step: int, total: int) -> "Progress":
    # Imported here, so that a piped launch does not pay for it.
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = MofNCompleteColumn(), BarColumn(None), TextColumn("{task.description}")
    bar = Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False
    )
    bar.add_task("", total=total, completed=step)
    bar.start()
    return bar
