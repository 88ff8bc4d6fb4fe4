"""Adds the workers' tallies up to lines of metrics. It does no I/O."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypeAlias

from dtrain.cluster.events import Reported
from dtrain.layers.base import Score
from dtrain.net.graph import Graph
from dtrain.net.metrics import metrics_of
from dtrain.net.model import evaluation_steps
from dtrain.optim.schedules import learning_rate
from dtrain.proto.control_pb2 import Tally
from dtrain.proto.job_pb2 import JobProto
from dtrain.runtime.calendar import NEVER, next_display, next_evaluation

Line: TypeAlias = dict[str, Any]


def badness(line: Line) -> float:
    """What ranks validations: the loss, or for a net that has none, the accuracy's opposite."""
    return float(line.get("loss", -line.get("accuracy", 0)))


class Ledger:
    def __init__(self, job: JobProto, graphs: Mapping[str, Graph], first_step: int) -> None:
        self.job, self.graphs, self.workers = job, graphs, 0
        self.open: dict[tuple[str, int], dict[int, Tally]] = defaultdict(dict)
        self.latest: dict[str, Line] = {}  # By phase.
        # The step of the next line of each phase. Steps that are done again give none.
        self.due = {p: next_evaluation(job, p, first_step - 1) for p in evaluation_steps(job)}
        self.due["train"] = next_display(job, first_step)

    def begin(self, workers: int) -> None:
        """Forget the tallies of the last incarnation: the next one sends them again."""
        self.workers = workers
        self.open.clear()

    def shorten(self) -> None:
        """The job now ends with its latest validation, so only a test is still to come."""
        self.due = {p: self.job.train_steps if p == "test" else NEVER for p in self.due}

    def add(self, worker: int, tally: Tally, time: float) -> Line | None:
        """The finished line, if this was the last tally that it lacked."""
        phase, step = tally.phase, tally.step
        if not self.due[phase] <= step <= self.job.train_steps:
            return None
        tallies = self.open[phase, step]
        tallies[worker] = tally
        if len(tallies) < self.workers:
            return None
        del self.open[phase, step]
        self.due[phase] = (
            next_display(self.job, step)
            if phase == "train"
            else next_evaluation(self.job, phase, step)
        )
        self.latest[phase] = self._line([tallies[w] for w in range(self.workers)], time)
        return self.latest[phase]

    @property
    def progress(self) -> Reported:
        return Reported(
            trained=min(step - (phase == "train") for phase, step in self.due.items()),
            evaluated=min(self.due.values()) - 1,
        )

    def _line(self, tallies: list[Tally], time: float) -> Line:
        scores: dict[str, Score] = defaultdict(Score)
        for tally in tallies:
            for name, score in sorted(tally.scores.items()):
                if score.rows:
                    scores[name] = scores[name].plus(Score(score.loss, score.correct, score.rows))
        first = tallies[0]
        line: Line = {
            "phase": first.phase,
            "step": first.step,
            "time": round(time, 4),
            **metrics_of(self.graphs[first.phase], scores),
            "samples": first.samples,
        }
        if first.phase == "train":
            line["learning_rate"] = learning_rate(self.job.updater.learning_rate, first.step - 1)
            line["bytes_per_step"] = sum(tally.tensor_bytes for tally in tallies) // first.passes
            if messages := sum(tally.network_messages for tally in tallies):
                nbytes = sum(tally.network_bytes for tally in tallies)
                line["network_bytes_per_step"] = nbytes // first.passes
                line["network_messages_per_step"] = round(messages / first.passes)
        return line
