from dtrain.proto import job_pb2 as _job_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Envelope(_message.Message):
    __slots__ = ("role", "number", "is_reply", "spawn", "pids", "setup", "address", "load", "start", "hold", "end_at", "reached", "fetch", "beat", "tally", "notice", "failure", "exited", "log")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    IS_REPLY_FIELD_NUMBER: _ClassVar[int]
    SPAWN_FIELD_NUMBER: _ClassVar[int]
    PIDS_FIELD_NUMBER: _ClassVar[int]
    SETUP_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    HOLD_FIELD_NUMBER: _ClassVar[int]
    END_AT_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    FETCH_FIELD_NUMBER: _ClassVar[int]
    BEAT_FIELD_NUMBER: _ClassVar[int]
    TALLY_FIELD_NUMBER: _ClassVar[int]
    NOTICE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    EXITED_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    role: str
    number: int
    is_reply: bool
    spawn: Spawn
    pids: Pids
    setup: Setup
    address: str
    load: int
    start: Start
    hold: bool
    end_at: int
    reached: int
    fetch: Fetch
    beat: Beat
    tally: Tally
    notice: str
    failure: str
    exited: int
    log: bytes
    def __init__(self, role: _Optional[str] = ..., number: _Optional[int] = ..., is_reply: _Optional[bool] = ..., spawn: _Optional[_Union[Spawn, _Mapping]] = ..., pids: _Optional[_Union[Pids, _Mapping]] = ..., setup: _Optional[_Union[Setup, _Mapping]] = ..., address: _Optional[str] = ..., load: _Optional[int] = ..., start: _Optional[_Union[Start, _Mapping]] = ..., hold: _Optional[bool] = ..., end_at: _Optional[int] = ..., reached: _Optional[int] = ..., fetch: _Optional[_Union[Fetch, _Mapping]] = ..., beat: _Optional[_Union[Beat, _Mapping]] = ..., tally: _Optional[_Union[Tally, _Mapping]] = ..., notice: _Optional[str] = ..., failure: _Optional[str] = ..., exited: _Optional[int] = ..., log: _Optional[bytes] = ...) -> None: ...

class Spawn(_message.Message):
    __slots__ = ("children", "heartbeat_timeout")
    class Child(_message.Message):
        __slots__ = ("role", "number", "cores")
        ROLE_FIELD_NUMBER: _ClassVar[int]
        NUMBER_FIELD_NUMBER: _ClassVar[int]
        CORES_FIELD_NUMBER: _ClassVar[int]
        role: str
        number: int
        cores: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, role: _Optional[str] = ..., number: _Optional[int] = ..., cores: _Optional[_Iterable[int]] = ...) -> None: ...
    CHILDREN_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    children: _containers.RepeatedCompositeFieldContainer[Spawn.Child]
    heartbeat_timeout: float
    def __init__(self, children: _Optional[_Iterable[_Union[Spawn.Child, _Mapping]]] = ..., heartbeat_timeout: _Optional[float] = ...) -> None: ...

class Pids(_message.Message):
    __slots__ = ("pids",)
    PIDS_FIELD_NUMBER: _ClassVar[int]
    pids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, pids: _Optional[_Iterable[int]] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("version", "pid", "cores")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    CORES_FIELD_NUMBER: _ClassVar[int]
    version: str
    pid: int
    cores: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, version: _Optional[str] = ..., pid: _Optional[int] = ..., cores: _Optional[_Iterable[int]] = ...) -> None: ...

class Setup(_message.Message):
    __slots__ = ("job", "surveys", "worker_hosts", "server_hosts", "first_step", "loaded")
    JOB_FIELD_NUMBER: _ClassVar[int]
    SURVEYS_FIELD_NUMBER: _ClassVar[int]
    WORKER_HOSTS_FIELD_NUMBER: _ClassVar[int]
    SERVER_HOSTS_FIELD_NUMBER: _ClassVar[int]
    FIRST_STEP_FIELD_NUMBER: _ClassVar[int]
    LOADED_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.JobProto
    surveys: _containers.RepeatedScalarFieldContainer[str]
    worker_hosts: _containers.RepeatedScalarFieldContainer[int]
    server_hosts: _containers.RepeatedScalarFieldContainer[int]
    first_step: int
    loaded: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, job: _Optional[_Union[_job_pb2.JobProto, _Mapping]] = ..., surveys: _Optional[_Iterable[str]] = ..., worker_hosts: _Optional[_Iterable[int]] = ..., server_hosts: _Optional[_Iterable[int]] = ..., first_step: _Optional[int] = ..., loaded: _Optional[_Iterable[str]] = ...) -> None: ...

class Start(_message.Message):
    __slots__ = ("addresses",)
    ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    addresses: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, addresses: _Optional[_Iterable[str]] = ...) -> None: ...

class Fetch(_message.Message):
    __slots__ = ("chunk", "step")
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    chunk: int
    step: int
    def __init__(self, chunk: _Optional[int] = ..., step: _Optional[int] = ...) -> None: ...

class Beat(_message.Message):
    __slots__ = ("step", "progress", "waiting_for")
    STEP_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    WAITING_FOR_FIELD_NUMBER: _ClassVar[int]
    step: int
    progress: int
    waiting_for: str
    def __init__(self, step: _Optional[int] = ..., progress: _Optional[int] = ..., waiting_for: _Optional[str] = ...) -> None: ...

class Tally(_message.Message):
    __slots__ = ("phase", "step", "scores", "passes", "samples", "tensor_bytes")
    class Score(_message.Message):
        __slots__ = ("loss", "correct", "rows")
        LOSS_FIELD_NUMBER: _ClassVar[int]
        CORRECT_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        loss: float
        correct: int
        rows: int
        def __init__(self, loss: _Optional[float] = ..., correct: _Optional[int] = ..., rows: _Optional[int] = ...) -> None: ...
    class ScoresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Tally.Score
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Tally.Score, _Mapping]] = ...) -> None: ...
    PHASE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    PASSES_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    TENSOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    phase: str
    step: int
    scores: _containers.MessageMap[str, Tally.Score]
    passes: int
    samples: int
    tensor_bytes: int
    def __init__(self, phase: _Optional[str] = ..., step: _Optional[int] = ..., scores: _Optional[_Mapping[str, Tally.Score]] = ..., passes: _Optional[int] = ..., samples: _Optional[int] = ..., tensor_bytes: _Optional[int] = ...) -> None: ...
