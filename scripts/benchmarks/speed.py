"""A step of dtrain on 2 workers beside the same step in PyTorch, on the same cores."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import alternate, launch, print_table, summary
from nets import NETS, chain_job

PEER = Path(__file__).with_name("torch_peer.py")
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1"]
STEPS = {"lenet": 600, "mlp": 60}


def peer_ms(net: str, runner: list[str]) -> float:
    command = [sys.executable, *runner, PEER, net, "--steps", str(STEPS[net] // 2)]
    output = subprocess.run(command, capture_output=True, check=True, timeout=600).stdout
    return json.loads(output.splitlines()[-1])["step_ms"]


def dtrain_ms(job: str, net: str) -> float:
    return launch(job, steps=STEPS[net]).step_ms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=list(NETS))
    parser.add_argument("--rounds", type=int, default=3)
    arguments, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        for net in arguments.nets:
            contenders = {
                "dtrain": partial(dtrain_ms, chain_job(Path(folder), *NETS[net]), net),
                "DDP": partial(peer_ms, net, TORCHRUN),
            }
            times = alternate(contenders, arguments.rounds)
            ratio = statistics.median(times["DDP"]) / statistics.median(times["dtrain"])
            rows.append([net, *map(summary, times.values()), f"{ratio:.2f}"])
    print_table(["net", "dtrain, ms", "DDP, ms", "DDP / dtrain"], rows)


if __name__ == "__main__":
    main()
