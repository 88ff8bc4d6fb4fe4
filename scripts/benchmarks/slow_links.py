#!/usr/bin/env python3
"""The data-parallel mlp on two hosts of one core each, joined at 1 Gbit/s. It needs root.

A synchronous job trains the same model on any cluster. So its steps to the target accuracy are
counted on this machine, and multiplied by the time of a step over the link.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from measure import print_table
from testbed import Testbed
from topologies import seconds_per_step, train

JOB = "conf/mlp.conf"
BY_ROWS = "neuralnet.auto_partition=false", "neuralnet.partition_dim=0", "checkpoint_seconds=0"


def run_ddp(bed: Testbed, steps: int) -> dict[str, list[float]]:
    script, cores = Path(__file__).with_name("ddp_hooks.py"), sorted(os.sched_getaffinity(0))
    shared = ["WORLD_SIZE=2", "MASTER_ADDR=h1", "MASTER_PORT=29500", "GLOO_SOCKET_IFNAME=eth0"]
    ranks = []
    for rank, host in enumerate(bed.names):
        place = ["ip", "netns", "exec", host, "taskset", "-c", str(cores[rank % len(cores)])]
        command = ["env", *shared, f"RANK={rank}", sys.executable, script, str(steps)]
        limit = ["timeout", "-s", "KILL", "300"]
        ranks.append(
            subprocess.Popen([*bed.prefix, *place, *limit, *command], stdout=subprocess.PIPE)
        )
    printed = [rank.communicate()[0] for rank in ranks]
    return json.loads(printed[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", type=float, default=0.85, help="of test accuracy")
    parser.add_argument("--most-steps", type=int, default=4000)
    parser.add_argument("--test-freq", type=int, default=250)
    parser.add_argument("--timed-steps", type=int, default=12, help="of each synchronous job")
    args = parser.parse_args()
    tests = f"test_freq={args.test_freq}", f"test_after={args.test_freq}"
    to_target = *BY_ROWS, *tests, f"train_steps={args.most_steps}", "disp_freq=50"
    timed = *BY_ROWS, f"train_steps={args.timed_steps}", "disp_freq=2", "test_steps=0"

    def is_there(line: dict) -> bool:
        return line["phase"] == "test" and line["accuracy"] >= args.target

    counted = train("conf/cluster.conf", JOB, *to_target, until=is_there)
    with closing(Testbed(2, one_core_each=True)) as bed:
        bed.limit_links("1gbit")

        def on_hosts(cluster: str, *settings: str) -> dict[str, list[dict]]:
            return train(cluster, JOB, *bed.hosts(), *settings, prefix=bed.prefix, until=is_there)

        runs = {
            "Synchronous": on_hosts("conf/allreduce.conf", *timed),
            "kBFloat16": on_hosts("conf/allreduce.conf", *timed, "cluster.compression=kBFloat16"),
            "Local SGD": on_hosts("conf/local_sgd.conf", *to_target),
        }
        peers = run_ddp(bed, args.timed_steps)

    costs = {}
    for name, lines in runs.items():
        later = [line.get("network_bytes_per_step", 0) for line in lines["train"][1:]]
        costs[name] = [seconds_per_step(lines["train"]), sum(later) / len(later)]
    arrivals = dict.fromkeys(["Synchronous", "Local SGD"], "not reached")
    if line := next(filter(is_there, counted["test"]), None):
        arrivals["Synchronous"] = (
            f"{line['step'] * costs['Synchronous'][0]:.0f} (step {line['step']})"
        )
    if line := next(filter(is_there, runs["Local SGD"]["test"]), None):
        arrivals["Local SGD"] = f"{line['time']:.0f} (step {line['step']})"
    print_table(
        ["Job", "ms per step", "MB on the link per step", f"Seconds to {args.target:.0%}"],
        [
            [name, f"{1e3 * seconds:.0f}", f"{nbytes / 1e6:.2f}", arrivals.get(name, "")]
            for name, (seconds, nbytes) in (costs | peers).items()
        ],
    )


if __name__ == "__main__":
    main()
