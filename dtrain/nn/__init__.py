"""Nets from Python: functions and the operators + - * / compose layers. See docs/python.md.

Each common layer has a function, whose further keywords are fields of the layer, such as `name`.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from dtrain.errors import InputError
from dtrain.nn.compose import Job, Tensor
from dtrain.user import contracts

__all__ = [
    "Job",
    "Tensor",
    "avg_pool",
    "batch_norm",
    "callback",
    "concat",
    "conv",
    "crop",
    "dropout",
    "euclidean_loss",
    "exp",
    "global_avg_pool",
    "input",
    "layer",
    "linear",
    "log",
    "max_pool",
    "nll_loss",
    "records",
    "relu",
    "sigmoid",
    "softmax",
    "softmax_loss",
    "split",
    "sum",
    "tanh",
    "user",
]

Size: TypeAlias = int | tuple[int, int]  # One for both axes, or (vertical, horizontal).
Location: TypeAlias = str | os.PathLike[str]


def input(
    shape: int | Sequence[int] | None = None,
    batchsize: int = 64,
    *,
    name: str = "data",
    label_count: int = 1,
    **store_conf: Any,
) -> Tensor:
    """Arrays that `launch` or a `Net` is given. Further keywords are fields of `store_conf`."""
    conf = {"shape": shape, "batchsize": batchsize, **store_conf}
    fields = {"name": name, "type": "kMemoryData", "label_count": _unless(1, label_count)}
    return Tensor("input", [], {**fields, "store_conf": conf})


def records(
    train: Location,
    test: Location | None = None,
    validate: Location | None = None,
    batchsize: int = 64,
    *,
    name: str = "data",
    **store_conf: Any,
) -> Tensor:
    """Records from files, by phase. Further keywords are fields of each `store_conf`."""
    variants = (
        {
            "name": name,
            "type": "kRecordInput",
            "include": phase,
            "store_conf": {"path": path, "batchsize": batchsize, **store_conf},
        }
        for phase, path in {"kTrain": train, "kTest": test, "kVal": validate}.items()
        if path is not None
    )
    return Tensor("records", [], *variants)


def layer(type: str, *sources: Tensor, **fields: Any) -> Tensor:
    """Any layer, with its fields as a job.conf has them and a dict for each block."""
    ends = type.endswith(("Loss", "Accuracy", "Output"))
    return Tensor(type.removeprefix("k").lower(), sources, {"type": type, **fields}, ends=ends)


def crop(x: Tensor, size: int = 0, mirror: bool = False, **fields: Any) -> Tensor:
    """A random crop and flip in training, and the central crop otherwise."""
    conf = {"cropsize": size, "mirror": mirror}
    return _make("crop", "kImagePreprocess", [x], fields, rgbimage_conf=conf)


def conv(
    x: Tensor,
    filters: int,
    kernel: Size = 3,
    stride: Size = 1,
    pad: Size = 0,
    *,
    dilation: int = 1,
    groups: int = 1,
    bias: bool = True,
    **fields: Any,
) -> Tensor:
    conf = {
        "num_filters": filters,
        **_window(kernel=kernel, stride=stride, pad=pad),
        "dilation": _unless(1, dilation),
        "group": _unless(1, groups),
        "bias_term": _unless(True, bias),
    }
    return _make("conv", "kConvolution", [x], fields, convolution_conf=conf)


def linear(x: Tensor, outputs: int, *, bias: bool = True, **fields: Any) -> Tensor:
    conf = {"num_output": outputs, "bias_term": _unless(True, bias)}
    return _make("linear", "kInnerProduct", [x], fields, innerproduct_conf=conf)


def max_pool(
    x: Tensor, kernel: Size = 2, stride: Size | None = None, pad: Size = 0, **fields: Any
) -> Tensor:
    """The stride is the kernel's size unless it is given."""
    conf = _window(kernel=kernel, stride=kernel if stride is None else stride, pad=pad)
    return _make("pool", "kPooling", [x], fields, pooling_conf={"pool": "MAX", **conf})


def avg_pool(
    x: Tensor, kernel: Size = 2, stride: Size | None = None, pad: Size = 0, **fields: Any
) -> Tensor:
    """The stride is the kernel's size unless it is given."""
    conf = _window(kernel=kernel, stride=kernel if stride is None else stride, pad=pad)
    return _make("pool", "kPooling", [x], fields, pooling_conf={"pool": "AVG", **conf})


def global_avg_pool(x: Tensor, **fields: Any) -> Tensor:
    conf = {"pool": "AVG", "global_pooling": True}
    return _make("pool", "kPooling", [x], fields, pooling_conf=conf)


def batch_norm(x: Tensor, **fields: Any) -> Tensor:
    return _make("norm", "kBatchNorm", [x], fields)


def dropout(x: Tensor, ratio: float = 0.5, **fields: Any) -> Tensor:
    return _make("dropout", "kDropout", [x], fields, dropout_conf={"dropout_ratio": ratio})


def relu(x: Tensor, slope: float = 0, **fields: Any) -> Tensor:
    conf = {"negative_slope": slope} if slope else None
    return _make("relu", "kReLU", [x], fields, relu_conf=conf)


def sigmoid(x: Tensor, **fields: Any) -> Tensor:
    return layer("kSigmoid", x, **fields)


def tanh(x: Tensor, **fields: Any) -> Tensor:
    return layer("kTanh", x, **fields)


def softmax(x: Tensor, **fields: Any) -> Tensor:
    return layer("kSoftmax", x, **fields)


def log(x: Tensor, **fields: Any) -> Tensor:
    return layer("kLog", x, **fields)


def exp(x: Tensor, **fields: Any) -> Tensor:
    return layer("kExp", x, **fields)


def sum(x: Tensor, **fields: Any) -> Tensor:
    """Each row's values added up to one feature."""
    return layer("kSum", x, **fields)


def concat(*xs: Tensor, **fields: Any) -> Tensor:
    """Join features or channels."""
    return _make("concat", "kConcate", xs, fields, concate_conf={"concate_dim": 1})


def split(x: Tensor, *sizes: int, **fields: Any) -> tuple[Tensor, ...]:
    """Split the features or channels into parts of these sizes."""
    whole = _make("split", "kSlice", [x], fields, slice_conf={"slice_dim": 1, "size": sizes})
    # A slice gives its parts to its readers in order, so each part gets exactly one.
    whole._readers = parts = tuple(_make("part", "kSplit", [whole], {}) for _ in sizes)
    return parts


def softmax_loss(scores: Tensor, labels: Tensor | None = None, **fields: Any) -> Tensor:
    """`labels` is the input layer that has them, in a net with several."""
    return _loss("kSoftmaxLoss", scores, labels, fields)


def nll_loss(probabilities: Tensor, labels: Tensor | None = None, **fields: Any) -> Tensor:
    return _loss("kNLLLoss", probabilities, labels, fields)


def euclidean_loss(prediction: Tensor, target: Tensor | None = None, **fields: Any) -> Tensor:
    """The target is the records' labels unless a tensor is given."""
    return _loss("kEuclideanLoss", prediction, target, fields)


def user(
    kind: type, *sources: Tensor, settings: Mapping[str, Any] | None = None, **fields: Any
) -> Tensor:
    """A registered subclass of `dtrain.Layer` or `dtrain.Loss`, made with these settings."""
    if not (user_type := contracts.registered_name(kind)):
        raise InputError(f'nn.user: put @dtrain.register("NAME") before the class {kind!r}.')
    conf = {"user_type": user_type, "setting": settings, **fields}
    tensor = Tensor("user", sources, conf, ends=issubclass(kind, contracts.Loss))
    tensor._user_objects = [kind]
    return tensor


def callback(
    *sources: Tensor,
    setup: Callable[..., Any] | None = None,
    reshape: Callable[..., Any] | None = None,
    forward: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    **fields: Any,
) -> Tensor:
    """A kCallback that calls these functions."""
    roles = {"setup": setup, "reshape": reshape, "forward": forward, "backward": backward}
    given = {role: function for role, function in roles.items() if function}
    names = {role: contracts.function_name(function) for role, function in given.items()}
    tensor = _make("callback", "kCallback", sources, fields, callback_conf=names)
    tensor._user_objects = list(given.values())
    return tensor


def _make(
    stem: str, kind: str, sources: Sequence[Tensor], fields: Mapping[str, Any], **own: Any
) -> Tensor:
    """A block among the caller's fields adds to the function's own block of that name."""
    blocks = {name: {**(own[name] or {}), **fields[name]} for name in own.keys() & fields.keys()}
    return Tensor(stem, sources, {"type": kind, **own, **fields, **blocks})


def _loss(kind: str, first: Tensor, second: Tensor | None, fields: Mapping[str, Any]) -> Tensor:
    sources = [first] if second is None else [first, second]
    return Tensor("loss", sources, {"type": kind, **fields}, ends=True)


def _window(**sizes: Size) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, size in sizes.items():
        if not isinstance(size, Sequence):
            fields[name] = size
        elif len(size) == 2:
            fields[f"{name}_y"], fields[f"{name}_x"] = size
        else:
            raise InputError(f"{name} is {size!r}. Give one number, or (vertical, horizontal).")
    return fields


def _unless(default: object, value: object) -> object:
    return None if value == default else value
