"""The simulation with several worker groups, which share one group of servers.

The order of updates is free, so a chunk's value is the list of the batches that it has applied.
"""

import random

from dtrain.proto.control_pb2 import MetricsReport
from dtrain.ps.server import shard
from dtrain.ps.topology import SERVER, WORKER, Process
from tests.controller.simulation import Layout, Server, Worker, World


class GroupLayout(Layout):
    """`workers` are the ranks within a group."""

    def __init__(self, seed):
        super().__init__(seed)
        self.groups = self.job.cluster.nworker_groups = random.Random(-seed).randint(2, 3)
        self.processes = [Process(WORKER, w) for w in range(self.groups * len(self.workers))]
        self.processes += [Process(SERVER, s) for s in self.servers]

    def undisturbed(self):
        return [[() for _ in self.chunks]]


class GroupWorker(Worker):
    def join(self, order):
        self.group, self.rank = divmod(self.process.number, len(self.layout.workers))
        self.versions = dict.fromkeys(self.layout.reads[self.rank], -1)

    def _work(self):
        layout, first, last = self.layout, self.step, self.schedule.last_step
        while (batch := self.world.batch_for(self, first)) < last:
            yield lambda: min(self.versions.values()) >= self.step
            yield from self._evaluate(batch)
            for server in layout.servers:
                self.push(server, [])
            for chunk in layout.chunks:
                if self.rank in layout.contributors[chunk]:
                    yield lambda: True
                    self.world.gradients[chunk, self.group, self.rank] = batch
                    self.push(layout.home[chunk], [chunk])
            yield lambda: True
            self.step += 1
            self.report(MetricsReport(phase="train", step=batch + 1))
        if first == last and self.group == 0:
            yield lambda: min(self.versions.values()) >= last
            yield from self._evaluate(last)
        yield lambda: False

    def _evaluate(self, step):
        for phase in self.schedule.evaluations_at(step):
            self.report(MetricsReport(phase=phase, step=step))
            yield lambda: True

    def push(self, server, chunks):
        pushed = shard.Pushed(self.rank, self.step, chunks, self.group)
        self.world.in_flight.append((Process(SERVER, server), self.generation, pushed))


class GroupServer(Server):
    def halt(self):
        super().halt()
        return self.shard.newest if self.shard else 0

    def slot(self, chunk, step):
        return chunk

    def apply(self, action):
        world, chunk = self.world, action.chunk
        # All parts of the gradient are of one batch.
        (batch,) = {
            world.gradients[chunk, action.group, rank] for rank in self.layout.contributors[chunk]
        }
        world.values[chunk] += (batch,)


class GroupWorld(World):
    layout_class, worker_class, server_class = GroupLayout, GroupWorker, GroupServer

    def __init__(self, seed, mishaps=None):
        super().__init__(seed, mishaps)
        self.batches = {}  # By generation, and then by group and that group's step.

    def batch_for(self, worker, first):
        """A group takes the next batch when its first worker asks for one."""
        taken = self.batches.setdefault(worker.generation, {})
        return taken.setdefault((worker.group, worker.step), first + len(taken))

    def may_repeat(self, report):
        """With several groups, each report of training counts as a step."""
        return super().may_repeat(report) and not isinstance(report, MetricsReport)
