"""Loads the torch back end for a worker whose job asks for it."""

from dtrain.kernels.protocol import Kernels
from dtrain.kernels.torch import load_kernels
from dtrain.plan.plan import Plan
from dtrain.plan.processes import TORCH_ON_CPU, torch_device
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.topology import Process


def torch_kernels(plan: Plan, process: Process, threads: int) -> Kernels | None:
    job = plan.job
    if (device := torch_device(job, plan.topology, process.number)) is None:
        return None
    gpu = None if device == TORCH_ON_CPU else device
    print(f"{process}: PyTorch on {'the CPU' if gpu is None else f'GPU {gpu}'}")
    return load_kernels(gpu, threads, job.precision == JobProto.kBFloat16, job.cudnn_search)
