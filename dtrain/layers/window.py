"""The geometry that convolution and pooling share."""

from dtrain.errors import InputError
from dtrain.kernels.protocol import Pair, Window
from dtrain.layers.checks import require_at_least, require_at_most
from dtrain.layers.shapes import Shape, show_shape
from dtrain.proto.layer_pb2 import ConvolutionProto, PoolingProto

WINDOW_FIELDS = {name + axis for name in ("kernel", "pad", "stride") for axis in ("", "_x", "_y")}
MAX_PAD = 2**12


def _read_pair(conf: ConvolutionProto | PoolingProto, name: str, least: int) -> Pair:
    given = {field.name for field, _ in conf.ListFields()}
    fields = (name, name) if name in given else (f"{name}_y", f"{name}_x")
    require_at_least(least, **{field: getattr(conf, field) for field in fields})
    return getattr(conf, fields[0]), getattr(conf, fields[1])


def _read_pad(conf: ConvolutionProto | PoolingProto) -> Pair:
    pad = _read_pair(conf, "pad", 0)
    require_at_most(MAX_PAD, pad=max(pad))
    return pad


def overridden_pairs(conf: ConvolutionProto | PoolingProto) -> list[str]:
    """A notice for each _x or _y field that loses to a different value for both directions."""
    given = {field.name: value for field, value in conf.ListFields()}
    return [
        f"{field} has no effect beside {name}."
        for field, value in given.items()
        if field in WINDOW_FIELDS and given.get(name := field.partition("_")[0], value) != value
    ]


def read_window(conf: ConvolutionProto | PoolingProto) -> Window:
    if isinstance(conf, PoolingProto):
        kernel, pad = _read_pair(conf, "kernel", 1), _read_pad(conf)
        if pad[0] >= kernel[0] or pad[1] >= kernel[1]:
            raise InputError("some windows would hold only padding. Make pad less than kernel.")
        return Window(kernel, _read_pair(conf, "stride", 1), pad, ceil_mode=conf.ceil_mode)
    require_at_least(1, dilation=conf.dilation)
    kernel, stride = _read_pair(conf, "kernel", 1), _read_pair(conf, "stride", 1)
    return Window(kernel, stride, _read_pad(conf), (conf.dilation, conf.dilation))


def require_image(shape: Shape) -> None:
    if len(shape) != 3:
        raise InputError(
            f"it needs images, but its source gives {show_shape(shape)} flat features. "
            "Put it before any inner product, or give the input a shape of [C, H, W]."
        )


def slide(window: Window, shape: Shape) -> Pair:
    """The output's height and width."""
    size = window.output_size(*shape[:2])
    if min(size) < 1:
        raise InputError(
            f"its {window.kernel[0]}x{window.kernel[1]} kernel does not fit its source's "
            f"{shape[0]}x{shape[1]} images. Use a smaller kernel or more pad."
        )
    return size
