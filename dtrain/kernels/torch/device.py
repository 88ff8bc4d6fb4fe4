"""Finds the device, sets PyTorch's switches, and explains the device's failures."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from dtrain.errors import InputError, RunError

# PyTorch's allocator and CUDA say the first; cuBLAS and cuDNN say the others.
_EXHAUSTED = ("out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED")
# What CUDA says of a GPU that is too old or too new for the compiled kernels.
_NO_CODE = ("no kernel image", "invalid device function")


def configure(threads: int, cudnn_search: bool) -> None:
    torch.set_num_threads(threads)
    torch.backends.cuda.matmul.fp32_precision = "ieee"  # Not TF32.
    torch.backends.cudnn.conv.fp32_precision = "ieee"
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    torch.backends.cudnn.benchmark = cudnn_search
    # This spelling of use_deterministic_algorithms does not import PyTorch's compiler.
    torch.set_deterministic_debug_mode("default" if cudnn_search else "error")
    torch.utils.deterministic.fill_uninitialized_memory = False


def open_device(gpu: int | None) -> torch.device:
    if gpu is None:
        return torch.device("cpu")
    if lack := _lack(gpu) or _mismatch(gpu):
        raise InputError(f"it is to use GPU {gpu}, but {lack}, or add --set gpu= to use the CPU.")
    return torch.device("cuda", gpu)


def _lack(gpu: int) -> str:
    if not torch.backends.cuda.is_built():
        return f"its host's PyTorch {torch.__version__} has no CUDA. Install a CUDA build"
    if not torch.cuda.is_available():
        return "its host shows no GPU. Check the driver and CUDA_VISIBLE_DEVICES"
    if gpu >= (count := torch.cuda.device_count()):
        return f"its host has {count}, numbered from 0. Name one of those"
    return ""


def _mismatch(gpu: int) -> str:
    """Selects the GPU and runs a kernel: only the driver knows if this build has code for it."""
    device = torch.device("cuda", gpu)
    try:
        explaining_memory(torch.cuda.set_device, device)(device)
        explaining_memory(lambda: torch.ones(1, device=device).item(), device)()
    except RuntimeError as error:
        if not any(words in str(error) for words in _NO_CODE):
            raise
        major, minor = torch.cuda.get_device_capability(gpu)
        return (
            f"its host's PyTorch {torch.__version__} has no code for that "
            f"{torch.cuda.get_device_name(gpu)} (sm_{major}{minor}), only for "
            f"{', '.join(torch.cuda.get_arch_list())}. Install a build that supports it"
        )
    return ""


def explaining_memory(kernel: Callable[..., Any], device: torch.device) -> Callable[..., Any]:
    @wraps(kernel)
    def run(*arguments: Any, **options: Any) -> Any:
        try:
            return kernel(*arguments, **options)
        except RuntimeError as error:
            if not any(words in str(error) for words in _EXHAUSTED):
                raise
            raise RunError(
                f"{device} is out of memory. Raise micro_batches, lower batchsize, spread the net "
                "over more GPUs, or end other programs on this one."
            ) from None

    return run
