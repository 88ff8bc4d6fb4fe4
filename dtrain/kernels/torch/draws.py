"""The CPU back end's draws: number n of a key is output n of SplitMix64 seeded with that key."""

import math

import numpy as np
from torch import Tensor

_HIGH_BITS, _LOW_BITS = 40, 16  # Where a hash's two 24-bit fractions start.


def _signed(number: int) -> int:
    """PyTorch has no arithmetic on uint64, but int64 wraps round to the same bits."""
    return (number + 2**63) % 2**64 - 2**63


def _shifted(bits: Tensor, by: int) -> Tensor:
    """A shift that brings in zeros, whatever the sign."""
    return (bits >> by).bitwise_and_(2 ** (64 - by) - 1)


def hashes_at(key: int, positions: Tensor) -> Tensor:
    state = (positions + 1).mul_(_signed(0x9E3779B97F4A7C15)).add_(_signed(key))
    for by, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        state.bitwise_xor_(_shifted(state, by)).mul_(_signed(factor))
    return state.bitwise_xor_(_shifted(state, 31))


def fractions(hashes: Tensor, field: int = _HIGH_BITS) -> Tensor:
    return (hashes >> field).bitwise_and_(2**24 - 1).float().mul_(2.0**-24)


def standard_normal(hashes: Tensor) -> Tensor:
    radius = (-2 * (1 - fractions(hashes)).log()).sqrt()
    return radius * (math.pi * (fractions(hashes, _LOW_BITS) - 0.5)).sin()


def as_float32(number: float) -> float:
    return float(np.float32(number))
