"""Checks of a cluster's groups."""

from collections.abc import Iterator

from dtrain.config.fields import Remark
from dtrain.proto import layer_pb2
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.job_pb2 import JobProto

MOST_PROCESSES = 4096  # Of each role.


def group_problems(cluster: ClusterProto) -> Iterator[Remark]:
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


def asynchrony_problems(job: JobProto) -> Iterator[Remark]:
    """What needs steps to be taken in order."""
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


def idle_group_fields(cluster: ClusterProto) -> Iterator[Remark]:
    if cluster.HasField("staleness") and cluster.nworker_groups == 1:
        yield "cluster.staleness", "there is one worker group"
    for field in ("sync_freq", "sync_rate", "sync_momentum"):
        is_set = getattr(cluster, field) != getattr(ClusterProto(), field)
        if is_set and cluster.nserver_groups == 1:
            yield f"cluster.{field}", "there is one server group"
