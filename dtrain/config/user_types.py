"""The blocks of a job that can name user code."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dtrain.config.fields import Remark
from dtrain.proto import job_pb2, layer_pb2, updater_pb2
from dtrain.proto.job_pb2 import JobProto


class Slot(NamedTuple):
    place: str  # As messages name it.
    block: Any
    user_kind: int  # The enum value that stands for user code.
    kind_field: str = "type"
    name_field: str = "user_type"

    @property
    def is_user(self) -> bool:
        return bool(getattr(self.block, self.kind_field) == self.user_kind)


def slots(job: JobProto) -> Iterator[Slot]:
    yield Slot("train_one_batch", job.train_one_batch, job_pb2.kUserAlg, "alg", "user_alg")
    yield Slot("updater", job.updater, updater_pb2.kUserUpdater)
    yield Slot("updater.learning_rate", job.updater.learning_rate, updater_pb2.kUserChange)
    for layer in job.neuralnet.layer:
        yield Slot(f'layer "{layer.name}"', layer, layer_pb2.kUserLayer)
        for param in layer.param:
            yield Slot(f'an init of layer "{layer.name}"', param.init, updater_pb2.kUserInit)


def settle_user_types(job: JobProto) -> None:
    """A user type wins over the enum, so that the rest of dtrain needs to read only that."""
    for slot in slots(job):
        if slot.block.HasField(slot.name_field):
            setattr(slot.block, slot.kind_field, slot.user_kind)


def idle_settings(job: JobProto) -> Iterator[Remark]:
    """Each setting that no user code will read, and why."""
    if job.setting and not job.user_code:
        yield f'the setting "{job.setting[0].name}"', "the job has no user_code"
    for slot in slots(job):
        calls_back = slot.block.DESCRIPTOR.name == "LayerProto" and (
            slot.block.type == layer_pb2.kCallback
        )
        if slot.block.setting and not slot.is_user and not calls_back:
            name = slot.block.setting[0].name
            yield f'the setting "{name}" of {slot.place}', f"it has no {slot.name_field}"
