"""The time to LeNet's first step, and its memory over 10,000 steps."""

import os
import tempfile
from pathlib import Path

from measure import alternate, launch, print_table, summary
from nets import NETS, chain_job


def first_step_seconds(job: str, cache: str) -> float:
    run = launch(job, steps=1, env=os.environ | {"DTRAIN_CACHE_DIR": cache})
    return run.started_at + run.lines[0]["time"]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        job, caches = chain_job(Path(folder), *NETS["lenet"]), []

        def cold() -> float:
            caches.append(tempfile.mkdtemp(dir=folder))
            return first_step_seconds(job, caches[-1])

        times = alternate({"cold": cold, "warm": lambda: first_step_seconds(job, caches[-1])}, 3)
        print_table(["kernel cache", "first step, s"], [[k, summary(v)] for k, v in times.items()])
        memory = launch(job, steps=10_000, watch="rss").memory
    rows = [
        [name, *(f"{used[len(used) * tenth // 10] / 1e6:.1f}" for tenth in (1, 5, 9))]
        for name, used in memory.items()
    ]
    print_table(["resident MB", "at 10% of the run", "at 50%", "at 90%"], rows)


if __name__ == "__main__":
    main()
