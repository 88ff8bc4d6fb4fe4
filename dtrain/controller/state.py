"""What the launcher decides: events in, actions out. It touches no process, file or clock.

A job runs as a series of generations, and the first start is a recovery from nothing:

    MUSTERING -> JOINING -> PREPARING -> TRAINING
        ^-------------- HALTING <-- any fault

A fault halts every process. The next generation begins at the step that the servers can still
serve or, if one of them has lost its state, at the newest checkpoint.

Training runs on while a validation is scored. If that ends the job early, its step is saved, and
a last generation runs the test from that checkpoint.

Several worker groups repeat nothing, and go on from the newest step that a server has. None of
them ever holds the final params, so their last evaluations also take a generation of their own.
"""

from enum import Enum, auto

from dtrain.controller import events
from dtrain.controller.checkpoint_schedule import CheckpointSchedule
from dtrain.controller.events import Action, Event, Fault, Roster
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.topology import SERVER, Process


class Phase(Enum):
    MUSTERING = auto()
    JOINING = auto()
    PREPARING = auto()
    TRAINING = auto()
    HALTING = auto()
    OVER = auto()


class ControllerState:
    def __init__(self, job: JobProto, reported: events.Reported, saved: int | None) -> None:
        self.job, self.reported = job, reported
        self.is_asynchronous = job.cluster.nworker_groups > 1
        self.phase, self.generation, self.step = Phase.MUSTERING, 0, 0
        self.roster = Roster((), ())
        self.running: set[Process] = set()
        self.dying: set[Process] = set()
        self.awaited: set[Process] = set()  # To join, or to halt.
        self.halted_at: dict[Process, int] = {}
        self.cuts: CheckpointSchedule | None = (
            None  # None while the servers have no state to go on from.
        )
        self.saved = saved  # The step of the newest checkpoint.
        self.wants_checkpoint = self.stopping = self.is_disturbed = False
        self.causes: list[str] = []  # Since the job last trained.
        self.first_cause = ""  # Since it last got further than ever.
        self.restarts, self.furthest, self.got_to = 0, -1, 0
        self.failure: str | None = None

    def begin(self) -> list[Action]:
        return [events.Muster(restore=True)]

    def handle(self, event: Event) -> list[Action]:
        if self.phase is Phase.OVER:
            return []
        actions = self._note(event) + self._cut()
        if end := self._end():
            self.phase = Phase.OVER
            return [end]
        return actions + self._proceed()

    def _note(self, event: Event) -> list[Action]:
        match event:
            case Fault():
                return self._on_fault(event)
            case events.Mustered():
                return self._on_mustered(event)
            case events.Prepared(self.generation) if self.phase is Phase.PREPARING:
                return self._start()
            case events.Joined(process, self.generation) if self.phase is Phase.JOINING:
                self.awaited.discard(process)
            case events.Halted(process, self.generation, step) if self.phase is Phase.HALTING:
                self.awaited.discard(process)
                self.halted_at[process] = step
            case events.Gone(process):
                self.dying.discard(process)
            case events.Reported():
                self.reported = event
            case events.Reached() | events.Held() | events.Saved():
                if isinstance(event, events.Saved) and event.is_written:
                    self.saved = event.step
                if self.cuts:
                    self.cuts.note(event)
            case events.CheckpointWanted():
                self.wants_checkpoint = True
            case events.StopWanted():
                self.stopping = True
            case events.Shortened() if self.cuts:
                self.cuts.shorten()
        return []

    def _on_fault(self, fault: Fault) -> list[Action]:
        lost = self.running.intersection(fault.processes)
        if fault.processes and not lost and not fault.loses_reports:
            return []  # It is known already.
        self.causes.append(fault.cause)
        if fault.is_final and not self._is_overrun:  # Steps past the end may fail as they like.
            self.failure = self.failure or fault.cause
        if fault.loses_reports or any(process.role == SERVER for process in lost):
            self.cuts = None
        self.running -= lost
        self.dying |= lost
        self.awaited -= lost
        actions: list[Action] = [events.Kill(process) for process in sorted(lost)]
        if self.phase is Phase.MUSTERING:
            self.is_disturbed = True
        elif self.phase is not Phase.HALTING:
            actions += self._halt()
        return actions

    @property
    def _is_overrun(self) -> bool:
        """Whether the processes are past evaluating the last step."""
        if self.is_asynchronous and self.step < self.job.train_steps == self.saved:
            return True
        return self.cuts is not None and self.cuts.is_overrun

    def _halt(self) -> list[Action]:
        self.phase, self.awaited, self.halted_at = Phase.HALTING, set(self.running), {}
        return [events.Halt(process, self.generation) for process in sorted(self.running)]

    def _proceed(self) -> list[Action]:
        if self.awaited or self.dying or self.failure:
            return []
        if self.phase is Phase.JOINING:
            self.phase = Phase.PREPARING
            return [events.Prepare(self.generation, keep=self.cuts is not None)]
        if self.phase is Phase.TRAINING and self._is_overrun and self.saved == self.job.train_steps:
            return self._halt()
        if self.phase is not Phase.HALTING:
            return []
        if self._is_overrun:
            self.phase, self.cuts = Phase.MUSTERING, self.cuts if self.is_asynchronous else None
            return [events.Muster(restore=self.cuts is None)]
        self.got_to = max([self.got_to, *self.halted_at.values()])
        if (progress := max(self.got_to, self.saved or 0)) > self.furthest:
            self.furthest, self.restarts, self.first_cause = progress, 0, self.causes[0]
        self.restarts += 1
        if self.restarts > (allowed := self.job.cluster.max_restarts):
            tries = f"\nThe job got no further in {allowed} restarts." if allowed else ""
            self.failure = self.first_cause + tries
            return self.handle(self.reported)
        self.phase = Phase.MUSTERING
        return [events.Muster(restore=self.cuts is None)]

    def _on_mustered(self, event: events.Mustered) -> list[Action]:
        if event.roster:
            self.roster, self.running, self.dying = event.roster, set(), set()
        if event.origin is not None:
            self.cuts, self.step = None, event.origin
            self.saved = event.origin if event.is_saved else None
        if self.is_disturbed:
            self.phase, self.is_disturbed = Phase.HALTING, False
            return []
        if self.cuts:
            served = [self.halted_at[server] for server in self.roster.keepers]
            self.step = min(*served, self.reported.trained, self.job.train_steps)
            if self.is_asynchronous:
                self.step = max(served, default=self.step)
        missing = [process for process in self.roster.processes if process not in self.running]
        self.running.update(missing)
        self.phase, self.awaited = Phase.JOINING, set(self.running)
        self.generation += 1
        join = events.Join(self.generation, self.step, keep=self.cuts is not None)
        return [*map(events.Spawn, missing), join]

    def _start(self) -> list[Action]:
        redone = int(not self.is_asynchronous) if self.cuts else max(self.got_to - self.step, 0)
        start = events.Start(self.step, tuple(self.causes), redone)
        self.cuts = self.cuts or CheckpointSchedule(self.job, self.roster.keepers, self.step)
        self.phase, self.causes, self.got_to = Phase.TRAINING, [], self.step
        return [start]

    def _cut(self) -> list[Action]:
        if not (cuts := self.cuts):
            return []
        actions: list[Action] = []
        is_due = self.wants_checkpoint and cuts.agreed <= cuts.passed and not cuts.is_saving
        if cuts.is_free and (self.stopping or is_due):
            self.wants_checkpoint = False
            actions += cuts.hold()
        return actions + cuts.advance(self.reported, self.saved, self.stopping)

    def _end(self) -> events.End | None:
        last = self.job.train_steps
        if self.saved == last and self.reported.evaluated >= last:
            return events.End(is_finished=True)
        if self.failure:
            # The servers may hold a checkpoint that is worth finishing.
            is_saving = self.cuts and (self.cuts.is_saving or self.awaited & set(self.cuts.servers))
            return None if is_saving else events.End(False, self.failure)
        if self.stopping and (not self.cuts or self.saved == self.cuts.last_step):
            return events.End(is_finished=False)
        return None
