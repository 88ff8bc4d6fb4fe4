"""What the conductor is told, and what it asks for."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from dtrain.ps.topology import Process


class Roster(NamedTuple):
    """The processes of one plan."""

    processes: tuple[Process, ...]
    keepers: tuple[Process, ...]  # The servers that have changing chunks.


class Mustered(NamedTuple):
    """Every host has an agent."""

    roster: Roster | None  # Given if the plan is new; then no process runs.
    origin: int | None  # Given if the servers are to be loaded: the step of their params.
    is_saved: bool = False  # Whether the origin is a checkpoint.


class Joined(NamedTuple):
    process: Process
    generation: int


class Prepared(NamedTuple):
    """The processes can reach each other, and the servers have their params."""

    generation: int


class Fault(NamedTuple):
    cause: str
    processes: Sequence[Process] = ()  # Those that are dead, or must not go on.
    loses_reports: bool = False  # What they had sent may never arrive.
    is_final: bool = False


class Gone(NamedTuple):
    """The process can no longer touch memory that others use."""

    process: Process


class Halted(NamedTuple):
    process: Process
    generation: int
    step: int


class Reported(NamedTuple):
    """How far the metrics are whole."""

    trained: int  # All lines up to this step, except perhaps its own evaluations.
    evaluated: int  # All lines up to this step.


class Reached(NamedTuple):
    server: Process
    step: int


class Held(NamedTuple):
    server: Process
    step: int


class Saved(NamedTuple):
    step: int
    is_written: bool


class CheckpointWanted(NamedTuple):
    pass


class StopWanted(NamedTuple):
    pass


class Shortened(NamedTuple):
    """The job's train_steps has fallen to the step of the validation that has just ended."""


Event: TypeAlias = (
    Mustered
    | Joined
    | Prepared
    | Fault
    | Gone
    | Halted
    | Reported
    | Reached
    | Held
    | Saved
    | CheckpointWanted
    | StopWanted
    | Shortened
)


class Muster(NamedTuple):
    """Start the agents that are missing, and plan again if a host is lost. Ends in Mustered."""

    restore: bool  # Find the newest checkpoint, even if the plan stays.


class Spawn(NamedTuple):
    process: Process


class Kill(NamedTuple):
    """Ends in Gone."""

    process: Process


class Join(NamedTuple):
    """Have every process open new sockets. Ends in Joined."""

    generation: int
    step: int
    keep: bool


class Prepare(NamedTuple):
    """Ends in Prepared."""

    generation: int
    keep: bool


class Start(NamedTuple):
    step: int
    causes: tuple[str, ...]  # Of the recovery that this ends, if any.
    steps_redone: int


class Halt(NamedTuple):
    """Ends in Halted."""

    process: Process
    generation: int


class Hold(NamedTuple):
    """Ends in Held."""

    server: Process


class Go(NamedTuple):
    server: Process
    last_step: int
    cut: int


class Save(NamedTuple):
    """Ends in Saved, unless a server is lost."""

    step: int
    is_last: bool
    only_if_best: bool


class End(NamedTuple):
    is_finished: bool
    failure: str | None = None


Action: TypeAlias = Muster | Spawn | Kill | Join | Prepare | Start | Halt | Hold | Go | Save | End
