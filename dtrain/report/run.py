"""Reads a run from its workspace. No user code is run, and no data is opened."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dtrain.errors import InputError
from dtrain.ps.topology import Process
from dtrain.workspace.folder import Line, Workspace
from dtrain.workspace.stats import FORMAT_VERSION


class ProcessStats(NamedTuple):
    """The time, traffic and memory of a worker or server, over the steps that were timed."""

    process: Process
    host: str
    cores: int  # Of its host.
    steps: int
    seconds: dict[str, float]  # By kind of work.
    sent_bytes: dict[str, int]  # By receiver.
    peak_memory_bytes: int = 0


@dataclass(frozen=True)
class Run:
    """The status, metrics and statistics of a run.

    Metrics lines and recoveries gain `date`, and `clock`: the seconds of all launches so far. A
    train line also has `seconds`: the time since the one before it, or since training began.
    """

    root: Path
    name: str
    status: dict[str, Any]
    lines: list[Line]
    recoveries: list[Line]
    processes: list[ProcessStats]
    layers: list[dict[str, Any]]
    micro_batches: int
    confusion: dict[str, dict[str, Any]]  # By phase.
    notices: Sequence[str] = ()  # On damaged lines, which are left out.

    def phase(self, name: str) -> list[Line]:
        return [line for line in self.lines if line["phase"] == name]


def read_run(root: Path) -> Run:
    workspace = Workspace(root)
    status = workspace.status()
    # Counted first, since the launcher may add lines, or be half way through one.
    logs = workspace.metrics, workspace.recoveries
    written = {path: path.read_bytes().count(b"\n") if path.exists() else 0 for path in logs}
    lines, recoveries = workspace.metrics_lines(), workspace.recovery_lines()
    with refusing_damage(workspace.activity):
        kept = json.loads(workspace.activity.read_bytes()) if workspace.activity.exists() else {}
        if kept.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{root} was written by a later dtrain. Upgrade dtrain to read it.")
        set_clock(lines, recoveries, kept.get("launches") or [{"step": 0}])
        processes = [
            ProcessStats(
                Process(each["role"], each["index"]), *(each[f] for f in ProcessStats._fields[1:])
            )
            for each in kept.get("processes", [])
        ]
        plan, recoveries = kept.get("plan", {}), list(filter(None, recoveries))
        return Run(
            root,
            str(kept.get("name", "")) or root.resolve().name,
            status,
            lines,
            recoveries,
            processes,
            plan.get("layers", []),
            plan.get("micro_batches", 1),
            kept.get("confusion", {}),
            [
                f"Left out {count} damaged line(s) of {path}."
                for path, found in zip(logs, (lines, recoveries), strict=True)
                if (count := written[path] - len(found)) > 0
            ],
        )


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turn errors in unpacking a file's JSON, which may have any form, into an InputError."""
    try:
        yield
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise InputError(
            f"{path} is damaged: {type(error).__name__}: {error}. Copy the whole workspace again."
        ) from None


def set_clock(lines: list[Line], recoveries: list[Line], launches: list[dict[str, Any]]) -> None:
    """Each launch counts time from 0. This lays them end to end."""
    owned: list[list[Line]] = [[] for _ in launches]
    for line in lines:  # A launch replaces the lines that come after its first step.
        owners = (n for n, launch in enumerate(launches) if launch["step"] < line["step"])
        owned[max(owners, default=0)].append(line)
    bounds = [launch.get("earlier_recoveries", 0) for launch in launches] + [len(recoveries)]
    offset = 0.0
    for number, launch in enumerate(launches):
        events = owned[number] + list(filter(None, recoveries[bounds[number] : bounds[number + 1]]))
        for event in events:
            event["clock"] = offset + event["time"]
            event["date"] = launch.get("date", 0) + event["time"]
        offset = max((event["clock"] for event in events), default=offset)
        before = launch.get("trained_from", 0)
        for line in (line for line in owned[number] if line["phase"] == "train"):
            line["seconds"], before = line["time"] - before, line["time"]


def throughput(lines: list[Line]) -> float:
    """Samples a second over some train lines."""
    seconds = sum(line["seconds"] for line in lines)
    return sum(line["samples"] for line in lines) / seconds if seconds > 0 else 0.0
