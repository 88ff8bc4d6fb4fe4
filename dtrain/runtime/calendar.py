"""What is due once a job has finished a given number of steps."""

from dtrain.config.timing import NEVER, is_due, next_due
from dtrain.net.model import evaluation_steps
from dtrain.proto.job_pb2 import JobProto


def evaluations_at(job: JobProto, step: int) -> list[str]:
    return [p for p in evaluation_steps(job) if next_evaluation(job, p, step - 1) == step]


def is_display(job: JobProto, step: int) -> bool:
    return is_due(step, job.disp_freq, job.disp_after)


def is_checkpoint(job: JobProto, step: int) -> bool:
    return is_due(step, job.checkpoint_freq, job.checkpoint_after)


def is_cut(job: JobProto, step: int) -> bool:
    """Whether the params may be wanted as they are now: a validation could be the best yet."""
    return next_cut(job, step - 1) == step


def next_cut(job: JobProto, step: int) -> int:
    validation = next_evaluation(job, "validate", step) if job.validate_steps else NEVER
    return min(validation, next_due(step, job.checkpoint_freq, job.checkpoint_after))


def next_display(job: JobProto, step: int) -> int:
    due = next_due(step, job.disp_freq, job.disp_after)
    return due if due <= job.train_steps else NEVER


def next_evaluation(job: JobProto, phase: str, step: int) -> int:
    due = next_due(step, getattr(job, f"{phase}_freq"), getattr(job, f"{phase}_after"))
    return min(due, job.train_steps) if step < job.train_steps else NEVER
