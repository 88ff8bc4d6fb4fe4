"""Steps that the backward passes of several layers have in common."""

from dtrain.kernels.protocol import Array, Kernels
from dtrain.layers.base import Context, Param
from dtrain.layers.shapes import Shape


def write_bias_gradient(kernels: Kernels, dy: Array, bias: Param | None = None) -> None:
    """Sum dy's rows into the gradient of a param, unless it is absent or frozen."""
    if bias and bias.gradient is not None:
        kernels.bias_gradient(dy, bias.gradient, bias.accumulate)


def write_linear_gradients(
    kernels: Kernels, x: Array, dy: Array, weight: Param, bias: Param | None = None
) -> None:
    """Write the gradients of the params of y = x @ weight.T + bias."""
    if weight.gradient is not None:
        kernels.linear_weight_gradient(x, dy, weight.gradient, weight.accumulate)
    write_bias_gradient(kernels, dy, bias)


def zero_gradient(context: Context, shape: Shape) -> Array | None:
    """The gradient of a first source that does not affect the loss."""
    return context.kernels.zeros(shape) if context.wants_gradient[0] else None
