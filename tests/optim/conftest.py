import pytest

from dtrain.kernels.cpu import load_kernels


@pytest.fixture(scope="session")
def kernels():
    return load_kernels()
