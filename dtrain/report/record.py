"""A run as its workspace records it. No user code is run, and no data is opened."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dtrain.cluster.ledger import Line
from dtrain.cluster.recorder import FORMAT_VERSION
from dtrain.cluster.workspace import Workspace
from dtrain.errors import InputError
from dtrain.plan.hosts import Process


class Member(NamedTuple):
    """A worker or server, over the steps that were timed."""

    process: Process
    host: str
    cores: int  # Of its host.
    steps: int
    seconds: dict[str, float]  # By kind of work.
    sent_bytes: dict[str, int]  # By receiver.
    peak_memory_bytes: int = 0


@dataclass(frozen=True)
class Record:
    """Lines gain `date`, and `clock`: the seconds of all launches so far. So do recoveries.

    A train line also has `seconds`: the time since the one before it, or since training began.
    """

    root: Path
    name: str
    status: dict[str, Any]
    lines: list[Line]
    recoveries: list[Line]
    members: list[Member]
    layers: list[dict[str, Any]]
    micro_batches: int
    confusion: dict[str, dict[str, Any]]  # By phase.

    def phase(self, name: str) -> list[Line]:
        return [line for line in self.lines if line["phase"] == name]


def read_record(root: Path) -> Record:
    workspace = Workspace(root)
    with refusing_damage(root):
        status = workspace.status()
        kept = json.loads(workspace.activity.read_bytes()) if workspace.activity.exists() else {}
        if kept.get("format_version", 0) > FORMAT_VERSION:
            raise InputError(f"{root} was written by a later dtrain. Upgrade dtrain to read it.")
        lines, recoveries = _whole_lines(workspace.metrics), _whole_lines(workspace.recoveries)
        set_clock(lines, recoveries, kept.get("launches") or [{"step": 0}])
        members = [
            Member(Process(each["role"], each["index"]), *(each[f] for f in Member._fields[1:]))
            for each in kept.get("processes", [])
        ]
        plan = kept.get("plan", {})
        return Record(
            root,
            kept.get("name") or root.resolve().name,
            status,
            lines,
            recoveries,
            members,
            plan.get("layers", []),
            plan.get("micro_batches", 1),
            kept.get("confusion", {}),
        )


@contextmanager
def refusing_damage(root: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{root} is damaged: {error!r}. Copy the whole workspace again.") from None


def set_clock(lines: list[Line], recoveries: list[Line], launches: list[dict[str, Any]]) -> None:
    """Each launch counts time from 0. This lays them end to end."""
    owned: list[list[Line]] = [[] for _ in launches]
    for line in lines:  # A launch replaces the lines that come after its first step.
        owners = (n for n, launch in enumerate(launches) if launch["step"] < line["step"])
        owned[max(owners, default=0)].append(line)
    cuts = [launch.get("earlier_recoveries", 0) for launch in launches] + [len(recoveries)]
    offset = 0.0
    for number, launch in enumerate(launches):
        events = owned[number] + recoveries[cuts[number] : cuts[number + 1]]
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


def _whole_lines(path: Path) -> list[Line]:
    lines = []
    for text in path.read_bytes().splitlines() if path.exists() else []:
        with suppress(ValueError):  # The launcher may be half way through a line.
            lines.append(json.loads(text))
    return lines
