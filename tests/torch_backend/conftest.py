"""Each test runs on strict CPU tensors, and again on a GPU where there is one.

PyTorch is imported only once a test runs, since a plain install collects these files too.
"""

import pytest


@pytest.fixture(
    scope="session", params=[-1, pytest.param(0, marks=pytest.mark.gpu)], ids=["cpu", "gpu"]
)
def gpu(request):
    """The value of a job's `gpu`."""
    import torch

    if request.param >= 0 and not torch.cuda.is_available():
        pytest.skip("there is no GPU")
    return request.param


@pytest.fixture
def load(gpu):
    import torch

    from dtrain.kernels.torch import load_kernels
    from tests.strict import StrictKernels

    def load(bfloat16=False):
        kernels = load_kernels(None if gpu < 0 else gpu, torch.get_num_threads(), bfloat16)
        return StrictKernels(factor_type=kernels.factor_type) if gpu < 0 else kernels

    yield load
    torch.set_deterministic_debug_mode("default")


@pytest.fixture
def kernels(load):
    return load()
