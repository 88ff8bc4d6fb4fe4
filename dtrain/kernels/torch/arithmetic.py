"""Activations, arithmetic on each value, and a GRU's gates."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * factor


class ArithmeticKernels:
    """The part of `TorchKernels` that works element by element or row by row."""

    def relu(self, x: Tensor, slope: float) -> Tensor:
        return torch.ops.aten.leaky_relu(x, slope)

    def relu_gradient(self, y: Tensor, dy: Tensor, slope: float) -> Tensor:
        return torch.ops.aten.leaky_relu_backward(dy, y, slope, True)

    def tanh(self, x: Tensor, inner: float, outer: float) -> Tensor:
        return _scaled(_scaled(x, inner).tanh(), outer)

    def tanh_gradient(self, y: Tensor, dy: Tensor, inner: float, outer: float) -> Tensor:
        return _scaled(torch.ops.aten.tanh_backward(dy, _scaled(y, 1 / outer)), inner * outer)

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def sigmoid_gradient(self, y: Tensor, dy: Tensor) -> Tensor:
        return torch.ops.aten.sigmoid_backward(dy, y)

    def softmax(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def softmax_gradient(self, y: Tensor, dy: Tensor) -> Tensor:
        return y * (dy - (y * dy).sum(-1, keepdim=True))

    def subtract(self, a: Tensor, b: Tensor) -> Tensor:
        return a - b

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def divide(self, a: Tensor, b: Tensor) -> Tensor:
        return a / b

    def affine(self, x: Tensor, scale: float, shift: float) -> Tensor:
        return (x * scale).add_(shift)

    def times_sign(self, x: Tensor, signs: Tensor) -> Tensor:
        return x * signs.sign()

    def log(self, x: Tensor) -> Tensor:
        return x.log()

    def exp(self, x: Tensor) -> Tensor:
        return x.exp()

    def power(self, x: Tensor, exponent: float) -> Tensor:
        return x.pow(exponent)

    def add_bias(self, x: Tensor, bias: Tensor) -> Tensor:
        return x + bias

    def row_sums(self, x: Tensor) -> Tensor:
        return x.flatten(1).sum(1, keepdim=True)

    def sum_of_squares(self, x: Tensor) -> float:
        return float(x.square().sum(dtype=torch.float64).item())

    def gru(
        self, from_input: Sequence[Tensor], from_state: Sequence[Tensor], state: Tensor, first: int
    ) -> tuple[Tensor, Tensor]:
        (xz, xr, xc), (hz, hr, hc) = from_input, from_state
        update, reset = (xz + hz).sigmoid_(), (xr + hr).sigmoid_()
        candidate = torch.addcmul(xc, reset, hc).tanh_()
        y = torch.lerp(candidate, state.narrow(1, first, xz.shape[1]), update)
        return y.contiguous(), torch.stack([update, reset, candidate, hc])

    def gru_gradient(
        self, gates: Tensor, dy: Tensor, state: Tensor, first: int
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        (update, reset, candidate, hc), mine = gates, (1, first, dy.shape[1])
        d_update = self.sigmoid_gradient(update, dy * (state.narrow(*mine) - candidate))
        d_candidate = self.tanh_gradient(candidate, dy * (1 - update), 1, 1)
        d_reset = self.sigmoid_gradient(reset, d_candidate * hc)
        d_state = torch.zeros_like(state)
        d_state.narrow(*mine).copy_(dy * update)
        return [d_update, d_reset, d_candidate], [d_update, d_reset, d_candidate * reset], d_state
