"""How long a job trains, where that depends on its data."""

import math
from fractions import Fraction

from dtrain.errors import InputError
from dtrain.net.graph import Graph
from dtrain.net.metrics import metrics_of
from dtrain.proto import updater_pb2
from dtrain.proto.job_pb2 import JobProto
from dtrain.score import Score

MAX_STEPS = 2**31 - 1


def settle_length(job: JobProto, train: Graph) -> None:
    """Turn train_epochs into train_steps, and end a cosine there unless it says where."""
    if job.HasField("train_epochs"):
        epochs = Fraction(f"{job.train_epochs:.7g}")  # As it was typed, not as float32 holds it.
        epoch = max(Fraction(layer.info.records, layer.batch_size) for layer in train.inputs)
        if (steps := math.ceil(epochs * epoch)) > MAX_STEPS:
            raise InputError(f"train_epochs makes over {MAX_STEPS:,} steps. Lower it.")
        if job.step > steps > 0:
            raise InputError(
                f"step is past the {steps:,} steps that train_epochs makes. Lower it, or leave "
                "it out."
            )
        job.train_steps = steps
    schedule = job.updater.learning_rate
    if schedule.type == updater_pb2.kCosine and not schedule.cosine_conf.HasField("change_freq"):
        schedule.cosine_conf.change_freq = max(job.train_steps, 1)


def require_stopping_metric(job: JobProto, validation: Graph) -> None:
    conf = job.early_stopping
    metric = conf.Metric.Name(conf.metric).lower()
    scores = {validation.nodes[n].layer.written_name: Score(rows=1) for n in validation.losses}
    if metric not in metrics_of(validation, scores):
        raise InputError(
            f"early_stopping watches the {metric}, but the validate net has none. Choose the "
            "other metric."
        )
