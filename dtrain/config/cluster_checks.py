"""Checks of a cluster's groups, hosts and ports."""

import re
from collections import Counter
from collections.abc import Iterator

from dtrain.config.fields import FieldIssue
from dtrain.proto import layer_pb2
from dtrain.proto.cluster_pb2 import ClusterProto
from dtrain.proto.job_pb2 import JobProto

MOST_PROCESSES = 4096  # Of each role.


def group_problems(cluster: ClusterProto) -> Iterator[FieldIssue]:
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


def asynchrony_problems(job: JobProto) -> Iterator[FieldIssue]:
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


def unused_group_fields(cluster: ClusterProto) -> Iterator[FieldIssue]:
    if cluster.HasField("staleness") and cluster.nworker_groups == 1:
        yield "cluster.staleness", "there is one worker group"
    for field in ("sync_freq", "sync_rate", "sync_momentum"):
        is_set = getattr(cluster, field) != getattr(ClusterProto(), field)
        if is_set and cluster.nserver_groups == 1:
            yield f"cluster.{field}", "there is one server group"


def host_problems(cluster: ClusterProto) -> Iterator[FieldIssue]:
    """The path of each field that is wrong, and what is wrong with it."""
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
