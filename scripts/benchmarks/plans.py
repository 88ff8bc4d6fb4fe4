"""What partitioning buys: the planner against plans by hand, memory, and a pipeline."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

from measure import alternate, launch, print_table, summary
from nets import NETS, RELU, chain_job, conv, linear, perceptron

ROUNDS = 3


def step_ms(job: str, *settings: str, steps: int) -> float:
    return launch(job, *settings, steps=steps).step_ms


def planner(folder: Path) -> None:
    job = chain_job(folder, *NETS["mlp"])
    plans = {"auto_partition": ["neuralnet.auto_partition=true"], "all by rows": []}
    for layers in (2, 4, 5, 6):
        split = [f"neuralnet.layer.l{n}.partition_dim=1" for n in range(1, min(2 * layers, 11) + 1)]
        plans[f"first {layers} of 6 by features"] = split
    contenders = {
        name: partial(step_ms, job, "cluster.share_memory=false", *settings, steps=96)
        for name, settings in plans.items()
    }
    times = alternate(contenders, ROUNDS)
    print_table(["mlp in frames", "ms a step"], [[k, summary(v)] for k, v in times.items()])


def memory(folder: Path) -> None:
    job, peaks = chain_job(folder, perceptron([8192] * 5), 64, (1, 28, 28)), {}
    for workers in (1, 4):
        settings = f"cluster.nworkers_per_group={workers}", "neuralnet.partition_dim=1"
        used = launch(job, *settings, steps=6, watch="rss").memory
        peaks[workers] = max(max(v) for name, v in used.items() if name.startswith("worker"))
    rows = [[n, f"{peak / 1e6:,.0f}", f"{peak / peaks[1]:.0%}"] for n, peak in peaks.items()]
    print_table(["workers on 1.1 GB of params", "peak resident MB of one", "share"], rows)


def pipeline(folder: Path) -> None:
    # The first layer has no input gradient, so a cheap one goes there to keep the stages equal.
    stage = [conv(32, 3, pad=1), RELU] * 3
    stages = [conv(32, 1), *stage], [*stage, linear(10)]
    layers = [f"{layer} partition_id: {n}" for n, stage in enumerate(stages) for layer in stage]
    job = chain_job(folder, layers, 128, (3, 24, 24))
    loss = f"neuralnet.layer.l{len(layers) + 1}.partition_id=1"
    contenders = {n: partial(step_ms, job, loss, f"micro_batches={n}", steps=24) for n in (1, 8)}
    times = alternate(contenders, ROUNDS)
    base = statistics.median(times[1])
    rows = [[n, summary(v), f"{base / statistics.median(v):.2f}"] for n, v in times.items()]
    print_table(["micro-batches through 2 stages", "ms a step", "speed-up"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for part in (planner, memory, pipeline):
            part(Path(scratch))
