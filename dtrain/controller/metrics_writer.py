"""Turns the workers' tallies into metrics, and ends the job early if its validations say so."""

import time
from collections.abc import Iterator

from dtrain.controller import events
from dtrain.controller.metrics import MetricsAggregator
from dtrain.controller.observer import Observer
from dtrain.net.model import Model
from dtrain.optim.stopping import stop_of
from dtrain.proto.control_pb2 import MetricsReport
from dtrain.proto.job_pb2 import JobProto
from dtrain.workspace.stats import RunStats
from dtrain.workspace.writer import WorkspaceWriter


class MetricsWriter:
    def __init__(
        self,
        job: JobProto,
        model: Model,
        journal: WorkspaceWriter,
        observer: Observer,
        first_step: int,
        launched_at: float,
    ) -> None:
        """It may lower the job's train_steps, now or later, for all that share the job."""
        self.job, self.journal, self.observer = job, journal, observer
        self.launched_at = launched_at
        self._ends_early(first_step)
        self.ledger = MetricsAggregator(job, model.graphs, first_step)
        self.recorder = RunStats(journal, first_step, launched_at)

    def add(self, worker: int, tally: MetricsReport) -> Iterator[events.Event]:
        """What the conductor has to hear, after each line that is written."""
        self.recorder.add_tally(tally)
        for line in self.ledger.add(worker, tally, time.monotonic() - self.launched_at):
            self.journal.add_line(line)
            self.recorder.add_line(line)
            self.observer.record(line)
            if line["phase"] == "validate" and self._ends_early(line["step"]):
                self.ledger.shorten()
                yield events.Shortened()
            yield self.ledger.progress

    def _ends_early(self, step: int) -> bool:
        """Make this step the job's last, if the validations so far say so."""
        stop = stop_of(self.job, self.journal.validations.values())
        if not stop or step >= self.job.train_steps:
            return False
        self.job.train_steps = step
        self.journal.update_status(train_steps=step)
        self.observer.notice(
            f"Ending early at step {step:,}: validation last improved at step {stop.best_step:,}."
        )
        return True
