"""Checks of a job's values, and notices of settings that have no effect."""

from collections.abc import Iterator

from dtrain.config.cluster_checks import (
    asynchrony_problems,
    group_problems,
    host_problems,
    unused_group_fields,
)
from dtrain.config.fields import FieldIssue
from dtrain.config.legacy import changed_defaults, legacy_fields
from dtrain.config.ranges import value_problems
from dtrain.config.updater_checks import unused_updater_fields, updater_problems
from dtrain.config.user_types import unused_settings
from dtrain.proto import job_pb2, layer_pb2
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.job_pb2 import JobProto, NetProto

SAMPLING_JOB = (
    "SINGA's sampling job, which dtrain does not need. Run `dtrain generate WORKSPACE` on the "
    "workspace of the training job."
)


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
    yield from asynchrony_problems(job)
    yield from updater_problems(job.updater)
    if job.HasField("early_stopping") and not (job.validate_freq and job.validate_steps):
        yield "early_stopping", "needs validation. Set validate_freq and validate_steps."


def cluster_problems(cluster: ClusterProto) -> Iterator[FieldIssue]:
    yield from value_problems(cluster, "cluster.")
    yield from group_problems(cluster)
    yield from host_problems(cluster)


def notices(job: JobProto) -> list[str]:
    """One line for each setting that has no effect where its writer would expect one."""
    unused = [
        *_unused_events(job),
        *unused_updater_fields(job.updater),
        *_unused_cluster_fields(job),
    ]
    unused += [*_unused_net_fields(job.neuralnet), *_unused_device_fields(job)]
    unused += [*_unused_rbm_fields(job), *unused_settings(job), *dict(legacy_fields(job)).items()]
    return [f"{field} has no effect: {reason}." for field, reason in unused] + changed_defaults(job)


def _unused_events(job: JobProto) -> Iterator[FieldIssue]:
    for event in ("disp", "test", "validate", "checkpoint"):
        freq, after = getattr(job, f"{event}_freq"), getattr(job, f"{event}_after")
        if freq and event in ("test", "validate") and not getattr(job, f"{event}_steps"):
            yield f"{event}_freq", f"{event}_steps is 0; set it to -1 to use every record"
        elif after and not freq:
            yield f"{event}_after", f"{event}_freq is 0"
        elif after > job.train_steps:
            yield f"{event}_freq", f"{event}_after is past the last step, {job.train_steps}"


def _unused_net_fields(net: NetProto) -> Iterator[FieldIssue]:
    if net.auto_partition and net.partition_dim:
        yield "neuralnet.partition_dim", "auto_partition chooses in its place"
    phases = {layer_pb2.kTrain, layer_pb2.kVal, layer_pb2.kTest}
    for layer in net.layer:
        if not phases.intersection(layer.include or phases).difference(layer.exclude):
            yield f'layer "{layer.name}"', "it is in none of kTrain, kVal and kTest"


def _unused_device_fields(job: JobProto) -> Iterator[FieldIssue]:
    if job.precision != JobProto.kFloat32 and not job.gpu and job.backend == "cpu":
        yield "precision", 'the "cpu" back end computes in float32'
    if job.cudnn_search and max(job.gpu, default=-1) < 0:
        yield "cudnn_search", "the job names no gpu"


def _unused_rbm_fields(job: JobProto) -> Iterator[FieldIssue]:
    if job.train_one_batch.HasField("cd_conf") and job.train_one_batch.alg != job_pb2.kCD:
        yield "train_one_batch.cd_conf", "alg is not kCD"
    gaussian = [layer for layer in job.neuralnet.layer if layer.rbm_conf.gaussian]
    if gaussian and all(layer.type == layer_pb2.kRBMVis for layer in gaussian):
        yield f'gaussian in layer "{gaussian[0].name}"', "visible units are always logistic"


def _unused_cluster_fields(job: JobProto) -> Iterator[FieldIssue]:
    yield from unused_group_fields(job.cluster)
    if job.cluster.HasField("start_port"):
        yield "cluster.start_port", "ports are chosen freely, or from first_port to last_port"
    for role in ("worker", "server"):
        if getattr(job.cluster, f"n{role}s_per_procs") != 1:
            reason = f"each {role} is a process, and n{role}s_per_group says how many"
            yield f"cluster.n{role}s_per_procs", reason
