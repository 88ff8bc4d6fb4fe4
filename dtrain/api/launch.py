"""Launches a job from a script, a thread or a notebook."""

import contextvars
import os
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import Any

from dtrain.api.confs import ClusterLike, JobLike, job_of
from dtrain.api.net import Net, load
from dtrain.api.staged_arrays import Data, staged_arrays
from dtrain.config.load import job_text
from dtrain.config.notices import notices
from dtrain.controller import launcher
from dtrain.controller.observer import Outcome
from dtrain.controller.request import Request
from dtrain.display import Display
from dtrain.errors import InputError
from dtrain.net.model import build_model
from dtrain.nn.compose import Composition, composition_of, source_file
from dtrain.user.code import activate
from dtrain.user.contracts import function_name
from dtrain.workspace.folder import Workspace

STOP_RETRY_SECONDS = 0.1
# A file lock does not keep out another thread of the process that holds it.
_WORKSPACE_LOCKS: dict[Path, Lock] = {}


@dataclass(frozen=True)
class Run:
    """What a launch left in its workspace."""

    workspace: Path
    finished: bool  # False if `dtrain stop` ended it.
    metrics: dict[str, dict[str, Any]]  # The last line of metrics.jsonl in each phase.
    history: list[dict[str, Any]] = field(repr=False)  # All its lines.

    @cached_property
    def model(self) -> Net:
        return load(self.workspace)


def launch(
    cluster: ClusterLike | JobLike | None = None,
    job: JobLike | None = None,
    *,
    data: Data | None = None,
    test_data: Data | None = None,
    validation_data: Data | None = None,
    workspace: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Run:
    """Train a job, as `dtrain launch` does. With one argument, that is the job.

    Each kind of data is `(records, labels)` for the net's kMemoryData. On KeyboardInterrupt the
    job writes a checkpoint and ends before the exception goes on.
    """
    launched_at = time.monotonic()
    given: Any = (None, cluster) if job is None else (cluster, job)
    if composition := composition_of(given[1]):
        _require_launchable(composition)
    moved = {} if workspace is None else {"cluster.workspace": workspace}
    conf = job_of(given[1], given[0], {**(settings or {}), **moved})
    activate(conf)  # First, since it refuses a file that launches itself.
    folder = launcher.workspace_of(conf)
    lock = _WORKSPACE_LOCKS.setdefault(folder.root.resolve(), Lock())
    if not lock.acquire(blocking=False):
        raise InputError(f"a job is running in {folder.root}. Choose another workspace.")
    arrays = {"train": data, "validate": validation_data, "test": test_data}
    try:
        with staged_arrays(conf, folder, arrays), closing(Display(quiet)) as display:
            as_given = job_text(conf)
            request = Request(conf, build_model(conf), as_given, folder, launched_at, resume)
            for text in notices(conf):
                display.notice(text)
            outcome = _in_own_thread(lambda: launcher.launch(request, display), folder)
    finally:
        lock.release()
    history = folder.metrics_lines()
    latest = {line["phase"]: line for line in history}
    return Run(folder.root.absolute(), outcome.finished, latest, history)


def _require_launchable(job: Composition) -> None:
    if not job.is_trainable:
        raise InputError("the net has no loss. End it with one, such as nn.softmax_loss(scores).")
    for used in job.user_objects:
        is_hidden = "<" in (used.__qualname__ if isinstance(used, type) else function_name(used))
        if is_hidden or not source_file(used):
            raise InputError(
                f"workers cannot load {getattr(used, '__name__', used)}. Define it at the top "
                "level of a .py file, and import it from there."
            )


def _in_own_thread(run: Callable[[], Outcome], folder: Workspace) -> Outcome:
    """The launcher needs an event loop of its own, and the caller's thread may be running one."""
    with ThreadPoolExecutor(1, "dtrain-launcher") as thread:
        future = thread.submit(contextvars.copy_context().run, run)
        try:
            wait([future])
        finally:
            while not future.done():  # Asked again, in case the launcher was not yet listening.
                with suppress(OSError):
                    folder.stop_request.touch()
                wait([future], STOP_RETRY_SECONDS)
        return future.result()
