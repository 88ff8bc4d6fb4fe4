from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Header(_message.Message):
    __slots__ = ("kind", "sender", "clock", "chunks", "offsets", "sizes", "token", "job_step", "step_counts", "batches", "slowest_clock", "is_last")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        GRADIENTS: _ClassVar[Header.Kind]
        VALUES: _ClassVar[Header.Kind]
        TENSOR: _ClassVar[Header.Kind]
        RELEASE: _ClassVar[Header.Kind]
        BATCH_DONE: _ClassVar[Header.Kind]
        BATCHES: _ClassVar[Header.Kind]
        GROUP_DONE: _ClassVar[Header.Kind]
        CHANGES: _ClassVar[Header.Kind]
        GLOBAL_VALUES: _ClassVar[Header.Kind]
        PULL: _ClassVar[Header.Kind]
        ROWS: _ClassVar[Header.Kind]
        ROW_GRADIENTS: _ClassVar[Header.Kind]
    GRADIENTS: Header.Kind
    VALUES: Header.Kind
    TENSOR: Header.Kind
    RELEASE: Header.Kind
    BATCH_DONE: Header.Kind
    BATCHES: Header.Kind
    GROUP_DONE: Header.Kind
    CHANGES: Header.Kind
    GLOBAL_VALUES: Header.Kind
    PULL: Header.Kind
    ROWS: Header.Kind
    ROW_GRADIENTS: Header.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    SENDER_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    SIZES_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    JOB_STEP_FIELD_NUMBER: _ClassVar[int]
    STEP_COUNTS_FIELD_NUMBER: _ClassVar[int]
    BATCHES_FIELD_NUMBER: _ClassVar[int]
    SLOWEST_CLOCK_FIELD_NUMBER: _ClassVar[int]
    IS_LAST_FIELD_NUMBER: _ClassVar[int]
    kind: Header.Kind
    sender: int
    clock: int
    chunks: _containers.RepeatedScalarFieldContainer[int]
    offsets: _containers.RepeatedScalarFieldContainer[int]
    sizes: _containers.RepeatedScalarFieldContainer[int]
    token: int
    job_step: int
    step_counts: _containers.RepeatedScalarFieldContainer[int]
    batches: _containers.RepeatedScalarFieldContainer[int]
    slowest_clock: int
    is_last: bool
    def __init__(self, kind: _Optional[_Union[Header.Kind, str]] = ..., sender: _Optional[int] = ..., clock: _Optional[int] = ..., chunks: _Optional[_Iterable[int]] = ..., offsets: _Optional[_Iterable[int]] = ..., sizes: _Optional[_Iterable[int]] = ..., token: _Optional[int] = ..., job_step: _Optional[int] = ..., step_counts: _Optional[_Iterable[int]] = ..., batches: _Optional[_Iterable[int]] = ..., slowest_clock: _Optional[int] = ..., is_last: _Optional[bool] = ...) -> None: ...
