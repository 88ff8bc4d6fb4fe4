"""What a launcher writes to its workspace, besides checkpoints."""

import json
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from dtrain.cluster.checkpoint import MODEL, sync
from dtrain.cluster.description import write_description
from dtrain.cluster.ledger import Line
from dtrain.cluster.workspace import Workspace
from dtrain.config.load import cluster_text, job_text
from dtrain.data.replacing import drafted
from dtrain.net.model import Model
from dtrain.plan.hosts import Process
from dtrain.proto.job_pb2 import JobProto

# A larger model shares its file with the last checkpoint.
LARGEST_COPY = 256 << 20


class Journal:
    def __init__(self, workspace: Workspace, job: JobProto, first_step: int) -> None:
        """Until `begin`, an earlier run's files stay as they are, in case this one is refused."""
        self.workspace, self.job = workspace, job
        path = workspace.status_file
        self._earlier_status = (
            path.read_bytes() if workspace.has_results() and path.exists() else b""
        )
        self.status: dict[str, Any] = {}
        self._unwritten = b""
        self.update_status(
            state="starting", step=first_step, train_steps=job.train_steps, processes=[]
        )
        workspace.logs.mkdir(exist_ok=True)
        kept = [line for line in self._read_metrics() if 0 < first_step >= line["step"]]
        self.validations = {n["step"]: n for n in kept if n["phase"] == "validate"}
        self.recorded = {(line["phase"], line["step"]) for line in kept}
        self._kept = kept

    def begin(self, model: Model) -> None:
        """Training starts. Metrics of later steps go, since those will be done again."""
        self._earlier_status = b""
        for path, text in (
            (self.workspace.job, job_text(self.job)),
            (self.workspace.cluster, cluster_text(self.job)),
            (self.workspace.metrics, "".join(json.dumps(line) + "\n" for line in self._kept)),
        ):
            with drafted(path) as draft:
                draft.write_text(text, "utf-8")
        write_description(self.workspace, self.job, model)

    def fail(self, error: str) -> None:
        if self._earlier_status:
            self.status = json.loads(self._earlier_status) | {"processes": None}
            self.update_status(processes=[])
        else:
            self.update_status(state="failed", error=error, processes=[])

    def add_line(self, line: Line) -> None:
        if line["phase"] == "validate":
            self.validations.setdefault(line["step"], line)
        if (line["phase"], line["step"]) not in self.recorded:
            self._unwritten += _encoded(line)
            with suppress(OSError):  # A full disk may be free again for the next line.
                self.flush()

    def flush(self) -> None:
        with self.workspace.metrics.open("ab", buffering=0) as file:
            while self._unwritten:
                self._unwritten = self._unwritten[file.write(self._unwritten) :]

    def add_recovery(self, recovery: Line) -> None:
        self._append(self.workspace.recoveries, _encoded(recovery))
        self.update_status(recoveries=self.status.get("recoveries", 0) + 1)

    def add_log(self, process: Process, text: bytes) -> None:
        self._append(self.workspace.log(*process), text)

    def update_status(self, **fields: Any) -> None:
        if (status := self.status | fields) != self.status:
            self.status = status
            with suppress(OSError), drafted(self.workspace.status_file) as draft:
                draft.write_text(json.dumps(status) + "\n")

    def write_trace(self, trace: dict[str, Any]) -> None:
        with drafted(self.workspace.trace) as draft:
            draft.write_text(json.dumps(trace, separators=(",", ":")))

    def publish_model(self, step: int) -> None:
        saved = self.workspace.checkpoint(step) / MODEL
        with drafted(self.workspace.model) as draft:
            draft.unlink(missing_ok=True)  # A killed launcher may have left a link.
            if saved.stat().st_size > LARGEST_COPY:
                with suppress(OSError):  # Some file systems have no hard links.
                    draft.hardlink_to(saved)
            if not draft.exists():
                shutil.copyfile(saved, draft)
            sync(draft)

    def _append(self, path: Path, text: bytes) -> None:
        with suppress(OSError), path.open("ab") as file:  # No log is worth ending the job for.
            file.write(text)

    def _read_metrics(self) -> Iterator[Line]:
        self.workspace.metrics.touch()
        for text in self.workspace.metrics.read_bytes().splitlines():
            with suppress(ValueError):  # A killed launcher may have left half a line.
                yield json.loads(text)


def _encoded(line: Line) -> bytes:
    return json.dumps(line).encode() + b"\n"
