"""At which steps the servers' params are saved. It is part of the conductor, and does no I/O."""

from collections.abc import Sequence

from dtrain.config.event_schedule import NEVER, EventSchedule
from dtrain.controller.events import Action, Go, Held, Hold, Reached, Reported, Save, Saved
from dtrain.proto.job_pb2 import JobProto
from dtrain.ps.topology import Process


class CheckpointSchedule:
    """It lasts as long as the servers keep their state, through any deaths of workers.

    Servers know the cuts of the job's calendar. For any other, each is held where it is, and
    then all go on to the step of the one that leads.
    """

    def __init__(self, job: JobProto, servers: Sequence[Process], origin: int) -> None:
        self.job, self.servers = job, servers
        self.last_step, self.agreed, self.passed = job.train_steps, origin, origin
        self.reached = dict.fromkeys(servers, origin)
        self.held: dict[Process, int] | None = None
        self.is_ending = self.is_saving = False
        self.is_overrun = False  # Whether the processes have gone past the job's last step.

    def note(self, event: Reached | Held | Saved) -> None:
        match event:
            case Reached(server, step):
                self.reached[server] = max(step, self.reached[server])
            case Held(server, step) if self.held is not None:
                self.held[server] = step
            case Saved(step):
                self.passed, self.is_saving = step, False

    def shorten(self) -> None:
        """End at a validation's cut. Its params are still held, since its save awaits the score."""
        self.last_step, self.is_ending, self.is_overrun = self.job.train_steps, True, True

    @property
    def is_free(self) -> bool:
        return self.held is None and not self.is_ending

    def hold(self) -> list[Action]:
        self.held = {}
        return [Hold(server) for server in self.servers]

    def advance(self, reported: Reported, saved: int | None, stopping: bool) -> list[Action]:
        return self._let_go(stopping) + self._save(reported, saved, stopping)

    def _let_go(self, stopping: bool) -> list[Action]:
        if self.held is None or len(self.held) < len(self.servers):
            return []
        step, self.held = max(self.held.values(), default=self.passed), None
        if stopping:
            self.last_step, self.is_ending = min(step, self.last_step), True
        else:
            self.agreed = step
        return [Go(server, self.last_step, self.agreed) for server in self.servers]

    def _after(self, step: int) -> int:
        """The cut that follows a step."""
        agreed = self.agreed if self.agreed > step else NEVER
        return min(
            EventSchedule(self.job, self.job.train_steps).next_snapshot(step),
            agreed,
            self.last_step,
        )

    def _save(self, reported: Reported, saved: int | None, stopping: bool) -> list[Action]:
        step, reached = self._after(self.passed), min(self.reached.values(), default=NEVER)
        is_last = step == self.last_step
        # A checkpoint waits for the metrics before it, so that a resumed run lacks none.
        is_ready = min(reached, reported.trained) >= step
        is_scored = reported.evaluated >= step or "validate" not in EventSchedule(
            self.job, self.job.train_steps
        ).evaluations_at(step)
        is_settled = is_scored or (is_last and (stopping or self.is_overrun))
        if self.job.cluster.nworker_groups > 1:
            # The last step is scored from its checkpoint. And the group that owes an earlier
            # line may be waiting for servers that are held, or that wait for this very save.
            is_settled = is_settled or is_last
            if reached >= step and (stopping or (not is_last and reached >= self._after(step))):
                is_ready = is_settled = True
        if self.is_saving or step == saved or not is_ready or not is_settled:
            return []
        self.is_saving = True
        is_needed = (
            is_last
            or step == self.agreed
            or EventSchedule(self.job, self.job.train_steps).is_checkpoint(step)
        )
        return [Save(step, is_last, only_if_best=not is_needed)]
