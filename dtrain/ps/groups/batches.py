"""Shares one sequence of batches among the worker groups. Clocks count from 0 here."""

from collections.abc import Iterable
from typing import NamedTuple

from dtrain.comm.mailbox import Mailbox
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.plan import ParamPlan
from dtrain.ps.topology import SERVER, WORKER, Process

# A group holds the batch that it works on, and those whose records it reads ahead.
QUEUE_LENGTH = 3
SCHEDULER = Process(SERVER, 0)


class Assignment(NamedTuple):
    """A group's next batches."""

    group: int
    batches: tuple[int, ...]
    slowest: int  # The clock of the slowest group that has work left.
    is_last: bool


class BatchScheduler:
    """Gives each group another batch when it finishes one. It touches no socket or timer."""

    def __init__(self, batches: range, groups: int, workers: int, is_bounded: bool) -> None:
        self.left, self.is_bounded = batches, is_bounded
        self.assigned = [0] * groups
        self.finished = [[0] * workers for _ in range(groups)]
        self.slowest = 0

    def start(self) -> list[Assignment]:
        groups = len(self.assigned)
        first, self.left = self.left[: groups * QUEUE_LENGTH], self.left[groups * QUEUE_LENGTH :]
        queues = [tuple(first[group::groups]) for group in range(groups)]
        self.assigned = list(map(len, queues))
        return [Assignment(group, queue, 0, not self.left) for group, queue in enumerate(queues)]

    def finish(self, group: int, worker: int) -> list[Assignment]:
        """A worker has done its part of its group's next batch."""
        before = min(self.finished[group])
        self.finished[group][worker] += 1
        if min(self.finished[group]) == before:
            return []
        taken, self.left = self.left[:1], self.left[1:]
        self.assigned[group] += len(taken)
        clocks = zip(map(min, self.finished), self.assigned, strict=True)
        slowest = min((done for done, count in clocks if done < count), default=self.slowest)
        tells_all = (taken and not self.left) or (self.is_bounded and slowest > self.slowest)
        self.slowest = slowest
        return [
            Assignment(each, tuple(taken) if each == group else (), slowest, not self.left)
            for each in (range(len(self.assigned)) if tells_all else [group])
        ]


def serve_batches(plan: ParamPlan, mailbox: Mailbox, steps: range) -> None:
    """Run the scheduler of several groups on this process's mailbox."""
    topology, is_bounded = plan.topology, plan.cluster.HasField("staleness")
    workers = topology.workers_per_group
    scheduler = BatchScheduler(steps, topology.worker_groups, workers, is_bounded)

    def send(assignments: Iterable[Assignment]) -> None:
        for group, batches, slowest, is_last in assignments:
            for worker in topology.workers_of(group):
                header = Header(
                    kind=Header.BATCHES, batches=batches, slowest_clock=slowest, is_last=is_last
                )
                mailbox.send(Process(WORKER, worker), header)

    mailbox.handlers[Header.BATCH_DONE] = lambda header: send(
        scheduler.finish(*divmod(header.sender, workers))
    )
    send(scheduler.start())


class BatchQueue:
    """One worker's coming batches. A lone group takes them all, so it is its own scheduler."""

    def __init__(self, plan: ParamPlan, worker: int, mailbox: Mailbox, steps: range) -> None:
        self.topology, self.worker, self.mailbox = plan.topology, worker, mailbox
        self.first_step, cluster = steps.start, plan.cluster
        self.staleness = cluster.staleness if cluster.HasField("staleness") else None
        self.batches: dict[int, int] = {}  # By clock.
        self.clock = self.assigned = self.announced = self.slowest = 0
        self.is_complete = False
        self.own_scheduler = None
        if plan.topology.worker_groups == 1:
            self.own_scheduler = BatchScheduler(steps, 1, 1, True)
            self._take(*self.own_scheduler.start())
        mailbox.handlers[Header.BATCHES] = lambda header: self._take(
            Assignment(0, tuple(header.batches), header.slowest_clock, header.is_last)
        )

    @property
    def is_over(self) -> bool:
        return self.is_complete and not self.batches

    @property
    def lead(self) -> int:
        """The batches by which this group is ahead of the slowest."""
        return max(self.clock - self.slowest, 0)

    def is_decided(self) -> bool:
        """Whether the next batch may start, or will never come."""
        if self.clock >= self.assigned:
            return self.is_complete
        return self.staleness is None or self.lead <= self.staleness

    def current(self) -> int | None:
        """Wait until the group may go on. None: no batch is left."""
        if not self.is_decided():
            whom = "a slower group" if self.clock < self.assigned else SCHEDULER
            self.mailbox.wait_until(self.is_decided, whom)
        return self.batches.get(self.clock)

    def coming(self) -> list[int]:
        """The next few batches that are known, each once, so that they can be read ahead."""
        clocks = range(self.announced, min(self.assigned, self.clock + QUEUE_LENGTH - 1))
        self.announced += len(clocks)
        return [self.batches[clock] for clock in clocks]

    def finish(self) -> None:
        del self.batches[self.clock]
        self.clock += 1
        if self.own_scheduler:
            self._take(*self.own_scheduler.finish(0, 0))
        else:
            self.mailbox.send(SCHEDULER, Header(kind=Header.BATCH_DONE, sender=self.worker))

    def close(self) -> None:
        """No batch is left. The group's servers may send their last changes to the other groups."""
        group, rank = divmod(self.worker, self.topology.workers_per_group)
        if self.topology.server_groups > 1 and rank == 0:
            for server in self.topology.servers_of(self.topology.server_group_of(group)):
                header = Header(kind=Header.GROUP_DONE, clock=self.first_step + self.clock)
                self.mailbox.send(Process(SERVER, server), header)

    def _take(self, assignment: Assignment) -> None:
        self.batches.update(enumerate(assignment.batches, self.assigned))
        self.assigned += len(assignment.batches)
        self.slowest, self.is_complete = assignment.slowest, assignment.is_last
