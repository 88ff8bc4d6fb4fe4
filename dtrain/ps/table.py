"""The tensors that one server owns, and the arithmetic on them."""

import copy
from collections.abc import Collection

import numpy as np

from dtrain.comm.arena import Arena
from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array, ServerKernels, Update
from dtrain.optim.initialisers import initialise
from dtrain.optim.updaters import Updater, state_names
from dtrain.plan.plan import Plan
from dtrain.proto.updater_pb2 import kNesterov, kSGD
from dtrain.ps.chunks import Chunk
from dtrain.ps.layout import Span
from dtrain.ps.packing import wire_array


class _Slots:
    """One worker group's places for a chunk."""

    def __init__(self, chunk: Chunk, group: int, plan: Plan, arena: Arena) -> None:
        layout, name, rows, is_packed = plan.layout, chunk.param, chunk.rows, chunk.is_packed
        # A chunk that never changes has all its turns in one place.
        spans = [layout.value(name, rows, turn, group) for turn in (0, bool(chunk.contributors))]
        self.values = [arena.floats(span) for span in spans]
        self.spans = [layout.on_wire(span, is_packed) for span in spans]
        self.sent = [wire_array(arena, span, is_packed) for span in self.spans]
        workers = [plan.topology.workers_of(group)[rank] for rank in chunk.contributors]
        spans = [layout.on_wire(layout.gradient(name, rows, w), is_packed) for w in workers]
        self.gradients = [wire_array(arena, span, is_packed) for span in spans]


class Entry:
    def __init__(
        self,
        chunk: Chunk,
        groups: range,
        plan: Plan,
        arena: Arena,
        kernels: ServerKernels,
        step: int,
    ) -> None:
        self.spec, self.is_packed = plan.model.params[chunk.param], chunk.is_packed
        self.first_element = chunk.rows.start * self.spec.row_size
        self.slots = [_Slots(chunk, group, plan, arena) for group in groups]
        self.latest = self.slots[0].values[step % 2]  # It lies with the group that pushed last.
        self.anchor: Array | None = None  # Where this server reconciles the server groups.
        self.states = [  # One for each group, or one that all share.
            [kernels.zeros(self.latest.shape) for _ in state_names(plan.job.updater)]
            for _ in range(plan.state_copies)
        ]

    @property
    def saved(self) -> list[Array]:
        return [self.latest if self.anchor is None else self.anchor, *self.states[0]]


class Table:
    """Groups are numbered among those that this server serves.

    Shared momentum makes stale gradients diverge at a small part of the usual learning rate. So
    each of several groups has momentum of its own, and applies it ahead, as Nesterov does.
    """

    def __init__(
        self, plan: Plan, server: int, arena: Arena, kernels: ServerKernels, step: int
    ) -> None:
        self.kernels, self.seed = kernels, plan.job.seed
        self.updater = Updater(plan.job.updater, kernels)
        conf = plan.job.updater
        self.looks_ahead = (
            plan.topology.worker_groups > 1 and conf.type == kSGD and conf.momentum > 0
        )
        if self.looks_ahead:
            nesterov = copy.deepcopy(conf)
            nesterov.type = kNesterov
            self.updater = Updater(nesterov, kernels)
        groups = plan.topology.served_by(server // plan.topology.servers_per_group)
        self.entries = {
            number: Entry(chunk, groups, plan, arena, kernels, step)
            for number, chunk in plan.chunks_of(server).items()
        }
        self.preserved: dict[tuple[int, int], list[Array]] = {}
        sizes = [entry.latest.size for entry in self.entries.values() if entry.is_packed]
        self.unpacked = kernels.zeros([max(sizes, default=0)])

    def initialise(self, skipped: Collection[str]) -> None:
        for entry in self.entries.values():
            if (spec := entry.spec).name not in skipped and not spec.is_sparse:
                key, out = random_key(self.seed, "init", spec.name), entry.latest
                initialise(self.kernels, out, spec.init, spec.shape, key, entry.first_element)

    def load(self, chunk: int, data: bytes) -> None:
        """Take a value, and the updater's state if that follows it."""
        entry = self.entries[chunk]
        entry.latest[:], *given = np.frombuffer(data, np.float32).reshape(-1, entry.latest.size)
        for state in entry.states:
            for target, values in zip(state, self._converted(given), strict=False):
                target[:] = values

    def level(self, turn: int) -> None:
        """Give every group the latest values, for its first turn."""
        for entry in self.entries.values():
            for slots in entry.slots:
                slots.values[turn % 2][:] = entry.latest
            entry.latest = entry.slots[0].values[turn % 2]

    def pack(self, chunk: int, turn: int, group: int) -> None:
        """Make a value ready to be sent from its `span`."""
        if (entry := self.entries[chunk]).is_packed:
            entry.slots[group].sent[turn % 2][:] = entry.slots[group].values[turn % 2]

    def span(self, chunk: int, turn: int, group: int) -> Span:
        return self.entries[chunk].slots[group].spans[turn % 2]

    def apply(self, chunk: int, version: int, turn: int, group: int, step: int) -> None:
        """`step` is the job's. Only with several server groups is it not the chunk's version."""
        entry = self.entries[chunk]
        slots, spec = entry.slots[group], entry.spec
        old, new, gradients = entry.latest, slots.values[1 - turn % 2], slots.gradients
        entry.latest = new
        if spec.is_statistic:
            # No updater: it takes the mean of what its layers ask for. They reckon from the
            # value that they saw; from a newer one, the same fall could make a variance negative.
            seen = slots.values[turn % 2]
            self.kernels.sgd(Update(gradients, seen, new, 1 / spec.measurers, 0), 0, None)
            return
        if entry.is_packed:
            (total := self.unpacked[: new.size])[:] = gradients[0]
            for gradient in gradients[1:]:
                total += gradient
            gradients = [total]
        state, scales = entry.states[group % len(entry.states)], (spec.lr_scale, spec.wd_scale)
        self.updater.apply(step, gradients, old, new, state, *scales, updates=version)

    def preserve(self, chunk: int, step: int) -> None:
        self.preserved[chunk, step] = [array.copy() for array in self.entries[chunk].saved]

    def take(self, chunk: int, step: int) -> list[Array]:
        """The value and the updater's state, as they were at a checkpoint's step."""
        value, *state = self.preserved.pop((chunk, step), None) or self.entries[chunk].saved
        return [value, *self._converted(state)]

    def release(self, step: int) -> None:
        """A checkpoint will take nothing more."""
        self.preserved = {key: copy for key, copy in self.preserved.items() if key[1] != step}

    def _converted(self, state: list[Array]) -> list[Array]:
        """To or from a checkpoint's form: kSGD's history is the opposite of kNesterov's."""
        return [-array for array in state] if self.looks_ahead else state
