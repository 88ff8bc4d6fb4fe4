"""What a launch is asked to do, and the context that it runs in."""

from dataclasses import dataclass

from dtrain.checkpoint.restore import RestorePoint
from dtrain.controller.input_guard import InputGuard
from dtrain.controller.observer import QueuedObserver
from dtrain.net.model import Model
from dtrain.proto.job_pb2 import JobProto
from dtrain.workspace.folder import Workspace
from dtrain.workspace.profiles import Profiles
from dtrain.workspace.writer import WorkspaceWriter


@dataclass(frozen=True)
class Request:
    """A job to launch, and how."""

    job: JobProto
    model: Model
    job_as_given: str  # Its text before `build_model` settled what depends on the data.
    workspace: Workspace
    launched_at: float  # By `time.monotonic`.
    resume: bool = False
    refuses_changed_inputs: bool = False  # Since the launch that it resumes.
    profiles: Profiles | None = None


@dataclass(frozen=True)
class RunContext:
    """What the parts of the controller share for one launch."""

    request: Request
    job: JobProto  # The request's, with the names of all files that other hosts need.
    restore_point: RestorePoint  # At the launch.
    changes: list[str]  # From the run that this one resumes.
    guard: InputGuard
    writer: WorkspaceWriter
    observer: QueuedObserver
