"""Store what the installed dtrain writes and answers, for tests/compatibility.

Run it with the interpreter of the release. It uses only the commands and the public API.
"""

import argparse
import contextlib
import csv
import json
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

import dtrain
from dtrain import nn

SCRIPTS = Path(__file__).resolve().parent
TESTS = SCRIPTS.parent / "tests" / "compatibility"
DTRAIN = [sys.executable, "-m", "dtrain"]
DEADLINE = 300
INTERRUPTED = 130
TEXT_SUFFIXES = ".conf", ".csv", ".json", ".jsonl", ".svg"
CLASSES = "setosa", "öland 10", "öland 2"  # Not ASCII, and not in natural order.
CLUSTERS = {
    "one": "",
    "two": "nworkers_per_group: 2\nnservers_per_group: 2\n",
    "groups": "nworker_groups: 2\nnserver_groups: 2\nsync_freq: 2\n",
}
# By job: its cluster, the input to predict, and the step that a resumed run ends at.
FINISHED_JOBS = {
    "dense": ("two", "data/test.csv", 12),
    "sparse": ("two", "data/clicks.csv", 12),
    "user_code": ("one", "converted/table-lmdb/val", 12),
    "groups": ("groups", "converted/table-kvfile/val", 80),
    "images": ("two", "converted/images-kvfile/val", 12),
}


def command(*arguments: str) -> str:
    done = subprocess.run(
        [*DTRAIN, *arguments], stdout=subprocess.PIPE, check=True, timeout=DEADLINE
    )
    return done.stdout.decode()


def write_csv(path: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    with Path(path).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def write_data() -> None:
    random = np.random.default_rng(0)
    Path("data").mkdir()
    centres = random.uniform(3, 7, (len(CLASSES), 4))
    for name, count in ("train", 45), ("test", 9):
        labels = random.permutation(count) % len(CLASSES)
        values = (centres[labels] + random.normal(size=(count, 4))).round(2)
        rows = ([*row, CLASSES[label]] for row, label in zip(values, labels, strict=True))
        write_csv(f"data/{name}.csv", ["length", "width", "height", "mass", "species"], rows)

    users, sites = random.integers(20, size=30), random.integers(8, size=30)
    prices = random.uniform(0, 2, 30).round(2)
    names = [f"site{site}.example" for site in sites]
    clicks = zip(users, names, prices, (users + sites) % 2, strict=True)
    write_csv("data/clicks.csv", ["user", "site", "price", "clicked"], clicks)

    for name in "cat", "dog 10", "dog 2":
        (folder := Path("photos", name)).mkdir(parents=True)
        pattern = random.uniform(0, 120, (6, 6, 3))
        for number in range(8):
            pixels = pattern + random.uniform(0, 135, pattern.shape)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")

    records = random.normal(size=(24, 3)).astype(np.float32)
    np.savez("data/arrays.npz", x=records, y=np.tanh(records @ random.normal(size=(3, 2))))


def record_converted(name: str, source: str, to: str) -> dict[str, Any]:
    """Convert the source, and keep its records as a net reads them."""
    folder = f"converted/{name}"
    command("data", "convert", source, folder, "--to", to, "--validation", "0.25")
    records = nn.records(
        f"{folder}/train",
        batchsize=4,
        mean_file=f"{folder}/mean.binaryproto",
        std_file=f"{folder}/std.binaryproto",
    )
    job = str(nn.Job(nn.softmax_loss(nn.linear(records, 3)), train_steps=1))
    net, splits = dtrain.Net(job), {split: f"{folder}/{split}" for split in ("train", "val")}
    read = {split: net.predict(path, layer="data") for split, path in splits.items()}
    save_file(read, f"expected/{name}.safetensors")
    losses = {split: net.evaluate(path)["loss"] for split, path in splits.items()}
    return {"job": job, "classes": net.classes, "losses": losses}


def launch_arguments(name: str, cluster: str) -> list[str]:
    return ["launch", f"jobs/{cluster}.cluster", f"jobs/{name}.conf", "--workspace", f"runs/{name}"]


def answers(name: str, source: str) -> dict[str, Any]:
    workspace = f"runs/{name}"
    command("predict", workspace, source, "--output", f"expected/{name}.csv")
    return {
        "input": source,
        "classes": dtrain.load(workspace).classes,
        "eval": json.loads(command("eval", workspace, source, "--json")),
    }


@contextlib.contextmanager
def resumed_copy(name: str) -> Iterator[None]:
    """Resume inside this block. Its last checkpoint is kept, and the workspace is put back."""
    workspace = Path("runs", name)
    shutil.copytree(workspace, "before")
    yield
    step = json.loads(command("status", str(workspace), "--json"))["step"]
    last = workspace / "checkpoints" / f"step-{step}"
    shutil.copytree(last, f"expected/{name}-resumed", ignore=shutil.ignore_patterns("*.json"))
    shutil.copy(workspace / "metrics.jsonl", f"expected/{name}-resumed")
    shutil.rmtree(workspace)
    Path("before").rename(workspace)


def record_finished(name: str, cluster: str, source: str, last_step: int) -> dict[str, Any]:
    command(*(launch := launch_arguments(name, cluster)))
    resume = [*launch, "--resume", "--set", f"train_steps={last_step}"]
    with resumed_copy(name):
        command(*resume)
    return answers(name, source) | {"resume": resume, "repeats": cluster != "groups"}


def record_stopped() -> dict[str, Any]:
    """A run with a `--set` that got Ctrl-C, and so has a checkpoint but no model."""
    launch = [*launch_arguments("stopped", "one"), "--set", "updater.learning_rate.base_lr=0.002"]
    metrics, deadline = Path("runs/stopped/metrics.jsonl"), time.monotonic() + DEADLINE
    with subprocess.Popen([*DTRAIN, *launch]) as process:
        while not (metrics.exists() and metrics.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.002)
        process.send_signal(signal.SIGINT)
    if process.returncode != INTERRUPTED:
        sys.exit("jobs/stopped.conf was not stopped on its way. Raise its train_steps.")
    with resumed_copy("stopped"):
        command(*launch, "--resume")
    return answers("stopped", "data/test.csv") | {"resume": [*launch, "--resume"], "repeats": True}


def record_arrays() -> dict[str, Any]:
    """A regression that was composed in Python, and launched on arrays."""
    records = nn.input(3, batchsize=8)
    loss = nn.euclidean_loss(nn.linear(nn.tanh(nn.linear(records, 4)), 2), records)
    updater = {"type": "kRMSProp", "rmsprop_conf": {"rho": 0.9}}
    job = nn.Job(loss, train_steps=6, disp_freq=3, checkpoint_seconds=0, updater=updater)
    Path("jobs/arrays.conf").write_text(str(job))
    arrays = np.load("data/arrays.npz")
    options = {"data": (arrays["x"], arrays["y"]), "workspace": "runs/arrays"}
    dtrain.launch(job, **options)
    settings = {"train_steps": 12}
    with resumed_copy("arrays"):
        dtrain.launch(job, **options, resume=True, settings=settings)
    return answers("arrays", "data/arrays.npz") | {"settings": settings, "repeats": True}


def record() -> None:
    shutil.copytree(TESTS / "jobs", "jobs")
    for name, text in CLUSTERS.items():
        Path(f"jobs/{name}.cluster").write_text(text)
    Path("expected").mkdir()
    write_data()
    converted = {
        f"{kind}-{to}": record_converted(f"{kind}-{to}", source, to)
        for kind, source in (("table", "data/train.csv"), ("images", "photos"))
        for to in ("lmdb", "kvfile")
    }
    runs = {name: record_finished(name, *how) for name, how in FINISHED_JOBS.items()}
    runs |= {"stopped": record_stopped(), "arrays": record_arrays()}
    index = json.dumps({"converted": converted, "runs": runs}, indent=1)
    Path("expected/index.json").write_text(index + "\n")
    with Path("interface.json").open("w") as file:
        subprocess.run([sys.executable, SCRIPTS / "describe_interface.py"], stdout=file, check=True)


def require_anonymous(folder: Path) -> None:
    private = {socket.gethostname(), sys.prefix, str(SCRIPTS.parent), f"{Path.home()}/"}
    for path in (path for path in folder.rglob("*") if path.suffix in TEXT_SUFFIXES):
        for text in private - {"localhost"}:
            if re.search(rf"(?<!\w){re.escape(text)}\b", path.read_text("utf-8")):
                sys.exit(f'{path.relative_to(folder)} holds "{text}", so nothing was stored.')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the release's version or commit, which names its folder")
    target = TESTS / "releases" / parser.parse_args().name
    if target.exists():
        sys.exit(f"{target} exists, and a stored release never changes.")
    # A workspace remembers where it was launched, so that must be a folder which says nothing.
    with tempfile.TemporaryDirectory(prefix="dtrain-", dir="/tmp") as scratch:
        with contextlib.chdir(scratch):
            record()
        unwanted = shutil.ignore_patterns("logs", "photos", "__pycache__")
        kept = shutil.copytree(scratch, Path(scratch, "kept"), ignore=unwanted)
        require_anonymous(kept)
        shutil.copytree(kept, target)


if __name__ == "__main__":
    main()
