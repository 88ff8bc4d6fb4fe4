"""Checks of a cluster's hosts and ports."""

import re
from collections import Counter
from collections.abc import Iterator

from dtrain.config.fields import Remark
from dtrain.proto.cluster_pb2 import ClusterProto


def host_problems(cluster: ClusterProto) -> Iterator[Remark]:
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
