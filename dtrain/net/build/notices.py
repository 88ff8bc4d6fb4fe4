"""Notices about the layers and fields of a job that have no effect."""

from collections.abc import Iterator, Mapping

from dtrain.net.graph import Graph, Node
from dtrain.optim.initialisers import unread_fields
from dtrain.proto.layer_pb2 import kMemoryData
from dtrain.proto.sequence_pb2 import UnrollConnType, kUnrollOneToOne
from dtrain.proto.updater_pb2 import InitMethod
from dtrain.ps.params import ParamSpec


def layer_notices(graphs: Mapping[str, Graph], params: Mapping[str, ParamSpec]) -> list[str]:
    nodes = [node for graph in graphs.values() for node in graph.nodes.values()]
    used = {
        graph.nodes[name].layer.written_name
        for graph in graphs.values()
        for name in graph.ancestry(*graph.ends)
    }
    notices = [
        f'layer "{node.layer.written_name}" leads to no loss, so it is not run.'
        for node in nodes
        if node.layer.written_name not in used
    ]
    notices += [
        f'layer "{node.layer.written_name}": {text}'
        for node in nodes
        for text in (
            *_unused_layer_fields(node),
            *_unused_param_fields(node, params),
            *node.layer.notices(),
        )
    ]
    return list(dict.fromkeys(notices))


def _unused_layer_fields(node: Node) -> Iterator[str]:
    layer, conf = node.layer, node.layer.conf
    if node.sources and not conf.srclayers:  # A copy that the builder made to carry labels.
        return
    for field, _ in conf.ListFields():
        if field.name.endswith("_conf") and field.name != layer.conf_field:
            yield f"{field.name} has no effect on a {layer.type_name}."
    if conf.label_count != 1 and conf.type != kMemoryData:
        yield f"label_count has no effect on a {layer.type_name}."
    if conf.partition_id and conf.HasField("partition_dim") and conf.partition_dim != -1:
        yield f"partition_id has no effect with partition_dim {conf.partition_dim}."
    for kind, shift in zip(conf.unroll_conn_type, conf.shift, strict=False):
        if shift and kind != kUnrollOneToOne:
            yield f"shift has no effect on a {UnrollConnType.Name(kind)} link."


def _unused_param_fields(node: Node, params: Mapping[str, ParamSpec]) -> Iterator[str]:
    for conf, name in zip(node.layer.conf.param, node.params, strict=False):
        if not conf.share_from:
            kind = InitMethod.Name(conf.init.type)
            for field in unread_fields(conf.init):
                yield f'{field} has no effect on the {kind} init of param "{name}".'
            continue
        for found, value in conf.ListFields():
            is_owners = found.name in ("init", "lr_scale", "wd_scale")
            if is_owners and value != getattr(params[name], found.name):
                yield f'{found.name} has no effect beside share_from. Set it on param "{name}".'
