"""What a launch is asked to do, and where it starts from."""

from dataclasses import dataclass

from dtrain.cluster.input_guard import InputGuard
from dtrain.cluster.origin import Origin
from dtrain.cluster.profiles import Profiles
from dtrain.cluster.workspace import Workspace
from dtrain.net.model import Model
from dtrain.proto.job_pb2 import JobProto


@dataclass(frozen=True)
class Request:
    job: JobProto
    model: Model
    job_as_given: str  # Its text before `build_model` settled what depends on the data.
    workspace: Workspace
    launched_at: float  # By `time.monotonic`.
    resume: bool = False
    as_launched: bool = False  # Whether data that has changed since the last launch is refused.
    profiles: Profiles | None = None


@dataclass(frozen=True)
class Start:
    job: JobProto  # It names all files that other hosts need.
    origin: Origin
    guard: InputGuard
    changes: list[str]  # From the run that this one resumes.
