"""The rules that turn gradients into new values. The caller owns all arrays, state included."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from dtrain.kernels.protocol import Array, Kernels, Update
from dtrain.optim.schedules import learning_rate
from dtrain.proto import updater_pb2
from dtrain.proto.updater_pb2 import UpdaterProto


class Updater(ABC):
    def __init__(self, conf: UpdaterProto, kernels: Kernels) -> None:
        self.conf = conf
        self.kernels = kernels

    def apply(
        self,
        step: int,
        gradients: Sequence[Array],
        value: Array,
        new_value: Array,
        state: Sequence[Array],
        lr_scale: float,
        wd_scale: float,
    ) -> None:
        """Write one chunk's `new_value`, and advance its `state` in place. Steps count from 0."""
        rate = learning_rate(self.conf.learning_rate, step) * lr_scale
        decay = self.conf.weight_decay * wd_scale
        self._advance(step, Update(gradients, value, new_value, rate, decay), state)

    @staticmethod
    @abstractmethod
    def state_names(conf: UpdaterProto) -> tuple[str, ...]:
        """Checkpoints store state under these names, so one name must keep one meaning."""

    @abstractmethod
    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None: ...


class SGD(Updater):
    @staticmethod
    def state_names(conf: UpdaterProto) -> tuple[str, ...]:
        return ("sgd_history",) if conf.momentum else ()

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        self.kernels.sgd(update, self.conf.momentum, state[0] if state else None)


class Nesterov(Updater):
    @staticmethod
    def state_names(conf: UpdaterProto) -> tuple[str, ...]:
        return ("nesterov_history",)

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        self.kernels.nesterov(update, self.conf.momentum, state[0])


class Adam(Updater):
    @staticmethod
    def state_names(conf: UpdaterProto) -> tuple[str, ...]:
        return ("adam_mean", "adam_square")

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        adam = self.conf.adam_conf
        mean, square = state
        self.kernels.adam(update, (adam.beta1, adam.beta2), self.conf.delta, step + 1, mean, square)


_UPDATERS: dict[int, type[Updater]] = {
    updater_pb2.kSGD: SGD,
    updater_pb2.kNesterov: Nesterov,
    updater_pb2.kAdam: Adam,
}


def make_updater(conf: UpdaterProto, kernels: Kernels) -> Updater:
    return _UPDATERS[conf.type](conf, kernels)


def state_names(conf: UpdaterProto) -> tuple[str, ...]:
    """The arrays that the updater keeps beside each value. They have its size and start at 0."""
    return _UPDATERS[conf.type].state_names(conf)
