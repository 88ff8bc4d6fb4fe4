"""A dense chunk on its server: the tensors, and the arithmetic on them."""

import copy
from collections.abc import Iterable, Mapping

import numpy as np

from dtrain.comm.arena import Arena
from dtrain.kernels.protocol import Array, ServerKernels, Update, random_key
from dtrain.optim.initialisers import initialise
from dtrain.optim.updaters import Updater, state_names
from dtrain.proto.updater_pb2 import kNesterov, kSGD
from dtrain.ps.chunks import DenseChunk
from dtrain.ps.layout import Span
from dtrain.ps.plan import ParamPlan
from dtrain.ps.server.shard import Apply


def dense_updater(plan: ParamPlan, kernels: ServerKernels) -> Updater:
    """The job's updater, except for SGD with momentum among several groups.

    Shared momentum makes stale gradients diverge at a small part of the usual learning rate. So
    each group has momentum of its own, and applies it ahead, as Nesterov does.
    """
    conf = copy.deepcopy(plan.updater)
    if plan.topology.worker_groups > 1 and conf.type == kSGD and conf.momentum > 0:
        conf.type = kNesterov
    return Updater(conf, kernels)


class DenseState:
    """A `ChunkState` whose values and gradients lie in the arena, where workers use them."""

    def __init__(
        self,
        plan: ParamPlan,
        chunk: DenseChunk,
        senders: Mapping[int, Iterable[int]],
        arena: Arena,
        updater: Updater,
        step: int,
    ) -> None:
        """`senders` has the workers that push this chunk, by each group that the server serves."""
        self.chunk, self.spec, self.kernels = chunk, plan.specs[chunk.param], updater.kernels
        self.updater, self.looks_ahead = updater, updater.conf.type != plan.updater.type
        self.buffers = [plan.value_buffers(arena, chunk, group) for group in senders]
        self.gradients = [
            [plan.gradient_buffer(arena, chunk, worker) for worker in workers]
            for workers in senders.values()
        ]
        self.latest = self.buffers[0][step % 2].values  # It lies with the group that pushed last.
        self.global_value: Array | None = None  # If this server owns it among several groups.
        self.states = [  # One for each group, or one that all share.
            [self.kernels.zeros(self.latest.shape) for _ in state_names(updater.conf)]
            for _ in range(plan.state_copies)
        ]
        self.snapshots: dict[int, list[Array]] = {}

    def initialise(self, seed: int) -> None:
        spec, key = self.spec, random_key(seed, "init", self.spec.name)
        start = self.chunk.rows.start * spec.row_size
        initialise(self.kernels, self.latest, spec.init, spec.shape, key, start)

    def load(self, stripe: int, data: bytes) -> None:
        self.latest[:], *given = np.frombuffer(data, np.float32).reshape(-1, self.latest.size)
        for state in self.states:
            for target, values in zip(state, self._converted(given), strict=False):
                target[:] = values

    def begin(self, clock: int) -> None:
        for buffers in self.buffers:
            buffers[clock % 2].values[:] = self.latest
        self.latest = self.buffers[0][clock % 2].values

    def publish(self, clock: int, group: int) -> None:
        buffer = self.buffers[group][clock % 2]
        buffer.encode(buffer.values)

    def spans(self, clock: int, group: int) -> list[Span]:
        return [self.buffers[group][clock % 2].span]

    def apply(self, action: Apply, step: int) -> None:
        spec, buffers, old = self.spec, self.buffers[action.group], self.latest
        new = self.latest = buffers[1 - action.clock % 2].values
        gradients = self.chunk.codec.summands(self.gradients[action.group])
        if spec.is_statistic:
            # No updater: the layers' mean change applies to the value that the workers read.
            # Applied to a newer value, it could make a variance negative.
            seen = buffers[action.clock % 2].values
            update = Update(gradients, seen, new, 1 / spec.measuring_layers, 0)
            self.kernels.update("sgd", update, [0], None)
            return
        state, scales = self.states[action.group % len(self.states)], (spec.lr_scale, spec.wd_scale)
        self.updater.apply(step, gradients, old, new, state, *scales, updates=action.version)

    def snapshot(self, step: int) -> None:
        self.snapshots[step] = [array.copy() for array in self._saved()]

    def fetch(self, stripe: int, step: int) -> list[Array]:
        value, *state = self.snapshots.get(step) or self._saved()
        return [value, *self._converted(state)]

    def release(self, step: int) -> None:
        self.snapshots.pop(step, None)

    def _saved(self) -> list[Array]:
        return [self.latest if self.global_value is None else self.global_value, *self.states[0]]

    def _converted(self, state: list[Array]) -> list[Array]:
        """To or from a checkpoint's form: kSGD's history is the opposite of kNesterov's."""
        return [-array for array in state] if self.looks_ahead else state
