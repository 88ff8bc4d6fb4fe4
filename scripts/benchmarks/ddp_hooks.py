"""One rank of DistributedDataParallel on the mlp, with each communication hook in turn.

slow_links.py starts it on each host. Rank 0 prints the seconds and link bytes of a step, as JSON.
"""

import json
import sys
import time

import psutil
import torch
from torch import distributed, nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch_peer import WARM_UP_STEPS, mlp

POWER_RANK = 4


def clocks() -> tuple[float, int]:
    link = psutil.net_io_counters(pernic=True)["eth0"]
    return time.perf_counter(), link.bytes_sent + link.bytes_recv


def measure(hook, state, steps: int, **options) -> list[float]:
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*mlp()), gradient_as_bucket_view=True, **options
    )
    if hook:
        model.register_comm_hook(state, hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9, fused=True)
    images, labels, marks = torch.randn(32, 1, 28, 28), torch.randint(10, (32,)), []
    for _ in range(WARM_UP_STEPS + steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        marks.append(clocks())
    return [(b - a) / steps for a, b in zip(marks[WARM_UP_STEPS - 1], marks[-1], strict=True)]


def main() -> None:
    steps = int(sys.argv[1])
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    distributed.init_process_group("gloo")
    power = powerSGD_hook.PowerSGDState(None, POWER_RANK, start_powerSGD_iter=2)
    results = {
        "DDP": measure(None, None, steps),
        "DDP, fp16 hook": measure(default_hooks.fp16_compress_hook, None, steps),
        # In one bucket, since ranks could begin the collectives of several in different orders.
        f"DDP, PowerSGD of rank {POWER_RANK}": measure(
            powerSGD_hook.powerSGD_hook, power, steps, bucket_cap_mb=100
        ),
    }
    if distributed.get_rank() == 0:
        print(json.dumps(results), flush=True)
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
