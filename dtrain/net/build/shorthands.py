"""Rewrites SINGA's shorthand confs as ordinary layers, so that no later stage meets them.

They are data layers with parser layers, kPrefetch with sublayers, a convolution with several
sources, and a softmax loss that other layers read.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy

from dtrain.errors import InputError, located
from dtrain.layers.base import End, class_of
from dtrain.layers.convolution import Convolution, has_bias
from dtrain.layers.loss import SoftmaxLoss
from dtrain.net.build.params import param_name
from dtrain.proto import layer_pb2
from dtrain.proto.input_pb2 import StoreProto
from dtrain.proto.layer_pb2 import LayerProto, LayerType
from dtrain.proto.updater_pb2 import ParamProto

_DATA_LAYERS = {
    layer_pb2.kShardData: ("sharddata_conf", "kvfile"),
    layer_pb2.kLMDBData: ("lmdbdata_conf", "lmdb"),
}


def expand_shorthands(confs: dict[str, LayerProto]) -> dict[str, LayerProto]:
    """Add a convolution for each extra source of one, and a softmax for the readers of a loss."""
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
        _assign_results(conf, readers[conf.name])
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


def _assign_results(conf: LayerProto, readers: list[tuple[LayerProto, int]]) -> None:
    if len(readers) > len(conf.srclayers):
        raise InputError(
            f'layer "{conf.name}" makes {len(conf.srclayers)} results for {len(readers)} readers. '
            "Put a kSplit behind a result that several layers read."
        )
    for number, (reader, position) in enumerate(readers[1:], 1):
        reader.srclayers[position] = f"{conf.name}/{number}"


def _other_convolutions(conf: LayerProto) -> Iterator[LayerProto]:
    """One for each source but the first, with the params of that."""
    roles = ("weight", "bias") if has_bias(conf) else ("weight",)
    owners = [param_name(conf, position, role) for position, role in enumerate(roles)]
    for number, source in enumerate(conf.srclayers[1:], 1):
        other = deepcopy(conf)
        other.name = f"{conf.name}/{number}"
        other.srclayers[:] = [source]
        del other.param[:]
        other.param.extend(ParamProto(share_from=owner) for owner in owners)
        yield other


def with_sublayers(confs: Sequence[LayerProto]) -> list[LayerProto]:
    """The layers of each kPrefetch join the net, and it passes on the last one's images."""
    return [found for conf in confs for found in _unpacked(conf)]


def _unpacked(conf: LayerProto) -> Iterator[LayerProto]:
    if conf.type == layer_pb2.kPrefetch and conf.prefetch_conf.sublayers:
        conf = deepcopy(conf)
        for inner in with_sublayers(conf.prefetch_conf.sublayers):
            if not (inner.include or inner.exclude):
                inner.include[:], inner.exclude[:] = conf.include, conf.exclude
            if inner.type != layer_pb2.kLabel:
                conf.srclayers[:] = [inner.name]
            yield deepcopy(inner)
        conf.ClearField("prefetch_conf")
    yield conf


def fold_parsers(confs: dict[str, LayerProto]) -> dict[str, LayerProto]:
    """Each data layer gets a store_conf with its parser's mean and std, and stands for kLabel."""
    confs = deepcopy(confs)
    for conf in confs.values():
        if conf.type in _DATA_LAYERS:
            with located(f'layer "{conf.name}"'):
                _fill_store(conf, [c for c in confs.values() if conf.name in c.srclayers])
    for conf in list(confs.values()):
        with located(f'layer "{conf.name}"'):
            if conf.type in (layer_pb2.kMnist, layer_pb2.kRGBImage):
                _require_data_layer(conf, confs)
                if conf.rgbimage_conf.meanfile:
                    conf.rgbimage_conf.ClearField("meanfile")
            elif conf.type == layer_pb2.kLabel:
                _bypass_label(confs.pop(conf.name), confs)
    return confs


def _fill_store(conf: LayerProto, readers: list[LayerProto]) -> None:
    field, backend = _DATA_LAYERS[conf.type]
    given, store = getattr(conf, field), conf.store_conf
    if not (given.path or store.path):
        raise InputError(f'it has no data. Add {field} {{ path: "..." batchsize: 64 }}.')
    taken = {found.name for found, _ in store.ListFields()}
    for found, _ in given.ListFields():
        if found.name in taken:
            raise InputError(f"{field} and store_conf both give {found.name}. Keep one.")
    if given.path:
        store.backend, store.path = backend, given.path
    if given.HasField("batchsize"):
        store.batchsize.append(given.batchsize)
    if given.random_skip:
        store.random_skip = given.random_skip
    conf.ClearField(field)
    statistics = [_statistics(reader) for reader in readers if not _only_reads_labels(reader, conf)]
    if any(each != statistics[0] for each in statistics):
        raise InputError("its readers differ in mean or norm. Give each a data layer of its own.")
    for each in statistics[:1]:
        store.MergeFrom(each)


def _statistics(parser: LayerProto) -> StoreProto:
    if parser.type == layer_pb2.kMnist:
        a, b = parser.mnist_conf.norm_a, parser.mnist_conf.norm_b
        if not a:
            raise InputError(f'norm_a of "{parser.name}" is 0. Set it to 1, or to 255.')
        return StoreProto(mean_value=[a * b], std_value=[a])
    if parser.type == layer_pb2.kRGBImage and parser.rgbimage_conf.meanfile:
        return StoreProto(mean_file=parser.rgbimage_conf.meanfile)
    return StoreProto()


def _only_reads_labels(reader: LayerProto, source: LayerProto) -> bool:
    is_end = issubclass(class_of(reader), End)
    return reader.type == layer_pb2.kLabel or (is_end and reader.srclayers[0] != source.name)


def _require_data_layer(parser: LayerProto, confs: dict[str, LayerProto]) -> None:
    if any(
        confs[source].type not in _DATA_LAYERS for source in parser.srclayers if source in confs
    ):
        raise InputError(
            f"a {LayerType.Name(parser.type)} reads a kShardData or a kLMDBData. Other inputs "
            "take mean_value and std_value themselves, and a kImagePreprocess crops."
        )


def _bypass_label(label: LayerProto, confs: dict[str, LayerProto]) -> None:
    if len(label.srclayers) != 1:
        raise InputError(f"it has {len(label.srclayers)} srclayers. Give a kLabel its input layer.")
    for reader in confs.values():
        if label.name in reader.srclayers:
            if reader.type == layer_pb2.kLabel or not _only_reads_labels(reader, label):
                raise InputError(
                    f'"{reader.name}" reads it, but labels can only be the second source of a '
                    "loss or an output. Change that layer's srclayers."
                )
            sources = [label.srclayers[0] if s == label.name else s for s in reader.srclayers]
            reader.srclayers[:] = sources
