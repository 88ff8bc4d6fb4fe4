"""The part of a graph behind one tensor, as an ONNX file."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from dtrain.atomic import replacing
from dtrain.errors import InputError
from dtrain.kernels.protocol import Array
from dtrain.layers.inputs import IDS, Input
from dtrain.layers.shapes import outer_shape
from dtrain.net.graph import Graph, Tensor
from dtrain.version import VERSION

try:
    from onnx import ModelProto, TensorProto, ValueInfoProto, helper
except ModuleNotFoundError:
    raise InputError("export needs the onnx package. Run: pip install onnx") from None

from dtrain.export.operators import Builder, export_layer

OPSET, IR_VERSION = 17, 8  # Those of ONNX 1.12, so that older runtimes load the file too.
MAX_BYTES = 2_000_000_000  # One protobuf message holds under 2 GiB.


def write_onnx(
    path: Path,
    name: str,
    graph: Graph,
    output: Tensor,
    params: Mapping[str, Array],
    classes: Sequence[str],
) -> None:
    if path.suffix.lower() != ".onnx" and path.exists():
        raise InputError(f"{path} exists, and is no .onnx file. Name the result FILE.onnx.")
    model = _model(name or "dtrain", graph, output, params)
    if classes:
        helper.set_model_props(model, {"classes": json.dumps(list(classes))})
    with replacing(path) as temporary:
        temporary.write_bytes(model.SerializeToString())


def _model(name: str, graph: Graph, output: Tensor, params: Mapping[str, Array]) -> ModelProto:
    ancestry = graph.ancestry(output.node)
    nodes = [node for node in graph.nodes.values() if node.name in ancestry]
    if sum(params[used].nbytes for used in {p for node in nodes for p in node.params}) > MAX_BYTES:
        raise InputError("the params are over ONNX's limit of 2 GB. Use model.safetensors.")
    builder, inputs, names = Builder(params), [], dict[Tensor, str]()
    for node in nodes:
        if isinstance(node.layer, Input):
            if node.layer.info.id_columns:
                ids = names[Tensor(node.name, IDS)] = f"{node.name}/ids"
                inputs.append(_batch_of(ids, graph, Tensor(node.name, IDS), TensorProto.INT64))
                if not node.layer.info.value_count:
                    continue
            inputs.append(_batch_of(node.name, graph, Tensor(node.name)))
            sources, shape = [node.name], node.shapes[0]
        elif all(source in names for source in node.sources):
            sources, shape = [names[s] for s in node.sources], graph.shape(node.sources[0])
        else:
            raise InputError(f'layer "{node.name}" reads labels, which an ONNX model is not given.')
        builder.layer, params_in = node.name, map(builder.param, node.params)
        results = export_layer(node.layer, builder, shape, *sources, *params_in)
        for port, result in enumerate([results] if isinstance(results, str) else results):
            names[Tensor(node.name, port)] = result
    scores = "scores" if all(given.name != "scores" for given in inputs) else "output/scores"
    builder.nodes.append(helper.make_node("Identity", [names[output]], [scores]))
    outputs, constants = [_batch_of(scores, graph, output)], list(builder.constants.values())
    return helper.make_model(
        helper.make_graph(builder.nodes, name, inputs, outputs, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="dtrain",
        producer_version=VERSION,
    )


def _batch_of(
    name: str, graph: Graph, tensor: Tensor, kind: int = TensorProto.FLOAT
) -> ValueInfoProto:
    shape: list[str | int] = ["N", *outer_shape(graph.shape(tensor))]
    return helper.make_tensor_value_info(name, kind, shape)
