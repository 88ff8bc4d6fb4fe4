"""What a launch is asked to do, and where it starts from."""

from dataclasses import dataclass

from dtrain.checkpoint.restore import RestorePoint
from dtrain.controller.input_guard import InputGuard
from dtrain.net.model import Model
from dtrain.proto.job_pb2 import JobProto
from dtrain.workspace.folder import Workspace
from dtrain.workspace.profiles import Profiles


@dataclass(frozen=True)
class Request:
    """A job to launch, and how."""

    job: JobProto
    model: Model
    job_as_given: str  # Its text before `build_model` settled what depends on the data.
    workspace: Workspace
    launched_at: float  # By `time.monotonic`.
    resume: bool = False
    as_launched: bool = False  # Whether data that has changed since the last launch is refused.
    profiles: Profiles | None = None


@dataclass(frozen=True)
class StartingPoint:
    """What the launcher has found out from the workspace and the job's inputs."""

    job: JobProto  # It names all files that other hosts need.
    restore_point: RestorePoint
    guard: InputGuard
    changes: list[str]  # From the run that this one resumes.
