"""The learning rate as a pure function of the step."""

import math
from bisect import bisect_right

from dtrain.optim.user import user_rate
from dtrain.proto import updater_pb2
from dtrain.proto.updater_pb2 import LRGenProto


def learning_rate(conf: LRGenProto, step: int) -> float:
    """The rate of the update that follows `step` finished ones."""
    warmup = (step + 1) / conf.warmup_steps if step < conf.warmup_steps else 1
    return warmup * _scheduled_rate(conf, step)


def _scheduled_rate(conf: LRGenProto, step: int) -> float:
    base = conf.base_lr
    match conf.type:
        case updater_pb2.kFixed:
            return base
        case updater_pb2.kInverseT:
            return base / (1 + step / conf.inverset_conf.final_lr)
        case updater_pb2.kInverse:
            return base * math.pow(1 + conf.inverse_conf.gamma * step, -conf.inverse_conf.pow)
        case updater_pb2.kExponential:
            return base * math.pow(0.5, step / conf.exponential_conf.change_freq)
        case updater_pb2.kLinear:
            done = min(step / conf.linear_conf.change_freq, 1)
            return (1 - done) * base + done * conf.linear_conf.final_lr
        case updater_pb2.kStep:
            return base * conf.step_conf.gamma ** (step // conf.step_conf.change_freq)
        case updater_pb2.kFixedStep:
            reached = bisect_right(conf.fixedstep_conf.step, step)
            return conf.fixedstep_conf.step_lr[max(reached - 1, 0)]
        case updater_pb2.kCosine:
            start, cosine = conf.warmup_steps, conf.cosine_conf
            done = min(max(step - start, 0) / max(cosine.change_freq - start, 1), 1)
            return cosine.final_lr + (base - cosine.final_lr) * (1 + math.cos(math.pi * done)) / 2
    return user_rate(conf, step)
