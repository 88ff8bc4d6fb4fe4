"""Spells out the layer confs that stand for several layers, so that nothing else meets them."""

from collections.abc import Iterator
from copy import deepcopy

from dtrain.errors import InputError
from dtrain.layers.base import class_of
from dtrain.layers.convolution import Convolution, has_bias
from dtrain.layers.loss import SoftmaxLoss
from dtrain.proto.layer_pb2 import LayerProto
from dtrain.proto.updater_pb2 import ParamProto


def spelled_out(confs: dict[str, LayerProto]) -> dict[str, LayerProto]:
    confs = deepcopy(confs)
    readers: dict[str, list[tuple[LayerProto, int]]] = {name: [] for name in confs}
    for conf in confs.values():
        for position, source in enumerate(conf.srclayers):
            readers[source].append((conf, position))
    added: list[LayerProto] = []
    # All readers are redirected before any source is copied.
    shared = [c for c in confs.values() if class_of(c) is Convolution and len(c.srclayers) > 1]
    read = [
        c for c in confs.values() if class_of(c) is SoftmaxLoss and readers[c.name] and c.srclayers
    ]
    for conf in shared:
        _deal_results(conf, readers[conf.name])
    for conf in read:
        for reader, position in readers[conf.name]:
            reader.srclayers[position] = f"{conf.name}/softmax"
    for conf in shared:
        added += _other_convolutions(conf)
        del conf.srclayers[1:]
    added += [
        LayerProto(name=f"{conf.name}/softmax", type="kSoftmax", srclayers=conf.srclayers[:1])
        for conf in read
    ]
    for conf in added:
        if confs.setdefault(conf.name, conf) is not conf:
            raise InputError(f'dtrain needs the name "{conf.name}". Rename the layer that has it.')
    return confs


def _deal_results(conf: LayerProto, readers: list[tuple[LayerProto, int]]) -> None:
    if len(readers) > len(conf.srclayers):
        raise InputError(
            f'layer "{conf.name}" makes {len(conf.srclayers)} results for {len(readers)} readers. '
            "Put a kSplit behind a result that several layers read."
        )
    for number, (reader, position) in enumerate(readers[1:], 1):
        reader.srclayers[position] = f"{conf.name}/{number}"


def _other_convolutions(conf: LayerProto) -> Iterator[LayerProto]:
    """One for each source but the first, with the params of that."""
    owners = [f"{conf.name}.{role}" for role in ("weight", "bias")[: 1 + has_bias(conf)]]
    for index, param in enumerate(conf.param[: len(owners)]):
        owners[index] = param.share_from or param.name or owners[index]
    for number, source in enumerate(conf.srclayers[1:], 1):
        other = deepcopy(conf)
        other.name = f"{conf.name}/{number}"
        other.srclayers[:] = [source]
        del other.param[:]
        other.param.extend(ParamProto(share_from=owner) for owner in owners)
        yield other
