"""Adds the workers' tallies up to lines of metrics. It does no I/O."""

from collections import defaultdict
from typing import Any, TypeAlias

from dtrain.layers.base import Score
from dtrain.optim.schedules import learning_rate
from dtrain.proto.control_pb2 import Tally
from dtrain.proto.job_pb2 import JobProto
from dtrain.runtime.calendar import evaluations_at, is_display

Line: TypeAlias = dict[str, Any]


class Ledger:
    def __init__(self, job: JobProto, workers: int, first_step: int) -> None:
        self.job, self.workers, self.first_step = job, workers, first_step
        self.open: dict[tuple[str, int], dict[int, Tally]] = defaultdict(dict)
        self.latest: dict[str, Line] = {}  # By phase.

    def add(self, worker: int, tally: Tally, time: float) -> Line | None:
        """The finished line, if this was the last tally that it lacked."""
        tallies = self.open[tally.phase, tally.step]
        tallies[worker] = tally
        if len(tallies) < self.workers:
            return None
        del self.open[tally.phase, tally.step]
        self.latest[tally.phase] = self._line([tallies[w] for w in range(self.workers)], time)
        return self.latest[tally.phase]

    def has_trained_to(self, step: int) -> bool:
        """Whether every train line up to this step has been given out."""
        done = self.latest["train"]["step"] if "train" in self.latest else self.first_step
        recent = range(max(done, step - self.job.disp_freq) + 1, step + 1)
        return not any(is_display(self.job, due) for due in recent)

    def has_evaluated(self, step: int) -> bool:
        phases = evaluations_at(self.job, step)
        return all(phase in self.latest and self.latest[phase]["step"] >= step for phase in phases)

    def _line(self, tallies: list[Tally], time: float) -> Line:
        scores: dict[str, Score] = defaultdict(Score)
        for tally in tallies:
            for name, score in sorted(tally.scores.items()):
                if score.rows:
                    scores[name] = scores[name].plus(Score(score.loss, score.correct, score.rows))
        first, rows = tallies[0], sum(score.rows for score in scores.values())
        line: Line = {
            "phase": first.phase,
            "step": first.step,
            "time": round(time, 4),
            "loss": sum(score.loss / score.rows for score in scores.values()),
            "accuracy": sum(score.correct for score in scores.values()) / max(rows, 1),
            "samples": first.samples,
        }
        if first.phase == "train":
            line["learning_rate"] = learning_rate(self.job.updater.learning_rate, first.step - 1)
            line["bytes_per_step"] = sum(tally.tensor_bytes for tally in tallies) // first.passes
        if len(scores) > 1:
            line["losses"] = {
                name: {"loss": score.loss / score.rows, "accuracy": score.correct / score.rows}
                for name, score in sorted(scores.items())
            }
        return line
