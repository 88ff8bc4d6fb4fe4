"""What a death costs on lenet, beside `torchrun --max-restarts`, and a checkpoint on vgg."""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from measure import alternate, launch, print_table, summary
from nets import NETS, chain_job

# The peer has no checkpoint to load, so its figure is the least that a restart can cost.
ELASTIC = """
import os, torch, torch_peer
from torch import distributed, nn

torch.set_num_threads(1)
store = distributed.FileStore("store-" + os.environ["TORCHELASTIC_RESTART_COUNT"], 2)
distributed.init_process_group("gloo", store=store, rank=int(os.environ["RANK"]), world_size=2)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*torch_peer.lenet()))
optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
while True:
    optimizer.zero_grad()
    model(torch.randn(32, 1, 28, 28)).mean().backward()
    optimizer.step()
    if distributed.get_rank():
        print(os.getpid(), flush=True)
"""


def torchrun_seconds(folder: Path) -> float:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "elastic.py").write_text(ELASTIC)
        flags = ["--nproc-per-node=2", "--master-addr=127.0.0.1", "--max-restarts=3"]
        with subprocess.Popen(
            [sys.executable, "-m", "torch.distributed.run", *flags, "elastic.py"],
            cwd=scratch,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)},
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as run:
            victim = [next(run.stdout) for _ in range(50)][-1]
            os.kill(int(victim), signal.SIGKILL)
            killed_at = time.monotonic()
            next(line for line in run.stdout if line != victim)
            seconds = time.monotonic() - killed_at
            run.terminate()
    return seconds


def dtrain_seconds(folder: Path, job: str, role: str) -> float:
    """Until the first step after the restart, which for a server is the checkpoint's next."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        Path(scratch, "job.conf").write_text(job)
        Path(scratch, "cluster.conf").write_text("nworkers_per_group: 2 nservers_per_group: 2")
        settings = ["train_steps=1000000", "disp_freq=1", "checkpoint_freq=1", "checkpoint_keep=1"]
        command = [sys.executable, "-m", "dtrain", "launch", "cluster.conf", "job.conf"]
        command += ["--workspace=run", *(f"--set={setting}" for setting in settings)]
        with subprocess.Popen(command, cwd=scratch, stderr=subprocess.PIPE, text=True) as run:
            next(line for line in run.stderr if line.startswith("train step 50/"))
            processes = json.loads(Path(scratch, "run/status.json").read_text())["processes"]
            os.kill(next(p["pid"] for p in processes if p["role"] == role), signal.SIGKILL)
            killed_at = time.monotonic()
            next(line for line in run.stderr if line.startswith("Recovered"))
            next(line for line in run.stderr if line.startswith("train step"))
            seconds = time.monotonic() - killed_at
            run.terminate()
            run.communicate()
    return seconds


def deaths(folder: Path) -> None:
    job = chain_job(folder, *NETS["lenet"])
    contenders = {
        f"a dtrain {r}": partial(dtrain_seconds, folder, job, r) for r in ("worker", "server")
    }
    times = alternate(contenders | {"a torchrun rank": partial(torchrun_seconds, folder)}, 3)
    print_table(
        ["killed", "seconds to the next new step"], [[k, summary(v)] for k, v in times.items()]
    )


def checkpoint(folder: Path) -> None:
    settings = "disp_freq=1", "checkpoint_freq=15", "checkpoint_seconds=0"
    lines = launch(chain_job(folder, *NETS["vgg"]), *settings, steps=59).lines
    seconds = [later["time"] - earlier["time"] for earlier, later in pairwise(lines)]
    usual = statistics.median(seconds)
    around = [[s / usual - 1 for s in seconds[cut - 2 : cut + 8]] for cut in (15, 30, 45)]
    row = [f"{usual * 1e3:.0f}", summary([*map(max, around)]), summary([*map(sum, around)])]
    print_table(["vgg step, ms", "longest pause, in steps", "all delay, in steps"], [row])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch_folder:
        deaths(Path(scratch_folder))
        checkpoint(Path(scratch_folder))
