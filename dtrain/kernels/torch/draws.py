"""The CPU back end's draws: number n of a key is output n of SplitMix64 seeded with that key."""

import math

import numpy as np
from torch import Tensor

from dtrain.kernels.protocol import Array
from dtrain.kernels.torch.moves import MoveKernels

_HIGH_BITS, _LOW_BITS = 40, 16  # Where a hash's two 24-bit fractions start.


def _signed(number: int) -> int:
    """PyTorch has no arithmetic on uint64, but int64 wraps round to the same bits."""
    return (number + 2**63) % 2**64 - 2**63


def _shifted(bits: Tensor, by: int) -> Tensor:
    """A shift that brings in zeros, whatever the sign."""
    return (bits >> by).bitwise_and_(2 ** (64 - by) - 1)


def _hashes(key: int, positions: Tensor) -> Tensor:
    state = (positions + 1).mul_(_signed(0x9E3779B97F4A7C15)).add_(_signed(key))
    for by, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state.bitwise_xor_(_shifted(state, by)).mul_(_signed(factor))
    return state.bitwise_xor_(_shifted(state, 31))


def _fractions(hashes: Tensor, field: int = _HIGH_BITS) -> Tensor:
    return (hashes >> field).bitwise_and_(2**24 - 1).float().mul_(2.0**-24)


def _standard_normal(hashes: Tensor) -> Tensor:
    radius = (-2 * (1 - _fractions(hashes)).log()).sqrt()
    return radius * (math.pi * (_fractions(hashes, _LOW_BITS) - 0.5)).sin()


def _single(number: float) -> float:
    return float(np.float32(number))


class DrawKernels(MoveKernels):
    """The part of `TorchKernels` that draws random numbers."""

    def _positions(self, rows: Array, pixels: int, width: int, features: int) -> Tensor:
        """Where the first `width` of each pixel's `features` lie in the whole batch."""
        places = self.upload(rows)[:, None] * pixels + self._range(pixels)
        return places[:, :, None] * features + self._range(width)

    def dropout(
        self, x: Tensor, ratio: float, key: int, rows: Array, first_feature: int, features: int
    ) -> Tensor:
        positions = self._positions(rows, math.prod(x.shape[1:-1]), x.shape[-1], features)
        is_kept = _fractions(_hashes(key, positions.add_(first_feature))) >= _single(ratio)
        return x * is_kept.reshape(x.shape).float().mul_(1 / (1 - ratio) if ratio < 1 else 0.0)

    def sample(self, means: Tensor, gaussian: bool, key: int, rows: Array) -> Tensor:
        width = means.shape[1]
        hashes = _hashes(key, self._positions(rows, 1, width, width)[:, 0])
        if gaussian:
            return means + _standard_normal(hashes)
        return (_fractions(hashes) < means).float()

    def fill_uniform(self, out: Tensor, key: int, start: int, low: float, high: float) -> None:
        draws = _fractions(_hashes(key, start + self._range(len(out))))
        # In float64 the product is exact, as it is in the CPU's fused multiply-add.
        out.copy_(draws.double() * _single(high - low) + _single(low))
