"""Checks of a job's own values. Layers, params and shapes are checked where the net is built."""

import math
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

from google.protobuf.message import Message

from dtrain.config.groups import asynchrony_problems, group_problems, idle_group_fields
from dtrain.config.hosts import host_problems
from dtrain.config.legacy import changed_defaults, legacy_fields
from dtrain.config.user_types import idle_settings
from dtrain.proto import job_pb2, layer_pb2, updater_pb2
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.updater_pb2 import ChangeMethod, LRGenProto, UpdaterProto, UpdaterType

SAMPLING_JOB = (
    "SINGA's sampling job, which dtrain does not need. Run `dtrain generate WORKSPACE` on the "
    "workspace of the training job."
)


class Problem(NamedTuple):
    field: str
    complaint: str


class _Range(NamedTuple):
    holds: Callable[[float], bool]
    wording: str


_FROM_ZERO = _Range(lambda x: x >= 0, "0 or more")
_FROM_ONE = _Range(lambda x: x >= 1, "1 or more")
_POSITIVE = _Range(lambda x: x > 0, "above 0")
_FRACTION = _Range(lambda x: 0 <= x < 1, "at least 0 and below 1")
_BATCHES = _Range(lambda x: x >= -1, "a number of batches, or -1 for every record")
_PORT = _Range(lambda x: 1 <= x <= 65535, "a port from 1 to 65535")

_SCHEDULE = "updater.learning_rate"
_RANGES = {
    "train_steps": _FROM_ZERO,
    "train_epochs": _FROM_ZERO,
    "early_stopping.patience": _FROM_ONE,
    "early_stopping.min_delta": _FROM_ZERO,
    "train_one_batch.cd_conf.cd_k": _FROM_ONE,
    "neuralnet.unroll_len": _FROM_ONE,
    "step": _FROM_ZERO,
    "micro_batches": _FROM_ONE,
    "gpu": _Range(lambda x: x >= -1, "a GPU's number, or -1 for PyTorch on the CPU"),
    "test_steps": _BATCHES,
    "validate_steps": _BATCHES,
    **{
        f"{event}_{part}": _FROM_ZERO
        for event in ("disp", "test", "validate", "checkpoint")
        for part in ("freq", "after")
    },
    "neuralnet.partition_dim": _Range(
        lambda x: -1 <= x <= 1, "0 (split the batch), 1 (split the features) or -1 (keep whole)"
    ),
    "updater.momentum": _FRACTION,
    "updater.weight_decay": _FROM_ZERO,
    "updater.delta": _POSITIVE,
    "updater.adam_conf.beta1": _FRACTION,
    "updater.adam_conf.beta2": _FRACTION,
    "updater.adammax_conf.beta1": _FRACTION,
    "updater.adammax_conf.beta2": _FRACTION,
    "updater.rmsprop_conf.rho": _FRACTION,
    "updater.adadelta_conf.rho": _FRACTION,
    f"{_SCHEDULE}.warmup_steps": _FROM_ZERO,
    f"{_SCHEDULE}.cosine_conf.change_freq": _FROM_ONE,
    f"{_SCHEDULE}.cosine_conf.final_lr": _FROM_ZERO,
    f"{_SCHEDULE}.base_lr": _FROM_ZERO,
    f"{_SCHEDULE}.fixedstep_conf.step": _FROM_ZERO,
    f"{_SCHEDULE}.fixedstep_conf.step_lr": _FROM_ZERO,
    f"{_SCHEDULE}.step_conf.gamma": _Range(lambda x: 0 < x <= 1, "above 0 and at most 1"),
    f"{_SCHEDULE}.step_conf.change_freq": _FROM_ONE,
    f"{_SCHEDULE}.linear_conf.change_freq": _FROM_ONE,
    f"{_SCHEDULE}.linear_conf.final_lr": _FROM_ZERO,
    f"{_SCHEDULE}.exponential_conf.change_freq": _FROM_ONE,
    f"{_SCHEDULE}.inverse_conf.gamma": _FROM_ZERO,
    f"{_SCHEDULE}.inverse_conf.pow": _FROM_ZERO,
    f"{_SCHEDULE}.inverset_conf.final_lr": _POSITIVE,
    "cluster.nworker_groups": _FROM_ONE,
    "cluster.nserver_groups": _FROM_ONE,
    "cluster.nworkers_per_group": _FROM_ONE,
    "cluster.nservers_per_group": _FROM_ONE,
    "cluster.nworkers_per_procs": _FROM_ONE,
    "cluster.nservers_per_procs": _FROM_ONE,
    "cluster.heartbeat_timeout": _FROM_ONE,
    "cluster.step_timeout": _POSITIVE,
    "cluster.max_restarts": _FROM_ZERO,
    "cluster.link_gbits": _POSITIVE,
    "cluster.staleness": _FROM_ZERO,
    "cluster.sync_freq": _FROM_ONE,
    "cluster.sync_rate": _POSITIVE,
    "cluster.sync_momentum": _FRACTION,
    "cluster.first_port": _PORT,
    "cluster.last_port": _PORT,
    "cluster.host.cores": _FROM_ONE,
    "cluster.host.workers": _FROM_ZERO,
    "cluster.host.servers": _FROM_ZERO,
    "checkpoint_seconds": _FROM_ZERO,
    "checkpoint_keep": _FROM_ZERO,
}
_PATHS = ("checkpoint_path", "cluster.workspace", "cluster.ssh_config", "cluster.host.python")

# Each schedule's block, and the fields of it that have no useful default.
_SCHEDULE_CONFS = {
    updater_pb2.kFixedStep: ("fixedstep_conf", ("step", "step_lr")),
    updater_pb2.kStep: ("step_conf", ("change_freq",)),
    updater_pb2.kLinear: ("linear_conf", ("change_freq", "final_lr")),
    updater_pb2.kExponential: ("exponential_conf", ("change_freq",)),
    updater_pb2.kInverse: ("inverse_conf", ("pow",)),
    updater_pb2.kInverseT: ("inverset_conf", ("final_lr",)),
    updater_pb2.kCosine: ("cosine_conf", ()),
}

# The updaters that read each of the fields that not all of them read.
_UPDATER_FIELDS = {
    "momentum": (updater_pb2.kSGD, updater_pb2.kNesterov),
    "delta": tuple(
        set(UpdaterType.values())
        - {updater_pb2.kSGD, updater_pb2.kNesterov, updater_pb2.kUserUpdater}
    ),
    "adam_conf": (updater_pb2.kAdam, updater_pb2.kAdamW),
    "adammax_conf": (updater_pb2.kAdamMax,),
    "rmsprop_conf": (updater_pb2.kRMSProp,),
    "adadelta_conf": (updater_pb2.kAdaDelta,),
}


def problems(job: JobProto) -> Iterator[Problem]:
    """Everything that keeps the job from running, each with the dotted path of its field."""
    if not job.neuralnet.layer:
        yield Problem("neuralnet", "has no layers. Add neuralnet { layer { ... } }.")
    if not job.WhichOneof("length"):
        if any(layer.type == layer_pb2.kRNNDummy for layer in job.neuralnet.layer):
            yield Problem("neuralnet", f"is {SAMPLING_JOB}")
        yield Problem("train_steps", "is missing. Add the number of updates: train_steps: 1000.")
    if job.backend not in ("cpu", "torch"):
        mend = 'Use "cpu" or "torch"; for a GPU, add gpu: 0.'
        yield Problem("backend", f'is "{job.backend}". {mend}')
    if job.step > job.train_steps > 0:
        yield Problem("step", f"is past train_steps, {job.train_steps}. Lower it, or leave it out.")
    yield from _value_problems(job, "")
    yield from cluster_problems(job.cluster)
    yield from (Problem(*found) for found in asynchrony_problems(job))
    yield from _schedule_problems(job.updater.learning_rate)
    if job.HasField("early_stopping") and not (job.validate_freq and job.validate_steps):
        yield Problem("early_stopping", "needs validation. Set validate_freq and validate_steps.")
    low, high = job.updater.clip_low, job.updater.clip_high
    if low < high and not low < 0 < high:
        complaint = f"clips every gradient to one sign, between {low:g} and {high:g}"
        yield Problem("updater", f"{complaint}. Set clip_low below 0 and clip_high above it.")


def cluster_problems(cluster: ClusterProto) -> Iterator[Problem]:
    yield from _value_problems(cluster, "cluster.")
    yield from (Problem(*found) for found in (*group_problems(cluster), *host_problems(cluster)))


def _value_problems(block: Message, prefix: str) -> Iterator[Problem]:
    for field, content in block.ListFields():
        path = prefix + field.name
        if path in ("neuralnet.layer", "cluster"):
            continue
        for value in content if field.is_repeated else [content]:
            if isinstance(value, Message):
                yield from _value_problems(value, f"{path}.")
            elif isinstance(value, float) and not math.isfinite(value):
                yield Problem(path, f"must be a finite float32 number, not {value}.")
            elif path in _RANGES and not _RANGES[path].holds(value):
                shown = f"{value:g}" if isinstance(value, float) else value
                yield Problem(path, f"must be {_RANGES[path].wording}, not {shown}.")
            elif path in _PATHS and (not value or "\0" in value):
                yield Problem(path, f"must be a path, not {value!r}. Give one or leave it out.")


def _schedule_problems(schedule: LRGenProto) -> Iterator[Problem]:
    if schedule.type not in _SCHEDULE_CONFS:
        return
    conf, needed = _SCHEDULE_CONFS[schedule.type]
    given = {field.name for field, _ in getattr(schedule, conf).ListFields()}
    if missing := [name for name in needed if name not in given]:
        lines = " ".join(f"{name}: ..." for name in missing)
        kind = ChangeMethod.Name(schedule.type)
        yield Problem(_SCHEDULE, f"of type {kind} needs {conf} {{ {lines} }}.")
    elif schedule.type == updater_pb2.kFixedStep:
        steps, rates = schedule.fixedstep_conf.step, schedule.fixedstep_conf.step_lr
        if len(steps) != len(rates):
            counts = f"{len(steps)} of step and {len(rates)} of step_lr"
            yield Problem(f"{_SCHEDULE}.{conf}", f"has {counts}. Give one rate for each step.")
        if any(earlier >= later for earlier, later in pairwise(steps)):
            yield Problem(f"{_SCHEDULE}.{conf}.step", f"must rise, but is {list(steps)}.")


def notices(job: JobProto) -> list[str]:
    """One line for each setting that has no effect where its writer would expect one."""
    idle = [*_idle_events(job), *_idle_updater_fields(job.updater), *_idle_cluster_fields(job)]
    idle += _idle_device_fields(job)
    idle += [*_idle_rbm_fields(job), *idle_settings(job), *dict(legacy_fields(job)).items()]
    return [f"{field} has no effect: {reason}." for field, reason in idle] + changed_defaults(job)


def _idle_events(job: JobProto) -> Iterator[tuple[str, str]]:
    for event in ("disp", "test", "validate", "checkpoint"):
        freq, after = getattr(job, f"{event}_freq"), getattr(job, f"{event}_after")
        if freq and event in ("test", "validate") and not getattr(job, f"{event}_steps"):
            yield f"{event}_freq", f"{event}_steps is 0; set it to -1 to use every record"
        elif after and not freq:
            yield f"{event}_after", f"{event}_freq is 0"
        elif after > job.train_steps:
            yield f"{event}_freq", f"{event}_after is past the last step, {job.train_steps}"


def _idle_updater_fields(updater: UpdaterProto) -> Iterator[tuple[str, str]]:
    for field, value in updater.ListFields():
        if value != 0 and updater.type not in _UPDATER_FIELDS.get(field.name, [updater.type]):
            yield f"updater.{field.name}", f"{UpdaterType.Name(updater.type)} does not use it"
    if updater.clip_low >= updater.clip_high and (updater.clip_low or updater.clip_high):
        yield "updater.clip_high", "it is not above clip_low"
    if updater.type == updater_pb2.kRMSProp and not updater.rmsprop_conf.HasField("rho"):
        yield "kRMSProp's running mean", "rho is 0 when unset; add rmsprop_conf { rho: 0.9 }"
    schedule = updater.learning_rate
    for owner, (conf, _) in _SCHEDULE_CONFS.items():
        if owner != schedule.type and schedule.HasField(conf):
            actual, needed = ChangeMethod.Name(schedule.type), ChangeMethod.Name(owner)
            yield f"{_SCHEDULE}.{conf}", f"the type is {actual}, not {needed}"
    if (
        schedule.type == updater_pb2.kFixedStep
        and schedule.HasField("base_lr")
        and schedule.base_lr not in schedule.fixedstep_conf.step_lr[:1]
    ):
        yield f"{_SCHEDULE}.base_lr", "kFixedStep takes its rates from step_lr"


def _idle_device_fields(job: JobProto) -> Iterator[tuple[str, str]]:
    if job.precision != JobProto.kFloat32 and not job.gpu and job.backend == "cpu":
        yield "precision", 'the "cpu" back end computes in float32'
    if job.cudnn_search and max(job.gpu, default=-1) < 0:
        yield "cudnn_search", "the job names no gpu"


def _idle_rbm_fields(job: JobProto) -> Iterator[tuple[str, str]]:
    if job.train_one_batch.HasField("cd_conf") and job.train_one_batch.alg != job_pb2.kCD:
        yield "train_one_batch.cd_conf", "alg is not kCD"
    gaussian = [layer for layer in job.neuralnet.layer if layer.rbm_conf.gaussian]
    if gaussian and all(layer.type == layer_pb2.kRBMVis for layer in gaussian):
        yield f'gaussian in layer "{gaussian[0].name}"', "visible units are always logistic"


def _idle_cluster_fields(job: JobProto) -> Iterator[tuple[str, str]]:
    yield from idle_group_fields(job.cluster)
    if job.cluster.HasField("start_port"):
        yield "cluster.start_port", "ports are chosen freely, or from first_port to last_port"
    for role in ("worker", "server"):
        if getattr(job.cluster, f"n{role}s_per_procs") != 1:
            reason = f"each {role} is a process, and n{role}s_per_group says how many"
            yield f"cluster.n{role}s_per_procs", reason
