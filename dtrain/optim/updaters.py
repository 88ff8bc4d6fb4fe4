"""The rules that turn gradients into new values. The caller owns all arrays, state included."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import lru_cache, partial

from dtrain.kernels.protocol import UNCLIPPED, Array, ServerKernels, Update
from dtrain.optim.schedules import learning_rate
from dtrain.optim.user import user_state_names, user_update
from dtrain.proto import updater_pb2
from dtrain.proto.updater_pb2 import UpdaterProto


class Updater(ABC):
    """An update rule, with the job's learning rate, weight decay and gradient clipping."""

    # Checkpoints store state under these names, so one name must keep one meaning.
    state: tuple[str, ...] = ()

    def __init__(self, conf: UpdaterProto, kernels: ServerKernels) -> None:
        self.conf = conf
        self.kernels = kernels
        self.rate_at = lru_cache(1)(partial(learning_rate, conf.learning_rate))  # For all chunks.
        self.clip = (conf.clip_low, conf.clip_high) if conf.clip_low < conf.clip_high else UNCLIPPED

    def apply(
        self,
        step: int,
        gradients: Sequence[Array],
        value: Array,
        new_value: Array,
        state: Sequence[Array],
        lr_scale: float,
        wd_scale: float,
        updates: int | None = None,
    ) -> None:
        """Write one chunk's `new_value`, and advance its `state` in place. Steps count from 0.

        `updates` is how many this state has seen, where other copies took some of the steps.
        """
        rate = self.rate_at(step) * lr_scale
        decay = self.conf.weight_decay * wd_scale
        update = Update(gradients, value, new_value, rate, decay, self.clip)
        self._advance(step if updates is None else updates, update, state)

    @classmethod
    def state_names(cls, conf: UpdaterProto) -> tuple[str, ...]:
        return cls.state

    @abstractmethod
    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None: ...


class SGD(Updater):
    """Stochastic gradient descent, with or without momentum."""

    @classmethod
    def state_names(cls, conf: UpdaterProto) -> tuple[str, ...]:
        return ("sgd_history",) if conf.momentum else ()

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        self.kernels.sgd(update, self.conf.momentum, state[0] if state else None)


class Nesterov(Updater):
    """SGD with Nesterov's momentum."""

    state = ("nesterov_history",)

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        self.kernels.nesterov(update, self.conf.momentum, state[0])


class AdaGrad(Updater):
    """Divides by the root of the sum of squared gradients."""

    state = ("adagrad_square",)

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        self.kernels.adagrad(update, 1.0, 1.0, self.conf.delta, state[0])


class RMSProp(Updater):
    """Divides by the root of a moving average of squared gradients."""

    state = ("rmsprop_square",)

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        rho = self.conf.rmsprop_conf.rho
        self.kernels.adagrad(update, rho, 1 - rho, self.conf.delta, state[0])


class AdaDelta(Updater):
    """RMSProp, scaled by a moving average of squared updates."""

    state = ("adadelta_square", "adadelta_step_square")

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        self.kernels.adadelta(update, self.conf.adadelta_conf.rho, self.conf.delta, *state)


class Adam(Updater):
    """Adam and AdamW, whose state means the same."""

    state = ("adam_mean", "adam_square")

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        conf, (mean, square) = self.conf, state
        betas = conf.adam_conf.beta1, conf.adam_conf.beta2
        decoupled = conf.type == updater_pb2.kAdamW
        self.kernels.adam(update, betas, conf.delta, step + 1, mean, square, decoupled)


class AdamMax(Updater):
    """Adam with the infinity norm."""

    state = ("adamax_mean", "adamax_peak")

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        betas = self.conf.adammax_conf.beta1, self.conf.adammax_conf.beta2
        self.kernels.adamax(update, betas, self.conf.delta, step + 1, *state)


class UserUpdater(Updater):
    """Runs a `dtrain.Updater`."""

    state_names = staticmethod(user_state_names)

    def _advance(self, step: int, update: Update, state: Sequence[Array]) -> None:
        user_update(self.conf, step, update, state)


UPDATERS: dict[int, type[Updater]] = {
    updater_pb2.kSGD: SGD,
    updater_pb2.kNesterov: Nesterov,
    updater_pb2.kAdaGrad: AdaGrad,
    updater_pb2.kRMSProp: RMSProp,
    updater_pb2.kAdaDelta: AdaDelta,
    updater_pb2.kAdam: Adam,
    updater_pb2.kAdamW: Adam,
    updater_pb2.kAdamMax: AdamMax,
    updater_pb2.kUserUpdater: UserUpdater,
}


def make_updater(conf: UpdaterProto, kernels: ServerKernels) -> Updater:
    return UPDATERS[conf.type](conf, kernels)


def state_names(conf: UpdaterProto) -> tuple[str, ...]:
    """The arrays that the updater keeps beside each value. They have its size and start at 0."""
    return UPDATERS[conf.type].state_names(conf)
