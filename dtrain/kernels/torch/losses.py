"""Losses and rankings. Each number that they return makes the host wait for the device."""

import torch
from torch import Tensor


def _is_label(scores: Tensor, labels: Tensor) -> Tensor:
    return torch.arange(scores.shape[1], device=scores.device) == labels[:, None]


def _total(values: Tensor) -> float:
    return float(values.sum(dtype=torch.float64).item())


class LossKernels:
    """The part of `TorchKernels` that computes losses and ranks scores."""

    def softmax_loss(
        self, scores: Tensor, labels: Tensor, top_k: int, scale: float
    ) -> tuple[float, int, Tensor]:
        logs = scores.log_softmax(1)
        gradient = logs.exp().sub_(_is_label(scores, labels).float()).mul_(scale)
        loss = _total(-logs.gather(1, labels[:, None]))
        return loss, self.count_correct(scores, labels, top_k), gradient

    def likelihood_loss(
        self, chances: Tensor, labels: Tensor, is_log: bool, scale: float
    ) -> tuple[float, Tensor]:
        picked, is_label = chances.gather(1, labels[:, None]), _is_label(chances, labels)
        if is_log:
            return _total(-picked), is_label.float().mul_(-scale)
        picked = picked.clamp(min=torch.finfo(torch.float32).tiny)
        return _total(-picked.log()), torch.where(is_label, -scale / picked, 0.0)

    def count_correct(self, scores: Tensor, labels: Tensor, top_k: int) -> int:
        own = scores.gather(1, labels[:, None])
        is_later = torch.arange(scores.shape[1], device=scores.device) > labels[:, None]
        ranks = torch.where(is_later, scores >= own, scores > own).sum(1)
        return int((ranks < top_k).sum().item())

    def best_indices(self, scores: Tensor, count: int) -> Tensor:
        return scores.argsort(dim=1, stable=True).flip(1)[:, :count].float().contiguous()
