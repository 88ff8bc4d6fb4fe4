"""Checks that the fields of a job, its cluster and its updater fit together."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from dtrain.config.fields import FieldIssue
from dtrain.config.ranges import LEARNING_RATE, value_problems
from dtrain.proto import layer_pb2, updater_pb2
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.updater_pb2 import ChangeMethod, LRGenProto, UpdaterProto

MOST_PROCESSES = 4096  # Of each role.
SAMPLING_JOB = (
    "SINGA's sampling job, which dtrain does not need. Run `dtrain generate WORKSPACE` on the "
    "workspace of the training job."
)
# Each schedule's block, and the fields of it that have no useful default.
SCHEDULE_CONFS = {
    updater_pb2.kFixedStep: ("fixedstep_conf", ("step", "step_lr")),
    updater_pb2.kStep: ("step_conf", ("change_freq",)),
    updater_pb2.kLinear: ("linear_conf", ("change_freq", "final_lr")),
    updater_pb2.kExponential: ("exponential_conf", ("change_freq",)),
    updater_pb2.kInverse: ("inverse_conf", ("pow",)),
    updater_pb2.kInverseT: ("inverset_conf", ("final_lr",)),
    updater_pb2.kCosine: ("cosine_conf", ()),
}


def problems(job: JobProto) -> Iterator[FieldIssue]:
    """Everything that keeps the job from running, each with the dotted path of its field."""
    if not job.neuralnet.layer:
        yield "neuralnet", "has no layers. Add neuralnet { layer { ... } }."
    if not job.WhichOneof("length"):
        if any(layer.type == layer_pb2.kRNNDummy for layer in job.neuralnet.layer):
            yield "neuralnet", f"is {SAMPLING_JOB}"
        yield "train_steps", "is missing. Add the number of updates: train_steps: 1000."
    if job.backend not in ("cpu", "torch"):
        hint = 'Use "cpu" or "torch"; for a GPU, add gpu: 0.'
        yield "backend", f'is "{job.backend}". {hint}'
    if job.step > job.train_steps > 0:
        yield "step", f"is past train_steps, {job.train_steps}. Lower it, or leave it out."
    yield from value_problems(job, "")
    yield from cluster_problems(job.cluster)
    yield from _asynchrony_problems(job)
    yield from _updater_problems(job.updater)
    if job.HasField("early_stopping") and not (job.validate_freq and job.validate_steps):
        yield "early_stopping", "needs validation. Set validate_freq and validate_steps."


def cluster_problems(cluster: ClusterProto) -> Iterator[FieldIssue]:
    yield from value_problems(cluster, "cluster.")
    yield from _group_problems(cluster)
    yield from _host_problems(cluster)


def _group_problems(cluster: ClusterProto) -> Iterator[FieldIssue]:
    workers, servers = cluster.nworker_groups, cluster.nserver_groups
    if min(workers, servers) > 0 and workers % servers:
        complaint = f"is {servers}, which does not divide nworker_groups, {workers}."
        yield "cluster.nserver_groups", f"{complaint} Each serves an equal share of those."
    for role, groups in (("worker", workers), ("server", servers)):
        size = getattr(cluster, f"n{role}s_per_group")
        excess = f"more than {MOST_PROCESSES:,} {role}s, which is the limit."
        if groups * size > MOST_PROCESSES:
            field = f"n{role}s_per_group" if size > MOST_PROCESSES else f"n{role}_groups"
            yield f"cluster.{field}", f"makes {excess} Lower it."
        stated = (getattr(h, f"{role}s") for h in cluster.host if h.HasField(f"{role}s"))
        if max(sum(stated), len(cluster.host)) > MOST_PROCESSES:
            yield "cluster.host", f"asks for {excess} List fewer hosts, or fewer {role}s on them."


def _host_problems(cluster: ClusterProto) -> Iterator[FieldIssue]:
    names = [host.name for host in cluster.host]
    for name, count in Counter(names).items():
        if not re.fullmatch(r"\w[\w.@:%/+=-]*", name):
            yield "cluster.host", f'has the name "{name}". Give each one name, as in "me@node2".'
        elif count > 1:
            yield "cluster.host", f'"{name}" is listed twice. List it once, with workers: 2.'
    if cluster.first_port > cluster.last_port or bool(cluster.first_port) < bool(cluster.last_port):
        yield "cluster.first_port", "and last_port must make a range. Set both, the lower first."
    totals = {field.name: value for field, value in cluster.ListFields()}
    for role in ("workers", "servers"):
        stated = [n for host in cluster.host for f, n in host.ListFields() if f.name == role]
        size, is_whole = totals.get(f"n{role}_per_group"), 0 < len(stated) == len(names)
        groups = getattr(cluster, field := f"n{role[:-1]}_groups")
        added = f"the hosts' {role} add up to {sum(stated)}"
        if size is None:
            if is_whole and groups > 1 and sum(stated) % groups:
                yield f"cluster.{field}", f"is {groups}, but {added}. Make that a multiple of it."
        elif sum(stated) > size * groups or (is_whole and sum(stated) < size * groups):
            each = f" in each of {groups} groups" * (groups > 1)
            yield f"cluster.n{role}_per_group", f"is {size}{each}, but {added}. Leave it out."


def _asynchrony_problems(job: JobProto) -> Iterator[FieldIssue]:
    """The features of a job that need steps in order, and so a single worker group."""
    if job.cluster.nworker_groups <= 1:
        return
    hint = "Leave it out, or set nworker_groups to 1."
    if job.HasField("early_stopping"):
        yield (
            "early_stopping",
            f"needs one worker group, whose validations see a checkpoint. {hint}",
        )
    for layer in job.neuralnet.layer:
        if layer.type in (layer_pb2.kCSVOutput, layer_pb2.kRecordOutput):
            complaint = (
                f'has the output layer "{layer.name}", which needs batches to come in order.'
            )
            yield "neuralnet", f"{complaint} {hint}"


def _updater_problems(updater: UpdaterProto) -> Iterator[FieldIssue]:
    yield from _schedule_problems(updater.learning_rate)
    low, high = updater.clip_low, updater.clip_high
    if low < high and not low < 0 < high:
        complaint = f"clips every gradient to one sign, between {low:g} and {high:g}"
        yield "updater", f"{complaint}. Set clip_low below 0 and clip_high above it."


def _schedule_problems(schedule: LRGenProto) -> Iterator[FieldIssue]:
    if schedule.type not in SCHEDULE_CONFS:
        return
    conf, needed = SCHEDULE_CONFS[schedule.type]
    given = {field.name for field, _ in getattr(schedule, conf).ListFields()}
    if missing := [name for name in needed if name not in given]:
        lines = " ".join(f"{name}: ..." for name in missing)
        kind = ChangeMethod.Name(schedule.type)
        yield LEARNING_RATE, f"of type {kind} needs {conf} {{ {lines} }}."
    elif schedule.type == updater_pb2.kFixedStep:
        steps, rates = schedule.fixedstep_conf.step, schedule.fixedstep_conf.step_lr
        if len(steps) != len(rates):
            counts = f"{len(steps)} of step and {len(rates)} of step_lr"
            yield f"{LEARNING_RATE}.{conf}", f"has {counts}. Give one rate for each step."
        if any(earlier >= later for earlier, later in pairwise(steps)):
            yield f"{LEARNING_RATE}.{conf}.step", f"must rise, but is {list(steps)}."
