"""Real launches, timed from their metrics and watched from outside."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil

LINES, WARM_UP_LINES = 12, 2


@dataclass
class Launch:
    lines: list[dict]
    started_at: float  # Seconds from the command to the zero of the lines' times.
    memory: dict[str, list[int]]  # By process, sampled while it ran.
    peak_memory: int  # Of the launcher and all its descendants together.

    @property
    def step_ms(self) -> float:
        return 1e3 * statistics.median(
            (later["time"] - earlier["time"]) / (later["step"] - earlier["step"])
            for earlier, later in pairwise(self.lines[WARM_UP_LINES - 1 :])
        )


def launch(
    job: str, *settings: str, steps: int, env=None, watch: str | None = None, prefix=()
) -> Launch:
    """Train on 2 workers and 2 servers, unless the settings say otherwise.

    `watch` names a field of psutil's memory_full_info to sample, which slows the job.
    `prefix` comes before the command.
    """
    defaults = (
        "cluster.nworkers_per_group=2",
        "cluster.nservers_per_group=2",
        f"train_steps={steps}",
        f"disp_freq={max(1, steps // LINES)}",
    )
    flags = [word for setting in (*defaults, *settings) for word in ("--set", setting)]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as errors:
        Path(folder, "job.conf").write_text(job)
        workspace, memory, totals = Path(folder, "run"), defaultdict(list), [0]
        command = [sys.executable, "-m", "dtrain", "launch", "job.conf", "--workspace", workspace]
        began = time.time()
        process = subprocess.Popen(
            [*prefix, *command, *flags],
            cwd=folder,
            stdout=errors,
            stderr=errors,
            env=env,
        )
        while watch and process.poll() is None:
            _sample_memory(workspace, watch, memory)
            totals.append(tree_memory([process.pid], watch))
            time.sleep(0.1)
        if process.wait():
            errors.seek(0)
            sys.exit(errors.read())
        metrics = workspace / "metrics.jsonl"
        lines = [json.loads(line) for line in metrics.read_text().splitlines()]
        started_at = metrics.stat().st_mtime - lines[-1]["time"] - began
        trained = [line for line in lines if line["phase"] == "train"]
        return Launch(trained, started_at, memory, max(totals))


def _sample_memory(workspace: Path, field: str, memory: dict[str, list[int]]) -> None:
    with suppress(FileNotFoundError, psutil.Error):
        status = json.loads((workspace / "status.json").read_text())
        for entry in status["processes"] if status["state"] == "running" else ():
            used = getattr(psutil.Process(entry["pid"]).memory_full_info(), field)
            memory[f"{entry['role']} {entry['index']}"].append(used)


def tree_memory(pids: list[int], field: str) -> int:
    """The sum over some processes and their descendants, or 0 if one ends meanwhile."""
    with suppress(psutil.Error):
        roots = [psutil.Process(pid) for pid in pids]
        tree = [each for root in roots for each in (root, *root.children(recursive=True))]
        return sum(getattr(process.memory_full_info(), field) for process in tree)
    return 0


def alternate(contenders: dict, rounds: int) -> dict[str, list[float]]:
    """Call each in turn, so that a slow spell of the machine falls on all."""
    results = defaultdict(list)
    for _ in range(rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return results


def summary(values: list[float]) -> str:
    return f"{statistics.median(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def print_table(header: list[str], rows: list[list]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print(flush=True)
