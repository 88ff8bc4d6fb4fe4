"""The folder that holds a run, as anyone may look at it."""

import fcntl
import json
import os
import re
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dtrain.errors import InputError, RunError

STOP_SECONDS = 900
DESCRIPTION = "model.json"
# A lock of the open file: one of the process would go when any other code in it closed the file.
FLOCK = struct.Struct("hhqqi0q")
WHOLE_FILE = FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


class Workspace:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.job = root / "job.conf"
        self.cluster = root / "cluster.conf"
        self.metrics = root / "metrics.jsonl"
        self.model = root / "model.safetensors"
        self.recoveries = root / "recoveries.jsonl"
        self.trace = root / "trace.json"
        self.activity = root / "activity.json"
        self.picture = root / "placement.svg"
        self.report = root / "report.html"
        self.events = root / "tensorboard"
        self.logs = root / "logs"
        self.status_file = root / "status.json"
        self.stop_request = root / ".stop"
        self._lock = root / ".lock"

    def checkpoint(self, step: int) -> Path:
        return self.root / "checkpoints" / f"step-{step}"

    def checkpoint_steps(self) -> list[int]:
        """Newest first."""
        names = (path.name for path in self.checkpoint(0).parent.glob("step-*"))
        found = (re.fullmatch(r"step-([0-9]+)", name) for name in names)
        return sorted((int(match[1]) for match in found if match), reverse=True)

    def log(self, role: str, number: int) -> Path:
        return self.logs / f"{role}-{number}.log"

    def has_results(self) -> bool:
        has_metrics = self.metrics.exists() and self.metrics.stat().st_size > 0
        return has_metrics or self.model.exists() or bool(self.checkpoint_steps())

    def has_lock(self) -> bool:
        """Whether a launcher has ever taken this folder."""
        return self._lock.exists() and self.status_file.exists()

    def require_ours(self) -> None:
        """Refuse a folder in which a run would overwrite somebody's files."""
        if self._lock.exists() or self.status_file.exists() or self.checkpoint_steps():
            return
        for path in (self.job, self.cluster, self.metrics, self.model):
            if path.exists():
                raise InputError(
                    f"{self.root} is no workspace, and a run would overwrite {path}. "
                    "Choose another folder with --workspace."
                )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Own the workspace. The kernel lets go of the lock however the owner ends."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            file = self._lock.open("a")
        except OSError as error:
            raise InputError(
                f"cannot write the workspace {self.root}: {error.strerror}. "
                "Choose another folder with --workspace."
            ) from None
        with file:
            try:
                fcntl.fcntl(file, fcntl.F_OFD_SETLK, WHOLE_FILE)
            except (BlockingIOError, PermissionError):
                raise InputError(
                    f"a job is running in {self.root}. End it with `dtrain stop {self.root}`, "
                    "or choose another folder with --workspace."
                ) from None
            self.stop_request.unlink(missing_ok=True)
            try:
                yield
            finally:
                self.stop_request.unlink(missing_ok=True)

    def is_in_use(self) -> bool:
        with suppress(FileNotFoundError), self._lock.open() as file:
            holder = FLOCK.unpack(fcntl.fcntl(file, fcntl.F_OFD_GETLK, WHOLE_FILE))
            return bool(holder[0] != fcntl.F_UNLCK)
        return False

    def status(self) -> dict[str, Any]:
        in_use = self.is_in_use()
        if not self.status_file.is_file():
            if in_use:
                return {"state": "starting", "step": 0, "processes": []}
            raise InputError(f"{self.root} holds no run. Name the workspace that `launch` printed.")
        status: dict[str, Any] = json.loads(self.status_file.read_bytes())
        if not in_use and status["state"] in ("starting", "running", "recovering", "stopping"):
            status.update(state="killed", processes=[], stall=None)
        return status

    def stop(self) -> bool:
        """Ask the launcher to checkpoint and exit, and wait for it. False if none was running."""
        if not self.is_in_use():
            return False
        deadline = time.monotonic() + STOP_SECONDS
        self.stop_request.touch()
        while self.is_in_use():
            if time.monotonic() > deadline:
                raise RunError(f"the launcher in {self.root} has not stopped in {STOP_SECONDS} s.")
            time.sleep(0.05)
        return True
