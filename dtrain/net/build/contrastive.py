"""Contrastive divergence: rewrites the cycle between the two layers of each RBM as a chain."""

from collections.abc import Mapping
from copy import deepcopy

from dtrain.errors import InputError, located
from dtrain.layers.base import class_of
from dtrain.layers.batch_norm import BatchNorm
from dtrain.layers.dropout import Dropout
from dtrain.layers.loss import Loss
from dtrain.net.build.params import param_name
from dtrain.proto import job_pb2, layer_pb2
from dtrain.proto.job_pb2 import AlgProto
from dtrain.proto.layer_pb2 import LayerProto
from dtrain.proto.updater_pb2 import ParamProto

RBM_TYPES = layer_pb2.kRBMVis, layer_pb2.kRBMHid


def open_rbms(confs: Mapping[str, LayerProto], algorithm: AlgProto) -> dict[str, LayerProto]:
    """Make each hidden layer read the input, and give each visible one all its RBM's params.

    The layers below an RBM act as they do in a test.
    """
    unpaired = {name: deepcopy(conf) for name, conf in confs.items() if conf.type in RBM_TYPES}
    if algorithm.alg == job_pb2.kCD and not unpaired:
        raise InputError("kCD trains an RBM. Add kRBMVis and kRBMHid layers, or use alg: kBP.")
    if algorithm.alg != job_pb2.kCD and unpaired:
        raise InputError(
            f'layer "{next(iter(unpaired))}" is part of an RBM. Add train_one_batch {{ alg: kCD }}.'
        )
    if not unpaired:
        return dict(confs)
    opened = {name: unpaired.get(name) or _as_in_test(conf) for name, conf in confs.items()}
    for name in [name for name, conf in unpaired.items() if conf.type == layer_pb2.kRBMVis]:
        with located(f'layer "{name}"'):
            visible = unpaired.pop(name)
            partners = [
                s for s in visible.srclayers if s in unpaired and confs[s].srclayers == [name]
            ]
            if len(visible.srclayers) != 2 or len(partners) != 1:
                raise InputError(
                    "give it two srclayers: its input, and a kRBMHid whose only source it is."
                )
            _pair(visible, unpaired.pop(partners[0]), algorithm.cd_conf.cd_k)
    for name in unpaired:
        raise InputError(f'layer "{name}" is half an RBM. List it in a kRBMVis that it reads from.')
    return opened


def _pair(visible: LayerProto, hidden: LayerProto, rounds: int) -> None:
    hidden.srclayers[:] = [source for source in visible.srclayers if source != hidden.name]
    visible.srclayers[:] = [*hidden.srclayers, hidden.name]
    ours, theirs = visible.rbm_conf, hidden.rbm_conf
    if ours.hdim and theirs.hdim and ours.hdim != theirs.hdim:
        raise InputError(f'hdim is {ours.hdim}, but {theirs.hdim} in "{hidden.name}". Use one.')
    ours.hdim = theirs.hdim = ours.hdim or theirs.hdim
    ours.gaussian = theirs.gaussian
    ours.cd_k = ours.cd_k if ours.HasField("cd_k") else rounds

    for layer in visible, hidden:
        count = 1 + layer.rbm_conf.bias_term
        if len(layer.param) > count:
            raise InputError(f'"{layer.name}" has only {count} params. Remove the others.')
        layer.param.extend([ParamProto()] * (count - len(layer.param)))
    if not hidden.param[0].ListFields():
        hidden.param[0].share_from = param_name(visible, 0, "weight")
    elif not visible.param[0].ListFields():
        visible.param[0].share_from = param_name(hidden, 0, "weight")
    if (weight := param_name(visible, 0, "weight")) != param_name(hidden, 0, "weight"):
        raise InputError(
            f'an RBM has one weight. Give that of "{hidden.name}" share_from: "{weight}".'
        )
    if theirs.bias_term:
        visible.param.add(share_from=param_name(hidden, 1, "bias"))


def _as_in_test(conf: LayerProto) -> LayerProto:
    conf, kind = deepcopy(conf), class_of(conf)
    if kind is Dropout:
        conf.dropout_conf.dropout_ratio = 0
    elif kind is BatchNorm:
        conf.bm_conf.use_global_stats = True
    elif issubclass(kind, Loss):
        raise InputError(f'layer "{conf.name}": kCD trains on no loss but the RBM\'s. Remove it.')
    return conf
