"""Loads the torch back end for a worker whose job asks for it."""

from dtrain.comm.control import Control
from dtrain.kernels.protocol import Kernels
from dtrain.kernels.torch import load_kernels
from dtrain.plan.plan import Plan
from dtrain.plan.processes import TORCH_ON_CPU, torch_device
from dtrain.proto.control_pb2 import Envelope, Heartbeat
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.topology import Process

# No heartbeat can be sent while the system loads a library, and PyTorch's are gigabytes. So the
# watchdog is patient with a process that says it waits for this.
LOADING = "PyTorch to load"


def torch_kernels(plan: Plan, process: Process, threads: int, control: Control) -> Kernels | None:
    job = plan.job
    if (device := torch_device(job, plan.topology, process.number)) is None:
        return None
    gpu = None if device == TORCH_ON_CPU else device
    print(f"{process}: PyTorch on {'the CPU' if gpu is None else f'GPU {gpu}'}")
    earlier = control.make_heartbeat
    control.make_heartbeat = lambda: Heartbeat(waiting_for=LOADING)
    control.send(Envelope(heartbeat=control.make_heartbeat()))
    kernels = load_kernels(gpu, threads, job.precision == JobProto.kBFloat16, job.cudnn_search)
    control.make_heartbeat = earlier
    return kernels
