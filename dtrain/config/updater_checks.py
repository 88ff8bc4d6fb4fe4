"""Checks that the fields of an updater, and of its learning-rate schedule, fit together."""

from collections.abc import Iterator
from itertools import pairwise

from dtrain.config.fields import FieldIssue
from dtrain.proto import updater_pb2
from dtrain.proto.updater_pb2 import ChangeMethod, LRGenProto, UpdaterProto, UpdaterType

LEARNING_RATE = "updater.learning_rate"

# Each schedule's block, and the fields of it that have no useful default.
_SCHEDULE_CONFS = {
    updater_pb2.kFixedStep: ("fixedstep_conf", ("step", "step_lr")),
    updater_pb2.kStep: ("step_conf", ("change_freq",)),
    updater_pb2.kLinear: ("linear_conf", ("change_freq", "final_lr")),
    updater_pb2.kExponential: ("exponential_conf", ("change_freq",)),
    updater_pb2.kInverse: ("inverse_conf", ("pow",)),
    updater_pb2.kInverseT: ("inverset_conf", ("final_lr",)),
    updater_pb2.kCosine: ("cosine_conf", ()),
}

# The updaters that read each of the fields that not all of them read.
_UPDATER_FIELDS = {
    "momentum": (updater_pb2.kSGD, updater_pb2.kNesterov),
    "delta": tuple(
        set(UpdaterType.values())
        - {updater_pb2.kSGD, updater_pb2.kNesterov, updater_pb2.kUserUpdater}
    ),
    "adam_conf": (updater_pb2.kAdam, updater_pb2.kAdamW),
    "adammax_conf": (updater_pb2.kAdamMax,),
    "rmsprop_conf": (updater_pb2.kRMSProp,),
    "adadelta_conf": (updater_pb2.kAdaDelta,),
}


def updater_problems(updater: UpdaterProto) -> Iterator[FieldIssue]:
    yield from _schedule_problems(updater.learning_rate)
    low, high = updater.clip_low, updater.clip_high
    if low < high and not low < 0 < high:
        complaint = f"clips every gradient to one sign, between {low:g} and {high:g}"
        yield "updater", f"{complaint}. Set clip_low below 0 and clip_high above it."


def _schedule_problems(schedule: LRGenProto) -> Iterator[FieldIssue]:
    if schedule.type not in _SCHEDULE_CONFS:
        return
    conf, needed = _SCHEDULE_CONFS[schedule.type]
    given = {field.name for field, _ in getattr(schedule, conf).ListFields()}
    if missing := [name for name in needed if name not in given]:
        lines = " ".join(f"{name}: ..." for name in missing)
        kind = ChangeMethod.Name(schedule.type)
        yield LEARNING_RATE, f"of type {kind} needs {conf} {{ {lines} }}."
    elif schedule.type == updater_pb2.kFixedStep:
        steps, rates = schedule.fixedstep_conf.step, schedule.fixedstep_conf.step_lr
        if len(steps) != len(rates):
            counts = f"{len(steps)} of step and {len(rates)} of step_lr"
            yield f"{LEARNING_RATE}.{conf}", f"has {counts}. Give one rate for each step."
        if any(earlier >= later for earlier, later in pairwise(steps)):
            yield f"{LEARNING_RATE}.{conf}.step", f"must rise, but is {list(steps)}."


def unused_updater_fields(updater: UpdaterProto) -> Iterator[FieldIssue]:
    for field, value in updater.ListFields():
        if value != 0 and updater.type not in _UPDATER_FIELDS.get(field.name, [updater.type]):
            yield f"updater.{field.name}", f"{UpdaterType.Name(updater.type)} does not use it"
    if updater.clip_low >= updater.clip_high and (updater.clip_low or updater.clip_high):
        yield "updater.clip_high", "it is not above clip_low"
    if updater.type == updater_pb2.kRMSProp and not updater.rmsprop_conf.HasField("rho"):
        yield "kRMSProp's running mean", "rho is 0 when unset; add rmsprop_conf { rho: 0.9 }"
    schedule = updater.learning_rate
    for owner, (conf, _) in _SCHEDULE_CONFS.items():
        if owner != schedule.type and schedule.HasField(conf):
            actual, needed = ChangeMethod.Name(schedule.type), ChangeMethod.Name(owner)
            yield f"{LEARNING_RATE}.{conf}", f"the type is {actual}, not {needed}"
    if (
        schedule.type == updater_pb2.kFixedStep
        and schedule.HasField("base_lr")
        and schedule.base_lr not in schedule.fixedstep_conf.step_lr[:1]
    ):
        yield f"{LEARNING_RATE}.base_lr", "kFixedStep takes its rates from step_lr"
