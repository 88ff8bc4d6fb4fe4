"""Checks of a cluster's hosts and ports."""

import re
from collections.abc import Iterator

from dtrain.proto.cluster_pb2 import ClusterProto


def host_problems(cluster: ClusterProto) -> Iterator[tuple[str, str]]:
    """The path of each field that is wrong, and what is wrong with it."""
    names = [host.name for host in cluster.host]
    for name in names:
        if not re.fullmatch(r"\w[\w.@:%/+=-]*", name):
            yield "cluster.host", f'has the name "{name}". Give each one name, as in "me@node2".'
        elif names.count(name) > 1:
            yield "cluster.host", f'"{name}" is listed twice. List it once, with workers: 2.'
    if cluster.first_port > cluster.last_port or bool(cluster.first_port) < bool(cluster.last_port):
        yield "cluster.first_port", "and last_port must make a range. Set both, the lower first."
    totals = {field.name: value for field, value in cluster.ListFields()}
    for role in ("workers", "servers"):
        stated = [n for host in cluster.host for f, n in host.ListFields() if f.name == role]
        total, is_whole = totals.get(f"n{role}_per_group"), 0 < len(stated) == len(names)
        if total is not None and (sum(stated) > total or (is_whole and sum(stated) < total)):
            complaint = f"is {total}, but the hosts' {role} add up to {sum(stated)}. Leave it out."
            yield f"cluster.n{role}_per_group", complaint
