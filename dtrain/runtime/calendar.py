"""What is due once a job has finished a given number of steps."""

from dtrain.config.timing import is_due
from dtrain.net.model import evaluation_steps
from dtrain.proto.job_pb2 import JobProto


def evaluations_at(job: JobProto, step: int) -> list[str]:
    return [
        phase
        for phase in evaluation_steps(job)
        if step == job.train_steps
        or is_due(step, getattr(job, f"{phase}_freq"), getattr(job, f"{phase}_after"))
    ]


def is_display(job: JobProto, step: int) -> bool:
    return is_due(step, job.disp_freq, job.disp_after)


def is_checkpoint(job: JobProto, step: int) -> bool:
    return is_due(step, job.checkpoint_freq, job.checkpoint_after)


def next_checkpoint(job: JobProto, step: int, last_step: int) -> int:
    """The first step after this one that has a checkpoint."""
    if job.checkpoint_freq <= 0:
        return last_step
    passed = max(0, (step - job.checkpoint_after) // job.checkpoint_freq + 1)
    return min(last_step, job.checkpoint_after + passed * job.checkpoint_freq)
