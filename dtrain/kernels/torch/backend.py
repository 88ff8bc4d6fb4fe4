"""The kernel protocol on the tensors of one device."""

import torch

from dtrain.kernels.protocol import Kernels
from dtrain.kernels.torch.arithmetic import ArithmeticKernels
from dtrain.kernels.torch.batch_norm import BatchNormKernels
from dtrain.kernels.torch.device import explaining_memory
from dtrain.kernels.torch.draws import DrawKernels
from dtrain.kernels.torch.losses import LossKernels
from dtrain.kernels.torch.products import ProductKernels
from dtrain.kernels.torch.windows import WindowKernels

KERNEL_NAMES = [name for name in vars(Kernels) if not name.startswith("_")]


class TorchKernels(
    ArithmeticKernels, BatchNormKernels, DrawKernels, LossKernels, ProductKernels, WindowKernels
):
    """Implements `Kernels` on tensors. Every method explains a lack of device memory."""

    uses_numpy = False

    def __init__(self, device: torch.device, factor_type: torch.dtype) -> None:
        self.device, self.factor_type = device, factor_type
        for name in KERNEL_NAMES:
            setattr(self, name, explaining_memory(getattr(self, name), device))
