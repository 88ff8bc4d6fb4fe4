"""Batch normalisation in the steps between which workers can exchange their sums."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dtrain.kernels.protocol import NormStatistics
from dtrain.kernels.torch.moves import as_rows


def _inverse_std(statistics: NormStatistics) -> Tensor:
    return torch.rsqrt(statistics.variance + statistics.epsilon)


class BatchNormKernels:
    """The part of `TorchKernels` that measures and normalises channels."""

    def moments(self, x: Tensor) -> Tensor:
        rows = as_rows(x)
        if not len(rows):
            return x.new_zeros((3, x.shape[-1]))
        variance, mean = torch.var_mean(rows, 0, correction=0)
        return torch.stack([torch.full_like(mean, len(rows)), mean, variance])

    def merge_moments(self, parts: Sequence[Tensor]) -> Tensor:
        counts, means, variances = torch.stack(list(parts), 1).double()
        count = counts.sum(0)
        fractions = counts / count.clamp(min=1)
        mean = (fractions * means).sum(0)
        variance = (fractions * (variances + (means - mean).square())).sum(0)
        return torch.stack([count, mean, variance]).float()

    def batch_norm(
        self, x: Tensor, statistics: NormStatistics, weight: Tensor, bias: Tensor
    ) -> Tensor:
        return torch.addcmul(bias, x - statistics.mean, weight * _inverse_std(statistics))

    def batch_norm_sums(self, x: Tensor, dy: Tensor, statistics: NormStatistics) -> Tensor:
        of_bias = as_rows(dy).sum(0)
        of_weight = as_rows((x - statistics.mean).mul_(dy)).sum(0) * _inverse_std(statistics)
        return torch.stack([torch.full_like(of_bias, len(as_rows(x))), of_bias, of_weight])

    def batch_norm_gradient(
        self, x: Tensor, dy: Tensor, statistics: NormStatistics, weight: Tensor, sums: Tensor | None
    ) -> Tensor:
        inverse = _inverse_std(statistics)
        if sums is not None:
            count, of_bias, of_weight = sums
            dy = dy - torch.addcmul(
                of_bias / count, x - statistics.mean, of_weight * inverse / count
            )
        return dy * (weight * inverse)
