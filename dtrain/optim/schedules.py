"""The learning rate as a pure function of the step."""

import math
from bisect import bisect_right
from collections.abc import Callable

from dtrain.optim.user import user_rate
from dtrain.proto import updater_pb2
from dtrain.proto.updater_pb2 import LRGenProto


def learning_rate(conf: LRGenProto, step: int) -> float:
    """The rate of the update that follows `step` finished ones."""
    warmth = (step + 1) / conf.warmup_steps if step < conf.warmup_steps else 1
    return warmth * SCHEDULES[conf.type](conf, step)


def _fixed(conf: LRGenProto, step: int) -> float:
    return conf.base_lr


def _inverse_t(conf: LRGenProto, step: int) -> float:
    return conf.base_lr / (1 + step / conf.inverset_conf.final_lr)


def _inverse(conf: LRGenProto, step: int) -> float:
    return conf.base_lr * math.pow(1 + conf.inverse_conf.gamma * step, -conf.inverse_conf.pow)


def _exponential(conf: LRGenProto, step: int) -> float:
    return conf.base_lr * math.pow(0.5, step / conf.exponential_conf.change_freq)


def _linear(conf: LRGenProto, step: int) -> float:
    done = min(step / conf.linear_conf.change_freq, 1)
    return (1 - done) * conf.base_lr + done * conf.linear_conf.final_lr


def _step(conf: LRGenProto, step: int) -> float:
    return conf.base_lr * conf.step_conf.gamma ** (step // conf.step_conf.change_freq)


def _fixed_step(conf: LRGenProto, step: int) -> float:
    reached = bisect_right(conf.fixedstep_conf.step, step)
    return conf.fixedstep_conf.step_lr[max(reached - 1, 0)]


def _cosine(conf: LRGenProto, step: int) -> float:
    start, end, final = conf.warmup_steps, conf.cosine_conf.change_freq, conf.cosine_conf.final_lr
    done = min(max(step - start, 0) / max(end - start, 1), 1)
    return final + (conf.base_lr - final) * (1 + math.cos(math.pi * done)) / 2


SCHEDULES: dict[int, Callable[[LRGenProto, int], float]] = {
    updater_pb2.kFixed: _fixed,
    updater_pb2.kInverseT: _inverse_t,
    updater_pb2.kInverse: _inverse,
    updater_pb2.kExponential: _exponential,
    updater_pb2.kLinear: _linear,
    updater_pb2.kStep: _step,
    updater_pb2.kFixedStep: _fixed_step,
    updater_pb2.kCosine: _cosine,
    updater_pb2.kUserChange: user_rate,
}
