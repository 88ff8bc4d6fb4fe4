"""Adds the workers' reports up to lines of metrics. It does no I/O."""

from collections import defaultdict
from collections.abc import Mapping

from dtrain.config.event_schedule import NEVER, EventSchedule, evaluation_steps
from dtrain.controller.events import MetricsComplete
from dtrain.net.graph import Graph
from dtrain.net.metrics import metrics_of
from dtrain.net.model import Model
from dtrain.optim.schedules import learning_rate
from dtrain.proto.control_pb2 import MetricsReport
from dtrain.score import Score, read_score
from dtrain.workspace.folder import Line


def ranking_loss(line: Line) -> float:
    """What ranks validations: the loss, or for a net that has none, the accuracy's opposite."""
    return float(line.get("loss", -line.get("accuracy", 0)))


def waits_for_each_step(model: Model) -> bool:
    """Whether a step counts as done only once all workers have reported it.

    Otherwise the servers' version tells. But they never hear of a step that trains no param, and
    a worker may die between its last push and the rows of an output layer.
    """
    return bool(model.graphs["train"].outputs) or all(spec.frozen for spec in model.params.values())


class MetricsAggregator:
    """Collects the reports of each phase and step until all workers of a group have sent one."""

    def __init__(
        self,
        schedule: EventSchedule,
        graphs: Mapping[str, Graph],
        first_step: int,
        waits_for_each_step: bool = False,
    ) -> None:
        self.job = job = schedule.job
        self.schedule, self.graphs, self.workers = schedule, graphs, 0
        self.open: dict[tuple[str, int], dict[int, MetricsReport]] = defaultdict(dict)
        # Several groups report each batch, and a line holds those that finished since the last.
        self.is_asynchronous, self.trained = job.cluster.nworker_groups > 1, first_step
        self.waits_for_each_step = waits_for_each_step
        self.window: list[list[MetricsReport]] = []
        self.sync_bytes = 0
        self.latest: dict[str, Line] = {}  # By phase.
        # The step of the next line of each phase. Steps that are done again give none.
        self.due = {phase: self._next(phase, first_step - 1) for phase in evaluation_steps(job)}
        self.due["train"] = self._next("train", first_step)

    def begin(self, workers: int, step: int) -> None:
        """A generation begins at a step, with groups of this size. No earlier line can come."""
        self.workers, self.trained = workers, step
        self.open.clear()
        self.window.clear()
        for phase, due in self.due.items():
            self.due[phase] = max(due, self._next(phase, step - (phase != "train")))

    def stop_early(self, step: int) -> None:
        """The job now ends with its latest validation, so only a test is still to come."""
        self.schedule = EventSchedule(self.job, step)
        self.due = {phase: step if phase == "test" else NEVER for phase in self.due}

    def add(self, worker: int, report: MetricsReport, time: float) -> list[Line]:
        """The lines that this report finishes."""
        phase, step = report.phase, report.step
        if phase == "sync":
            self.sync_bytes += report.network_bytes
            return []
        is_any_batch = phase == "train" and (self.is_asynchronous or self.waits_for_each_step)
        if not (is_any_batch or self.due[phase] <= step <= self.schedule.last_step):
            return []
        self.open[phase, step][worker % self.workers] = report
        if phase == "train":
            return self._add_passes(step, time)
        lines = []
        while reports := self._take(phase, self.due[phase]):  # Groups may finish in any order.
            lines.append(self._finish(self.due[phase], [reports], time))
        return lines

    @property
    def complete(self) -> MetricsComplete:
        trained = min(step - (phase == "train") for phase, step in self.due.items())
        return MetricsComplete(
            trained=min(trained, self.trained) if self.waits_for_each_step else trained,
            evaluated=min(self.due.values()) - 1,
        )

    def _next(self, phase: str, step: int) -> int:
        if phase == "train":
            return self.schedule.next_display(step)
        return self.schedule.next_evaluation(phase, step)

    def _take(self, phase: str, step: int) -> list[MetricsReport]:
        """A group's reports, if all have come."""
        if len(self.open.get((phase, step), ())) < self.workers:
            return []
        return [report for _, report in sorted(self.open.pop((phase, step)).items())]

    def _add_passes(self, step: int, time: float) -> list[Line]:
        if not (reports := self._take("train", step)):
            return []
        self.trained = self.trained + 1 if self.is_asynchronous else step
        if self.due["train"] != NEVER:
            self.window.append(reports)
        if not self.schedule.is_display(self.trained):
            return []
        window, self.window = self.window, []
        is_new = self.trained >= self.due["train"]
        return [self._finish(self.trained, window, time)] if is_new else []

    def _finish(self, step: int, window: list[list[MetricsReport]], time: float) -> Line:
        phase = window[0][0].phase
        self.due[phase] = self._next(phase, step)
        self.latest[phase] = self._line(step, window, time)
        return self.latest[phase]

    def _line(self, step: int, window: list[list[MetricsReport]], time: float) -> Line:
        reports = [report for group in window for report in group]
        scores: dict[str, Score] = defaultdict(Score)
        for report in reports:
            for name, score in sorted(report.scores.items()):
                if score.rows:
                    scores[name] = scores[name].plus(read_score(score))
        phase, passes = reports[0].phase, sum(group[0].passes for group in window)
        line: Line = {
            "phase": phase,
            "step": step,
            "time": round(time, 4),
            **metrics_of(self.graphs[phase], scores),
            "samples": sum(group[0].samples for group in window),
        }
        if phase == "train":
            line["learning_rate"] = learning_rate(self.job.updater.learning_rate, step - 1)
            line["bytes_per_step"] = sum(report.tensor_bytes for report in reports) // passes
            if self.is_asynchronous:
                line["staleness"] = max(report.staleness for report in reports)
            sync_bytes, self.sync_bytes = self.sync_bytes, 0
            if (messages := sum(report.network_messages for report in reports)) or sync_bytes:
                nbytes = sync_bytes + sum(report.network_bytes for report in reports)
                line["network_bytes_per_step"] = nbytes // passes
                line["network_messages_per_step"] = round(messages / passes)
        return line
