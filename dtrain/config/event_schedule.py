"""At which steps a job shows its metrics, is evaluated and is checkpointed."""

import sys
from dataclasses import dataclass

from dtrain.proto.job_pb2 import JobProto

NEVER = sys.maxsize


def next_due(step: int, freq: int, after: int) -> int:
    """The first step past this one, of `after` and every `freq` steps from then on."""
    return after + max(0, (step - after) // freq + 1) * freq if freq > 0 else NEVER


def is_due(step: int, freq: int, after: int) -> bool:
    return next_due(step - 1, freq, after) == step


def evaluation_steps(job: JobProto) -> dict[str, int]:
    """The batches in one round of each evaluation that the job asks for, in the order they run."""
    steps = {"validate": job.validate_steps, "test": job.test_steps}
    return {phase: count for phase, count in steps.items() if count}


@dataclass(frozen=True)
class EventSchedule:
    """The steps at which each event is due. A step is a count of finished updates."""

    job: JobProto
    last_step: int  # The job's train_steps, or less once it has stopped early.

    def evaluations_at(self, step: int) -> list[str]:
        phases = evaluation_steps(self.job)
        return [phase for phase in phases if self.next_evaluation(phase, step - 1) == step]

    def next_evaluation(self, phase: str, step: int) -> int:
        freq, after = getattr(self.job, f"{phase}_freq"), getattr(self.job, f"{phase}_after")
        return min(next_due(step, freq, after), self.last_step) if step < self.last_step else NEVER

    def is_display(self, step: int) -> bool:
        return is_due(step, self.job.disp_freq, self.job.disp_after)

    def next_display(self, step: int) -> int:
        due = next_due(step, self.job.disp_freq, self.job.disp_after)
        return due if due <= self.last_step else NEVER

    def is_checkpoint(self, step: int) -> bool:
        return is_due(step, self.job.checkpoint_freq, self.job.checkpoint_after)

    def is_snapshot(self, step: int) -> bool:
        """Whether servers keep this step's params for a checkpoint that may be written of them."""
        return self.next_snapshot(step - 1) == step

    def next_snapshot(self, step: int) -> int:
        """Each validation has one too, since it could be the best so far."""
        job = self.job
        validation = self.next_evaluation("validate", step) if job.validate_steps else NEVER
        return min(validation, next_due(step, job.checkpoint_freq, job.checkpoint_after))
