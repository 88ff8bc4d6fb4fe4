"""The tensors that one server owns, and the arithmetic on them."""

from collections.abc import Collection

import numpy as np

from dtrain.comm.arena import Arena
from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array, Kernels, Update
from dtrain.optim.initialisers import initialise
from dtrain.optim.updaters import make_updater, state_names
from dtrain.plan.chunks import Chunk
from dtrain.plan.memory import Span
from dtrain.plan.plan import Plan


class _Entry:
    def __init__(self, chunk: Chunk, plan: Plan, arena: Arena, kernels: Kernels) -> None:
        layout, name, rows = plan.layout, chunk.param, chunk.rows
        self.spec = plan.model.params[name]
        self.first_element = rows.start * self.spec.row_size
        # A chunk that never changes has all its versions in one place.
        versions = (0, 1) if chunk.contributors else (0, 0)
        self.spans = [layout.value(name, rows, version) for version in versions]
        self.values = [arena.floats(span) for span in self.spans]
        self.gradients = [arena.floats(layout.gradient(name, rows, w)) for w in chunk.contributors]
        self.state = [kernels.zeros(self.values[0].shape) for _ in state_names(plan.job.updater)]


class Table:
    def __init__(self, plan: Plan, server: int, arena: Arena, kernels: Kernels) -> None:
        self.kernels, self.seed = kernels, plan.job.seed
        self.updater = make_updater(plan.job.updater, kernels)
        self.entries = {
            number: _Entry(chunk, plan, arena, kernels)
            for number, chunk in plan.chunks_of(server).items()
        }
        self.preserved: dict[tuple[int, int], list[Array]] = {}

    def initialise(self, step: int, skipped: Collection[str]) -> None:
        for entry in self.entries.values():
            if (spec := entry.spec).name not in skipped:
                key, out = random_key(self.seed, "init", spec.name), entry.values[step % 2]
                initialise(self.kernels, out, spec.init, spec.shape, key, entry.first_element)

    def load(self, chunk: int, step: int, data: bytes) -> None:
        """Take a value, and the updater's state if that follows it."""
        targets = self._current(chunk, step)
        given = np.frombuffer(data, np.float32).reshape(-1, targets[0].size)
        for target, values in zip(targets, given, strict=False):
            target[:] = values

    def span(self, chunk: int, version: int) -> Span:
        return self.entries[chunk].spans[version % 2]

    def apply(self, chunk: int, step: int) -> None:
        entry = self.entries[chunk]
        old, new, spec = entry.values[step % 2], entry.values[1 - step % 2], entry.spec
        if spec.is_statistic:  # No updater: it takes the mean of what its layers ask for.
            self.kernels.sgd(Update(entry.gradients, old, new, 1 / spec.measurers, 0), 0, None)
            return
        self.updater.apply(
            step, entry.gradients, old, new, entry.state, spec.lr_scale, spec.wd_scale
        )

    def preserve(self, chunk: int, step: int) -> None:
        self.preserved[chunk, step] = [array.copy() for array in self._current(chunk, step)]

    def take(self, chunk: int, step: int) -> list[Array]:
        """The value and the updater's state, as they were at a checkpoint's step."""
        return self.preserved.pop((chunk, step), None) or self._current(chunk, step)

    def _current(self, chunk: int, step: int) -> list[Array]:
        return [self.entries[chunk].values[step % 2], *self.entries[chunk].state]
