"""The launcher's state machine: events in, actions out. It touches no process, file or clock.

A job runs as a series of generations, and the first start is a recovery from nothing:

    GATHERING -> JOINING -> PREPARING -> TRAINING
        ^-------------- HALTING <-- any fault

A fault halts every process. The next generation begins at the step that the servers can still
serve or, if one of them has lost its state, at the newest checkpoint.

Training runs on while a validation is scored. If that ends the job early, its step is saved, and
a last generation runs the test from that checkpoint.

Several worker groups repeat nothing, and go on from the newest step that a server has. None of
them ever holds the final params, so their last evaluations also take a generation of their own.
"""

from enum import Enum, auto

from dtrain.config.event_schedule import EventSchedule
from dtrain.controller import events
from dtrain.controller.checkpoint_schedule import CheckpointSchedule
from dtrain.controller.events import Action, Event, Fault, Membership
from dtrain.ps.topology import SERVER, Process


class Mode(Enum):
    """Where the current generation is in its life."""

    GATHERING = auto()
    JOINING = auto()
    PREPARING = auto()
    TRAINING = auto()
    HALTING = auto()
    OVER = auto()


class ControllerState:
    """The state machine of a run."""

    def __init__(
        self, schedule: EventSchedule, metrics: events.MetricsComplete, saved: int | None
    ) -> None:
        self.schedule, self.metrics = schedule, metrics
        self.is_asynchronous = schedule.job.cluster.nworker_groups > 1
        self.mode, self.generation, self.step = Mode.GATHERING, 0, 0
        self.membership = Membership((), ())
        self.running: set[Process] = set()
        self.dying: set[Process] = set()
        self.awaited: set[Process] = set()  # To join, or to halt.
        self.halted_at: dict[Process, int] = {}
        self.checkpoints: CheckpointSchedule | None = None  # None while the servers have no state.
        self.saved = saved  # The step of the newest checkpoint.
        self.wants_checkpoint = self.stopping = self.faulted_while_gathering = False
        self.has_started = self.is_aborted = False
        self.is_refused = False  # Whether it failed for good before it ever trained.
        self.exceptions: dict[str, int] = {}  # The step at which each was last raised.
        self.causes: list[str] = []  # Since the job last trained.
        self.first_cause = ""  # Since it last got further than ever.
        self.reached_step = 0  # The newest step that a process has halted at, since the last start.
        self.restarts, self.furthest_step = 0, -1  # The restarts since it first got that far.
        self.failure: str | None = None

    @property
    def last_step(self) -> int:
        """The job's train_steps, or less once it has stopped early."""
        return self.schedule.last_step

    def begin(self) -> Action:
        return events.GatherHosts(restore=True)

    def handle(self, event: Event) -> list[Action]:
        if self.mode is Mode.OVER:
            return []
        actions = self._note(event) + self._checkpoint()
        if end := self._end():
            self.mode = Mode.OVER
            return [end]
        return actions + self._proceed()

    def _note(self, event: Event) -> list[Action]:
        match event:
            case Fault():
                return self._on_fault(event)
            case events.HostsGathered():
                return self._on_hosts_gathered(event)
            case events.Prepared(self.generation) if self.mode is Mode.PREPARING:
                return self._start()
            case events.Joined(process, self.generation) if self.mode is Mode.JOINING:
                self.awaited.discard(process)
            case events.Halted(process, self.generation, step) if self.mode is Mode.HALTING:
                self.awaited.discard(process)
                self.halted_at[process] = step
            case events.Exited(process):
                self.dying.discard(process)
            case events.MetricsComplete():
                self.metrics = event
            case events.Reached() | events.Paused() | events.Saved():
                if isinstance(event, events.Saved) and event.is_written:
                    self.saved = event.step
                if self.checkpoints:
                    self.checkpoints.note(event)
            case events.CheckpointWanted():
                self.wants_checkpoint = True
            case events.StopWanted():
                self.stopping = True
            case events.StoppedEarly(step):
                self.schedule = EventSchedule(self.schedule.job, step)
                if self.checkpoints:
                    self.checkpoints.stop_early(self.schedule)
            case events.Aborted():
                self.is_aborted = True
        return []

    def _on_fault(self, fault: Fault) -> list[Action]:
        lost = self.running.intersection(fault.processes)
        if fault.processes and not lost and not fault.loses_reports:
            return []  # It is known already.
        self.causes.append(fault.cause)
        is_final = fault.is_final or self._is_repeated(fault)
        self.is_refused |= is_final and not self.has_started
        if is_final and not self._is_past_last_step:  # Steps past the end may fail as they like.
            self.failure = self.failure or fault.cause
        if fault.loses_reports or any(process.role == SERVER for process in lost):
            self.checkpoints = None
        self.running -= lost
        self.dying |= lost
        self.awaited -= lost
        actions: list[Action] = [events.Recover(fault), *map(events.Kill, sorted(lost))]
        if self.mode is Mode.GATHERING:
            self.faulted_while_gathering = True
        elif self.mode is not Mode.HALTING:
            actions += self._halt()
        return actions

    def _is_repeated(self, fault: Fault) -> bool:
        """Whether this exception has come before, and the job has not got past that step since."""
        if fault.raised_at is None:
            return False
        earlier = self.exceptions.get(fault.cause, -1)
        self.exceptions[fault.cause] = step = max(fault.raised_at, self.step)
        return step <= earlier

    @property
    def _is_past_last_step(self) -> bool:
        """Whether the processes are past evaluating the last step."""
        if self.is_asynchronous and self.step < self.last_step == self.saved:
            return True
        return self.checkpoints is not None and self.checkpoints.is_past_last_step

    def _halt(self) -> list[Action]:
        self.mode, self.awaited, self.halted_at = (Mode.HALTING, set(self.running), {})
        return [events.Halt(process, self.generation) for process in sorted(self.running)]

    def _proceed(self) -> list[Action]:
        if self.awaited or self.dying or self.failure:
            return []
        if self.mode is Mode.JOINING:
            self.mode = Mode.PREPARING
            return [
                events.Prepare(self.generation, servers_keep_state=self.checkpoints is not None)
            ]
        if self.mode is Mode.TRAINING and self._is_past_last_step and self.saved == self.last_step:
            return self._halt()
        if self.mode is not Mode.HALTING:
            return []
        if self._is_past_last_step:
            self.checkpoints = self.checkpoints if self.is_asynchronous else None
            return self._gather_hosts()
        self.reached_step = max([self.reached_step, *self.halted_at.values()])
        if (progress := max(self.reached_step, self.saved or 0)) > self.furthest_step:
            self.furthest_step, self.restarts, self.first_cause = progress, 0, self.causes[0]
        self.restarts += 1
        if self.restarts > (allowed := self.schedule.job.cluster.max_restarts):
            tries = f"\nThe job got no further in {allowed} restarts." if allowed else ""
            self.failure = self.first_cause + tries
            return self.handle(self.metrics)
        return self._gather_hosts()

    def _gather_hosts(self) -> list[Action]:
        self.mode = Mode.GATHERING
        return [events.GatherHosts(restore=self.checkpoints is None)]

    def _on_hosts_gathered(self, event: events.HostsGathered) -> list[Action]:
        if event.membership:
            self.membership, self.running, self.dying = event.membership, set(), set()
        if event.restored_step is not None:
            self.checkpoints, self.step = None, event.restored_step
            self.saved = event.restored_step if event.is_saved else None
        if self.faulted_while_gathering:
            self.mode, self.faulted_while_gathering = Mode.HALTING, False
            return []
        if self.checkpoints:
            served = [self.halted_at[server] for server in self.membership.owners]
            self.step = min(*served, self.metrics.trained, self.last_step)
            if self.is_asynchronous:
                self.step = max(served, default=self.step)
        missing = [process for process in self.membership.processes if process not in self.running]
        self.running.update(missing)
        self.mode, self.awaited = Mode.JOINING, set(self.running)
        self.generation += 1
        keep = self.checkpoints is not None
        join = events.Join(self.generation, self.step, self.last_step, keep)
        return [*map(events.Spawn, missing), join]

    def _start(self) -> list[Action]:
        if self.checkpoints:
            redone = int(not self.is_asynchronous)
        else:
            redone = max(self.reached_step - self.step, 0)
            self.checkpoints = CheckpointSchedule(self.schedule, self.membership.owners, self.step)
        start = events.Start(self.step, tuple(self.causes), redone, not self.has_started)
        self.mode, self.causes, self.reached_step = (Mode.TRAINING, [], self.step)
        self.has_started = True
        return [start]

    def _checkpoint(self) -> list[Action]:
        if not self.checkpoints:
            return []
        pauses = self.checkpoints.pause(self.wants_checkpoint, self.stopping)
        self.wants_checkpoint &= pauses is None
        return (pauses or []) + self.checkpoints.advance(self.metrics, self.saved, self.stopping)

    def _end(self) -> events.End | None:
        if self.is_aborted:
            return events.End(is_finished=False)
        if self.saved == self.last_step and self.metrics.evaluated >= self.last_step:
            return events.End(is_finished=True)
        if self.failure:
            # The servers may hold a checkpoint that is worth finishing.
            is_saving = self.checkpoints and (
                self.checkpoints.is_saving or self.awaited & set(self.checkpoints.servers)
            )
            return None if is_saving else events.End(False, self.failure)
        if self.stopping and (not self.checkpoints or self.saved == self.checkpoints.last_step):
            return events.End(is_finished=False)
        return None
