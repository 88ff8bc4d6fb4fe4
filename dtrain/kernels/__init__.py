"""The numerical kernels: their protocol, and back ends for the CPU and for PyTorch."""
