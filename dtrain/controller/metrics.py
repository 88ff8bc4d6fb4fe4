"""Adds the workers' tallies up to lines of metrics. It does no I/O."""

from collections import defaultdict
from collections.abc import Mapping

from dtrain.config.event_schedule import NEVER, EventSchedule, evaluation_steps
from dtrain.controller.events import Reported
from dtrain.net.graph import Graph
from dtrain.net.metrics import metrics_of
from dtrain.optim.schedules import learning_rate
from dtrain.proto.control_pb2 import MetricsReport
from dtrain.proto.job_pb2 import JobProto
from dtrain.score import Score, read_score
from dtrain.workspace.folder import Line


def badness(line: Line) -> float:
    """What ranks validations: the loss, or for a net that has none, the accuracy's opposite."""
    return float(line.get("loss", -line.get("accuracy", 0)))


class MetricsAggregator:
    def __init__(self, job: JobProto, graphs: Mapping[str, Graph], first_step: int) -> None:
        self.job, self.graphs, self.workers = job, graphs, 0
        self.open: dict[tuple[str, int], dict[int, MetricsReport]] = defaultdict(dict)
        # Several groups report each batch, and a line holds those that finished since the last.
        self.is_asynchronous, self.trained = job.cluster.nworker_groups > 1, first_step
        self.window: list[list[MetricsReport]] = []
        self.sync_bytes = 0
        self.latest: dict[str, Line] = {}  # By phase.
        # The step of the next line of each phase. Steps that are done again give none.
        self.due = {
            p: EventSchedule(job, job.train_steps).next_evaluation(p, first_step - 1)
            for p in evaluation_steps(job)
        }
        self.due["train"] = EventSchedule(job, job.train_steps).next_display(first_step)

    def begin(self, workers: int, step: int) -> None:
        """A generation begins at a step, with groups of this size. No earlier line can come."""
        self.workers, self.trained = workers, step
        self.open.clear()
        self.window.clear()
        for phase, due in self.due.items():
            self.due[phase] = max(due, self._next(phase, step - (phase != "train")))

    def shorten(self) -> None:
        """The job now ends with its latest validation, so only a test is still to come."""
        self.due = {p: self.job.train_steps if p == "test" else NEVER for p in self.due}

    def add(self, worker: int, tally: MetricsReport, time: float) -> list[Line]:
        """The lines that this tally finishes."""
        phase, step = tally.phase, tally.step
        if phase == "sync":
            self.sync_bytes += tally.network_bytes
            return []
        is_any_batch = phase == "train" and self.is_asynchronous
        if not (is_any_batch or self.due[phase] <= step <= self.job.train_steps):
            return []
        self.open[phase, step][worker % self.workers] = tally
        if phase == "train":
            return self._add_passes(step, time)
        lines = []
        while tallies := self._take(phase, self.due[phase]):  # Groups may finish in any order.
            lines.append(self._finish(self.due[phase], [tallies], time))
        return lines

    @property
    def progress(self) -> Reported:
        return Reported(
            trained=min(step - (phase == "train") for phase, step in self.due.items()),
            evaluated=min(self.due.values()) - 1,
        )

    def _next(self, phase: str, step: int) -> int:
        if phase == "train":
            return EventSchedule(self.job, self.job.train_steps).next_display(step)
        return EventSchedule(self.job, self.job.train_steps).next_evaluation(phase, step)

    def _take(self, phase: str, step: int) -> list[MetricsReport]:
        """A group's tallies, if all have come."""
        if len(self.open.get((phase, step), ())) < self.workers:
            return []
        return [tally for _, tally in sorted(self.open.pop((phase, step)).items())]

    def _add_passes(self, step: int, time: float) -> list[Line]:
        if not (tallies := self._take("train", step)):
            return []
        self.trained = self.trained + 1 if self.is_asynchronous else step
        if self.due["train"] != NEVER:
            self.window.append(tallies)
        if not EventSchedule(self.job, self.job.train_steps).is_display(self.trained):
            return []
        window, self.window = self.window, []
        is_new = self.trained >= self.due["train"]
        return [self._finish(self.trained, window, time)] if is_new else []

    def _finish(self, step: int, window: list[list[MetricsReport]], time: float) -> Line:
        phase = window[0][0].phase
        self.due[phase], self.latest[phase] = (
            self._next(phase, step),
            self._line(step, window, time),
        )
        return self.latest[phase]

    def _line(self, step: int, window: list[list[MetricsReport]], time: float) -> Line:
        tallies = [tally for group in window for tally in group]
        scores: dict[str, Score] = defaultdict(Score)
        for tally in tallies:
            for name, score in sorted(tally.scores.items()):
                if score.rows:
                    scores[name] = scores[name].plus(read_score(score))
        phase, passes = tallies[0].phase, sum(group[0].passes for group in window)
        line: Line = {
            "phase": phase,
            "step": step,
            "time": round(time, 4),
            **metrics_of(self.graphs[phase], scores),
            "samples": sum(group[0].samples for group in window),
        }
        if phase == "train":
            line["learning_rate"] = learning_rate(self.job.updater.learning_rate, step - 1)
            line["bytes_per_step"] = sum(tally.tensor_bytes for tally in tallies) // passes
            if self.is_asynchronous:
                line["staleness"] = max(tally.staleness for tally in tallies)
            sync_bytes, self.sync_bytes = self.sync_bytes, 0
            if (messages := sum(tally.network_messages for tally in tallies)) or sync_bytes:
                nbytes = sync_bytes + sum(tally.network_bytes for tally in tallies)
                line["network_bytes_per_step"] = nbytes // passes
                line["network_messages_per_step"] = round(messages / passes)
        return line
