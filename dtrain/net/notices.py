"""What a job says of its layers that will have no effect."""

from collections.abc import Iterator, Mapping

from dtrain.net.graph import Graph, Node


def layer_notices(graphs: Mapping[str, Graph]) -> list[str]:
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
        for text in (*_stray_fields(node), *node.layer.notices())
    ]
    return list(dict.fromkeys(notices))


def _stray_fields(node: Node) -> Iterator[str]:
    layer = node.layer
    if node.sources and not layer.conf.srclayers:  # A twin that carries labels.
        return
    for field, _ in layer.conf.ListFields():
        if field.name.endswith("_conf") and field.name != layer.conf_field:
            yield f"{field.name} has no effect on a {layer.type_name}."
