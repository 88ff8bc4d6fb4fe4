"""Decides at which steps the servers' params are saved. A part of ControllerState, without I/O."""

from collections.abc import Sequence

from dtrain.config.event_schedule import NEVER, EventSchedule
from dtrain.controller.events import (
    Action,
    Limit,
    MetricsComplete,
    Pause,
    Paused,
    Reached,
    Save,
    Saved,
)
from dtrain.ps.topology import Process


class CheckpointSchedule:
    """Tracks the servers' snapshots for as long as the servers keep their state.

    Servers take the snapshots of the job's EventSchedule by themselves. For any other, each is
    paused where it is, and then all go on to the step of the one that leads.
    """

    def __init__(self, schedule: EventSchedule, servers: Sequence[Process], step: int) -> None:
        self.schedule, self.servers = schedule, servers
        self.last_step = schedule.last_step  # Or the step at which a stop ends the run.
        self.extra_step = step  # Of the latest snapshot outside the schedule.
        self.released = step  # Of the latest snapshot that was written or let go.
        self.reached = dict.fromkeys(servers, step)
        self.paused: dict[Process, int] | None = None
        self.is_ending = self.is_saving = False
        self.is_past_last_step = False  # Whether the processes have gone past the job's last step.

    def note(self, event: Reached | Paused | Saved) -> None:
        match event:
            case Reached(server, step):
                self.reached[server] = max(step, self.reached[server])
            case Paused(server, step) if self.paused is not None:
                self.paused[server] = step
            case Saved(step):
                self.released, self.is_saving = step, False

    def stop_early(self, schedule: EventSchedule) -> None:
        """End at a validation. Its snapshot is still there, since its Save awaits the score."""
        self.schedule, self.last_step = schedule, schedule.last_step
        self.is_ending = self.is_past_last_step = True

    def pause(self, for_checkpoint: bool, stopping: bool) -> list[Action] | None:
        """Begin to agree on a snapshot, if one is wanted and none is in the way."""
        is_due = for_checkpoint and self.extra_step <= self.released and not self.is_saving
        if self.paused is not None or self.is_ending or not (stopping or is_due):
            return None
        self.paused = {}
        return [Pause(server) for server in self.servers]

    def advance(self, metrics: MetricsComplete, saved: int | None, stopping: bool) -> list[Action]:
        return self._unpause(stopping) + self._save(metrics, saved, stopping)

    def _unpause(self, stopping: bool) -> list[Action]:
        if self.paused is None or len(self.paused) < len(self.servers):
            return []
        step, self.paused = max(self.paused.values(), default=self.released), None
        if stopping:
            self.last_step, self.is_ending = min(step, self.last_step), True
        else:
            self.extra_step = step
        return [Limit(server, self.last_step, self.extra_step) for server in self.servers]

    def _next_snapshot(self, step: int) -> int:
        agreed = self.extra_step if self.extra_step > step else NEVER
        return min(self.schedule.next_snapshot(step), agreed, self.last_step)

    def _save(self, metrics: MetricsComplete, saved: int | None, stopping: bool) -> list[Action]:
        step = self._next_snapshot(self.released)
        reached, is_last = min(self.reached.values(), default=NEVER), step == self.last_step
        # A checkpoint waits for the metrics before it, so that a resumed run lacks none.
        is_ready = min(reached, metrics.trained) >= step
        is_validated = "validate" in self.schedule.evaluations_at(step)
        is_scored = metrics.evaluated >= step or not is_validated
        is_settled = is_scored or (is_last and (stopping or self.is_past_last_step))
        if self.schedule.job.cluster.nworker_groups > 1:
            # The last step is scored from its checkpoint. And the group that owes an earlier
            # line may be waiting for servers that are paused, or that wait for this very save.
            is_settled = is_settled or is_last
            is_blocking = not is_last and reached >= self._next_snapshot(step)
            if reached >= step and (stopping or is_blocking):
                is_ready = is_settled = True
        if self.is_saving or step == saved or not is_ready or not is_settled:
            return []
        self.is_saving = True
        is_needed = is_last or step == self.extra_step or self.schedule.is_checkpoint(step)
        return [Save(step, is_last, only_if_best=not is_needed)]
