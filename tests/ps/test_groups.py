"""Real servers and batch queues around toy workers, with messages in a random order."""

import random
from collections import defaultdict, deque
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dtrain.comm.arena import Arena
from dtrain.comm.mailbox import Route
from dtrain.kernels.cpu import load_kernels
from dtrain.proto.control_pb2 import Setup
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.updater_pb2 import ParamGenProto
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.chunks import DenseChunk
from dtrain.ps.groups.batches import BatchQueue
from dtrain.ps.params import ParamSpec
from dtrain.ps.plan import plan_params
from dtrain.ps.topology import SERVER, WORKER, Process, Topology
from dtrain.runtime.server import Server
from dtrain.stopwatch import Stopwatch

KERNELS, WIDTH = load_kernels(), 40  # A param has an element for each batch.
SPEC = ParamSpec("w", (3, WIDTH), ParamGenProto(), 1, 1)


def toy_plan(served, server_groups, workers, servers, steps, **cluster):
    """At a rate of 1, batch b adds 1 to element b of each row."""
    groups = served * server_groups
    job = JobProto(train_steps=steps, updater={"learning_rate": {"base_lr": 1}}, cluster=cluster)
    hosts = Topology((0,) * groups * workers, (0,) * server_groups * servers, groups, server_groups)
    ranks = tuple(range(workers))
    chunk = partial(DenseChunk, param="w", nbytes=4 * WIDTH, contributors=ranks, readers=ranks)
    chunks = [
        chunk(rows=range(n, n + 1), server=n % servers, owner_group=n % server_groups)
        for n in range(3)
    ]
    return replace(plan_params(job, {"w": SPEC}, [], hosts), chunks=chunks), steps


class Mailbox:
    def __init__(self, world, process):
        self.world, self.process, self.arena, self.handlers = world, process, world.arena, {}
        self.routes = defaultdict(lambda: Route(None, False, True))
        self.stopwatch = Stopwatch()

    def wait_until(self, is_ready, peer):
        """Only a server's endless loop waits here, and the world delivers its messages."""

    def send(self, peer, header, spans=()):
        self.world.links[self.process, peer].append(header)


class Worker:
    def __init__(self, world, number, mailbox, step):
        self.world, self.plan, self.number, self.mailbox = world, world.plan, number, mailbox
        self.group, self.rank = divmod(number, self.plan.topology.workers_per_group)
        self.chunks, self.clock = self.plan.chunks_for_group(self.group), step
        self.batches, self.has = (
            BatchQueue(self.plan, number, mailbox, range(step, world.steps)),
            {},
        )
        self.done, self.unpushed, self.is_retired = [], [], False
        mailbox.handlers[Header.VALUES] = lambda h: self.has.update(
            dict.fromkeys(h.chunks, h.clock)
        )

    def values(self):
        return self.floats(self.plan.layout.value("w", range(3), self.clock, self.group))

    def floats(self, span):
        return self.world.arena.floats(span).reshape(-1, WIDTH)

    def can_go(self):
        has_values = list(self.has.values()) == [self.clock] * 3
        is_free = has_values and self.batches.is_decided()
        return not self.is_retired and (self.unpushed or is_free)

    def go(self):
        if (batch := self.batches.current()) is None:
            self.is_retired = True
            self.batches.close()
            return
        if not self.unpushed:
            self.world.check_lead(self)
            self.unpushed, self.seen = [0, 1, 2], self.values().copy()
        assert (self.values() == self.seen).all(), "its values changed during its step"
        chunk = self.chunks[number := self.unpushed.pop()]
        gradient = self.floats(self.plan.layout.gradient("w", chunk.rows, self.number))
        gradient[:] = (np.arange(WIDTH) == batch) / -len(chunk.contributors)
        self.tell(chunk.server, kind=Header.GRADIENTS, chunks=[number])
        if not self.unpushed:
            self.done.append(batch)
            self.batches.finish()
            self.clock += 1

    def tell(self, server, **fields):
        header = Header(sender=self.number, clock=self.clock, **fields)
        self.mailbox.send(Process(SERVER, server), header)


class World:
    def __init__(self, plan, steps, seed):
        self.steps = steps
        self.plan, self.rng, self.arena = plan, random.Random(seed), Arena(plan.layout.size)
        control = SimpleNamespace(send=lambda _: None)
        self.servers = [
            Server(plan, n, KERNELS, control) for n in range(len(plan.topology.servers))
        ]
        self.speeds = defaultdict(lambda: self.rng.choice([1, 5, 25]))
        self.leads = []

    def generation(self, step, keep, moves=10**6):
        """Gives the step that the next one starts at."""
        self.links = defaultdict(deque)
        boxes = {process: Mailbox(self, process) for process in self.plan.topology.processes}
        self.workers = [Worker(self, p.number, boxes[p], step) for p in boxes if p.role == WORKER]
        for server in self.servers:
            setup = Setup(
                first_step=step, last_step=self.steps, servers_keep_state=keep, loaded=["w"]
            )
            server.join(setup, boxes[Process(SERVER, server.number)])
            server.run()

        def deliver(link):
            header = self.links[link].popleft()
            boxes[link[1]].handlers.get(header.kind, lambda _: None)(header)

        for _ in range(moves):
            options = {link: partial(deliver, link) for link, queue in self.links.items() if queue}
            options |= {worker.number: worker.go for worker in self.workers if worker.can_go()}
            if not options:
                assert all(worker.is_retired for worker in self.workers), "the job hangs"
                break
            options[self.rng.choices(list(options), [self.speeds[o] for o in options])[0]]()
        return max(server.halt() for server in self.servers)

    def check_lead(self, worker):
        working = [len(w.done) for w in self.workers if w.batches.batches]
        self.leads.append(len(worker.done) - min(working))

    def final_values(self):
        """What each worker gets in a generation at the last step."""
        self.generation(self.steps, keep=True)
        return np.array([worker.values() for worker in self.workers])


shapes = st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(1, 2), st.integers(1, 2))
common = {
    "shape": shapes.filter(lambda shape: shape[0] * shape[1] > 1),
    "steps": st.integers(0, WIDTH),
    "staleness": st.none() | st.integers(0, 3),
    "sync_freq": st.integers(1, 7),
    "seed": st.integers(0, 10**6),
}


@settings(max_examples=80, deadline=None, derandomize=True)
@given(**common)
def test_the_bound_holds_and_all_end_with_every_update(shape, steps, staleness, sync_freq, seed):
    toy = toy_plan(*shape, steps, staleness=staleness, sync_freq=sync_freq, sync_rate=1)
    world = World(*toy, seed)
    assert world.generation(0, keep=False) == steps
    assert sorted(b for w in world.workers if w.rank == 0 for b in w.done) == list(range(steps))
    assert staleness is None or max(world.leads, default=0) <= staleness
    assert (world.final_values() == (np.arange(WIDTH) < steps)).all()


@settings(max_examples=40, deadline=None, derandomize=True)
@given(**common, moves=st.integers(0, 300))
def test_a_halt_repeats_no_gradient(shape, steps, staleness, sync_freq, seed, moves):
    toy = toy_plan(*shape, steps, staleness=staleness, sync_freq=sync_freq, sync_rate=1)
    world = World(*toy, seed)
    step = world.generation(0, keep=False, moves=moves)
    begun = [
        b for w in world.workers if w.rank == 0 for b in (*w.done, *w.batches.batches.values())
    ]
    assert world.generation(step, keep=True) == steps
    values, batches = world.final_values(), np.arange(WIDTH)
    assert (values == values[0]).all()
    earlier = values[0] - ((step <= batches) & (batches < steps))
    assert ((earlier == 0) | ((earlier == 1) & np.isin(batches, begun))).all()
    assert earlier.sum(axis=1).max() >= step


def test_a_fast_group_takes_more_of_the_batches():
    world = World(*toy_plan(2, 1, 1, 1, WIDTH), seed=0)
    world.speeds = defaultdict(lambda: 100, {1: 1})
    world.generation(0, keep=False)
    fast, slow = (len(worker.done) for worker in world.workers)
    assert fast > 3 * slow
    assert max(world.leads) > 3
