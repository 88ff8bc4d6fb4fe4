"""Writes a run's metrics as TensorBoard's event files, with TensorBoard's own writer."""

from collections.abc import Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from dtrain.cluster.ledger import Line
from dtrain.report.record import Record, throughput

NOT_SCALARS = {"step", "time", "clock", "date", "seconds", "samples"}


class Events:
    """A folder for each phase, so that TensorBoard draws them on the same charts."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.writers: dict[str, EventFileWriter] = {}
        self.steps: dict[str, int] = {}  # The last that was written.

    def add(self, record: Record) -> None:
        """Write the lines that have not been written yet."""
        for phase in ("train", "validate", "test"):
            for line in record.phase(phase):
                if line["step"] > self.steps.get(phase, -1):
                    self._write(phase, line)

    def close(self) -> None:
        for writer in self.writers.values():
            writer.close()

    def _write(self, phase: str, line: Line) -> None:
        if phase not in self.writers:
            for old in (self.folder / phase).glob("events.out.tfevents.*"):
                old.unlink()
            self.writers[phase] = EventFileWriter(str(self.folder / phase), flush_secs=1)
            # A TensorBoard that has read the old files forgets them at this.
            start = SessionLog(status=SessionLog.START)
            self.writers[phase].add_event(Event(wall_time=line["date"], session_log=start))
        event = Event(wall_time=line["date"], step=line["step"])
        for name, value in _scalars(line):
            event.summary.value.add(tag=name, simple_value=value)
        self.writers[phase].add_event(event)
        self.steps[phase] = line["step"]


def _scalars(line: Line) -> Iterator[tuple[str, float]]:
    for name, value in line.items():
        if name not in NOT_SCALARS and isinstance(value, int | float):
            yield name, value
    if "seconds" in line:
        yield "samples_per_second", throughput([line])
    for layer, figures in line.get("losses", {}).items():
        for name, value in figures.items():
            yield f"{name}/{layer}", value
