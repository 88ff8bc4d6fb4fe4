"""The updaters' arithmetic."""

import math
from functools import reduce

import torch
from torch import Tensor

from dtrain.kernels.protocol import Update


def _gradient(update: Update) -> Tensor:
    total = torch.clamp(reduce(torch.add, update.gradients), *update.clip)
    return total.add_(update.value, alpha=update.decay)


def _descend(update: Update, step: Tensor, rate: float) -> None:
    torch.sub(update.value, step, alpha=rate, out=update.new_value)


class UpdaterKernels:
    def sgd(self, update: Update, momentum: float, history: Tensor | None) -> None:
        if history is None:
            return _descend(update, _gradient(update), update.rate)
        history.mul_(momentum).sub_(_gradient(update), alpha=update.rate)
        return _descend(update, history, -1)

    def nesterov(self, update: Update, momentum: float, history: Tensor) -> None:
        kept = history * momentum
        torch.add(kept, _gradient(update), alpha=update.rate, out=history)
        _descend(update, history * (1 + momentum) - kept, 1)

    def adagrad(
        self, update: Update, kept: float, added: float, epsilon: float, square: Tensor
    ) -> None:
        gradient = _gradient(update)
        square.mul_(kept).addcmul_(gradient, gradient, value=added)
        _descend(update, gradient / (square + epsilon).sqrt(), update.rate)

    def adadelta(
        self, update: Update, rho: float, epsilon: float, square: Tensor, step_square: Tensor
    ) -> None:
        gradient = _gradient(update)
        square.lerp_(gradient.square(), 1 - rho)
        step = gradient * ((step_square + epsilon) / (square + epsilon)).sqrt()
        step_square.lerp_(step.square(), 1 - rho)
        _descend(update, step, update.rate)

    def adam(
        self,
        update: Update,
        betas: tuple[float, float],
        epsilon: float,
        count: int,
        mean: Tensor,
        square: Tensor,
        decoupled: bool = False,
    ) -> None:
        if decoupled:
            shrunk = update.value * (1 - update.rate * update.decay)
            update = update._replace(value=shrunk, decay=0.0)
        gradient = _gradient(update)
        mean.lerp_(gradient, 1 - betas[0])
        square.lerp_(gradient.square(), 1 - betas[1])
        spread = square.sqrt() / math.sqrt(1 - betas[1] ** count) + epsilon
        _descend(update, mean / spread, update.rate / (1 - betas[0] ** count))

    def adamax(
        self,
        update: Update,
        betas: tuple[float, float],
        epsilon: float,
        count: int,
        mean: Tensor,
        peak: Tensor,
    ) -> None:
        gradient = _gradient(update)
        mean.lerp_(gradient, 1 - betas[0])
        torch.maximum(peak * betas[1], gradient.abs() + epsilon, out=peak)
        _descend(update, mean / peak, update.rate / (1 - betas[0] ** count))
