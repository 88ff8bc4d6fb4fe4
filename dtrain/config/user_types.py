"""The blocks of a job that can name user code."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dtrain.proto import job_pb2, layer_pb2, updater_pb2
from dtrain.proto.job_pb2 import JobProto


class UserTypeField(NamedTuple):
    """A block's pair of fields that choose between a built-in type and a user's class."""

    place: str  # The block's name in messages.
    block: Any
    user_kind: int  # The enum value that stands for user code.
    kind_field: str = "type"
    name_field: str = "user_type"


def user_type_fields(job: JobProto) -> Iterator[UserTypeField]:
    yield UserTypeField("train_one_batch", job.train_one_batch, job_pb2.kUserAlg, "alg", "user_alg")
    yield UserTypeField("updater", job.updater, updater_pb2.kUserUpdater)
    yield UserTypeField("updater.learning_rate", job.updater.learning_rate, updater_pb2.kUserChange)
    for layer in job.neuralnet.layer:
        yield UserTypeField(f'layer "{layer.name}"', layer, layer_pb2.kUserLayer)
        for param in layer.param:
            yield UserTypeField(
                f'an init of layer "{layer.name}"', param.init, updater_pb2.kUserInit
            )


def resolve_user_types(job: JobProto) -> None:
    """Set the type enum of each block that names a user type, so later code reads only the enum."""
    for field in user_type_fields(job):
        if field.block.HasField(field.name_field):
            setattr(field.block, field.kind_field, field.user_kind)
