"""The step time and memory of one job with a small and a huge sparse table, on 4 servers.

The temporary folder needs room for one checkpoint of the huge table.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measure import alternate, launch, print_table, summary

WIDTH, BATCH, COLUMNS, RECORDS = 32, 1024, ["a", "b", "c", "d"], 400_000
JOB = """
checkpoint_seconds: 0
checkpoint_keep: 1
updater {{ learning_rate {{ base_lr: 0.1 }} }}
neuralnet {{
  layer {{ name: "data" type: kCSVInput
          store_conf {{ path: "{path}" batchsize: {batch} id_column: {columns} shuffle: false }} }}
  layer {{ name: "table" type: kEmbedding srclayers: "data"
          embedding_conf {{ vocab_size: {rows} feature_dim: {width} hash: true }} }}
  layer {{ name: "all" type: kConcate srclayers: ["table", "data"]
          concate_conf {{ concate_dim: 1 }} }}
  layer {{ name: "fc1" type: kInnerProduct srclayers: "all"
          innerproduct_conf {{ num_output: 64 }} }}
  layer {{ name: "relu" type: kReLU srclayers: "fc1" }}
  layer {{ name: "fc2" type: kInnerProduct srclayers: "relu"
          innerproduct_conf {{ num_output: 1 }} }}
  layer {{ name: "loss" type: kSigmoidLoss srclayers: "fc2" }}
}}
"""


def write_records(path: Path) -> None:
    """No id is popular, and none needs shuffling: neither caches nor reading hide the table."""
    random = np.random.default_rng(0)
    limits = [2**63 - 1] * len(COLUMNS) + [10, 2]
    table = np.column_stack([random.integers(limit, size=RECORDS) for limit in limits])
    np.savetxt(path, table, "%d", ",", header=",".join([*COLUMNS, "x", "label"]), comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[500_000, 50_000_000])
    parser.add_argument("--steps", type=int, default=960)
    parser.add_argument("--set", action="append", default=[], help="As for dtrain launch.")
    options = parser.parse_args()
    settings = "cluster.nservers_per_group=4", *options.set

    def step_ms(job: str) -> float:
        return launch(job, *settings, steps=options.steps).step_ms

    with tempfile.TemporaryDirectory() as folder:
        write_records(path := Path(folder, "clicks.csv"))
        jobs = {
            rows: JOB.format(path=path, batch=BATCH, columns=COLUMNS, rows=rows, width=WIDTH)
            for rows in options.rows
        }
        steps_ms = alternate({rows: partial(step_ms, job) for rows, job in jobs.items()}, 3)
        # Watching slows a job, so its memory comes from a launch of its own.
        runs = {
            rows: launch(job, *settings, steps=options.steps // 4, watch="rss")
            for rows, job in jobs.items()
        }
    lines, first = [], statistics.median(steps_ms[options.rows[0]])
    for rows, watched in runs.items():
        peaks = {name: max(used) / 1e6 for name, used in watched.memory.items()}
        lines.append(
            [
                f"{rows:,}",
                f"{rows * WIDTH * 4 / 1e6:,.0f}",
                summary(steps_ms[rows]),
                f"{statistics.median(steps_ms[rows]) / first:.2f}",
                f"{watched.lines[-1]['bytes_per_step']:,}",
                f"{max(mb for name, mb in peaks.items() if name.startswith('worker')):,.0f}",
                f"{sum(mb for name, mb in peaks.items() if name.startswith('server')):,.0f}",
                f"{watched.peak_memory / 1e6:,.0f}",
            ]
        )
    times = ["rows", "table, MB", "step, ms", "ratio", "bytes per step"]
    print_table([*times, "largest worker, MB", "all servers, MB", "all processes, MB"], lines)


if __name__ == "__main__":
    main()
