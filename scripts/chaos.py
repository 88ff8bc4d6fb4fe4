"""Kills and freezes random processes of real jobs, and compares each with an undisturbed twin."""

import argparse
import json
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

STEPS, DEADLINE = 1500, 600
HYBRID = [f"neuralnet.layer.{name}.partition_dim=1" for name in ("fc1", "relu")]
PLANS = {
    "data-parallel": [],
    "hybrid": HYBRID,
    "hybrid in frames": [*HYBRID, "cluster.share_memory=false", "micro_batches=2"],
}
SETTINGS = [
    f"train_steps={STEPS}",
    "neuralnet.layer.data.store_conf.batchsize=16",
    "disp_freq=10",
    "checkpoint_freq=20",
    "cluster.heartbeat_timeout=2",
    "cluster.max_restarts=100",
]


def launch(folder: Path, name: str, settings: list[str]) -> subprocess.Popen:
    flags = [word for setting in (*SETTINGS, *settings) for word in ("--set", setting)]
    command = [sys.executable, "-m", "dtrain", "launch", "cluster.conf", "job.conf"]
    with (folder / f"{name}.out").open("w") as output:
        return subprocess.Popen(
            [*command, "--workspace", name, *flags], cwd=folder, stdout=output, stderr=output
        )


def moment(workspace: Path) -> str:
    with suppress(FileNotFoundError):
        state = json.loads((workspace / "status.json").read_text())["state"]
        is_saving = (workspace / "checkpoints/.partial").exists()
        return "checkpointing" if state == "running" and is_saving else state
    return "starting"


def harass(launcher: subprocess.Popen, workspace: Path, count: int, rng: random.Random):
    """Strike at random moments. Gives what was done, and every process that was seen."""
    blows, seen, root = [], set(), psutil.Process(launcher.pid)
    while len(blows) < count and launcher.poll() is None:
        wanted = rng.choice(["running", "running", "checkpointing", None])  # None: in a recovery.
        wanted, began = (wanted if blows else "starting"), time.monotonic()
        while (
            wanted
            and moment(workspace) not in (wanted, "finished")
            and time.monotonic() - began < 8
        ):
            time.sleep(0.001)
        time.sleep(0 if wanted == "checkpointing" else rng.uniform(0, 0.4))
        with suppress(psutil.Error, IndexError):
            seen.update(processes := root.children(recursive=True))
            victim, how = rng.choice(processes), rng.choice(["SIGKILL"] * 3 + ["SIGSTOP"])
            role = next((r for r in ("worker", "server") if r in victim.cmdline()), "agent")
            when = moment(workspace)
            victim.send_signal(getattr(signal, how))
            blows.append((role, how, when))
    while launcher.poll() is None and time.monotonic() - began < DEADLINE:
        with suppress(psutil.Error):
            seen.update(root.children(recursive=True))
        time.sleep(0.1)
    return blows, seen


def complaints(run: Path, twin: Path, status: int | None, seen: set) -> list[str]:
    if status != 0:
        return [f"ended with {status}: {run.with_suffix('.out').read_text()[-2000:]}"]
    found = []
    if (run / "model.safetensors").read_bytes() != (twin / "model.safetensors").read_bytes():
        found.append("the model differs")
    steps = [
        [(line["phase"], line["step"]) for line in map(json.loads, lines)]
        for lines in ((each / "metrics.jsonl").read_text().splitlines() for each in (run, twin))
    ]
    if steps[0] != steps[1]:
        found.append("the metrics have other lines")
    for process in psutil.wait_procs(seen, timeout=2)[1]:
        if process.status() != psutil.STATUS_ZOMBIE:
            found.append(f"pid {process.pid} is left")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=120)
    parser.add_argument("--seed", type=int, default=0)
    arguments, blows, runs = parser.parse_args(), [], 0
    rng = random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.run(
            [sys.executable, "-m", "dtrain", "init", folder], stdout=subprocess.DEVNULL, check=True
        )
        while len(blows) < arguments.faults:
            plan = list(PLANS)[runs % len(PLANS)]
            twin, run = folder / plan, folder / f"run-{runs}"
            if not twin.exists() and launch(folder, twin.name, PLANS[plan]).wait():
                sys.exit(twin.with_suffix(".out").read_text())
            launcher = launch(folder, run.name, PLANS[plan])
            try:
                done, seen = harass(launcher, run, min(20, arguments.faults - len(blows)), rng)
                if found := complaints(run, twin, launcher.poll(), seen):
                    sys.exit(f"{plan}, after {done}: {'; '.join(found)}")
            finally:
                launcher.kill()
            print(f"{plan}: {len(done)} faults, the same bits", flush=True)
            blows, runs = blows + done, runs + 1
    for column in zip(*blows, strict=True):
        print(", ".join(f"{count} {kind}" for kind, count in Counter(column).most_common()))


if __name__ == "__main__":
    main()
