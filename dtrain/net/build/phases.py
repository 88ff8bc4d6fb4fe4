"""Selects the layer confs of a phase: train, validate or test."""

from collections.abc import Sequence

from dtrain.errors import InputError, suggest
from dtrain.proto import layer_pb2
from dtrain.proto.layer_pb2 import LayerProto

PHASES = {"train": layer_pb2.kTrain, "validate": layer_pb2.kVal, "test": layer_pb2.kTest}


def is_in(conf: LayerProto, phase: str) -> bool:
    value = PHASES[phase]
    return value not in conf.exclude and (not conf.include or value in conf.include)


def layers_of(confs: Sequence[LayerProto], phase: str) -> dict[str, LayerProto]:
    """The phase's layers by name, in the order of the file, with every source defined."""
    value = PHASES[phase]
    chosen: dict[str, LayerProto] = {}
    for number, conf in enumerate(confs, 1):
        if not conf.name:
            raise InputError(f'layer number {number} has no name. Add name: "...".')
        if not is_in(conf, phase):
            continue
        if conf.name in chosen:
            raise InputError(
                f'the {phase} net has two layers named "{conf.name}". Rename one, or give each '
                "its own phase with include: kTrain, kVal or kTest."
            )
        chosen[conf.name] = conf
    for conf in chosen.values():
        for source in conf.srclayers:
            if source in chosen:
                continue
            reads = f'layer "{conf.name}" reads from "{source}"'
            if any(other.name == source for other in confs):
                raise InputError(
                    f'{reads}, which the {phase} net lacks. Add a layer "{source}" with '
                    f"include: {layer_pb2.Phase.Name(value)}."
                )
            others = [name for name in chosen if name != conf.name]
            raise InputError(f"{reads}, which is not defined. {suggest(source, others)}")
    return chosen
