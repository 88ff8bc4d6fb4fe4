"""Early stopping, as a pure function of the validation lines."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from dtrain.config.event_schedule import is_due
from dtrain.proto.job_pb2 import EarlyStoppingProto, JobProto


class Stop(NamedTuple):
    """The validation at which training stops early."""

    step: int
    best_step: int  # Of the last validation that counted as an improvement.


def stop_of(job: JobProto, lines: Iterable[Mapping[str, Any]]) -> Stop | None:
    """Where the job stops, if it does. The last validation of a shorter run counts only if due."""
    due = (line for line in lines if is_due(line["step"], job.validate_freq, job.validate_after))
    return early_stop(job.early_stopping, due) if job.HasField("early_stopping") else None


def early_stop(conf: EarlyStoppingProto, lines: Iterable[Mapping[str, Any]]) -> Stop | None:
    """The first of these lines, in order of step, that ends a run of `patience` with no gain."""
    metric, sign = ("accuracy", -1) if conf.metric == conf.ACCURACY else ("loss", 1)
    best, best_step, waited = math.inf, 0, 0
    for line in lines:
        if sign * line[metric] < best - conf.min_delta:
            best, best_step, waited = sign * line[metric], line["step"], 0
        elif (waited := waited + 1) >= conf.patience:
            return Stop(line["step"], best_step)
    return None
