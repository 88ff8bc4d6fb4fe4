"""Checks a job, takes its workspace, and runs it."""

import asyncio
import re
import signal
import threading
from collections.abc import Callable
from pathlib import Path

from dtrain.cluster.journal import Journal
from dtrain.cluster.observer import Observer, Outcome
from dtrain.cluster.origin import fresh_origin, newest_whole, resumed_origin
from dtrain.cluster.output_files import require_writable
from dtrain.cluster.profiles import Profiles
from dtrain.cluster.slurm import was_requeued
from dtrain.cluster.supervisor import Supervisor
from dtrain.cluster.workspace import Workspace
from dtrain.data.companions import with_companions
from dtrain.errors import DtrainError, InputError, RunError
from dtrain.net.model import Model
from dtrain.proto.job_pb2 import JobProto


def workspace_of(job: JobProto) -> Workspace:
    default = Path("runs", re.sub(r"[^\w-]+", "-", job.name) or "job")
    return Workspace(Path(job.cluster.workspace or default))


def launch(
    job: JobProto,
    model: Model,
    resume: bool,
    observer: Observer,
    launched_at: float,
    on_under_way: Callable[[], None] = lambda: None,
    profiles: Profiles | None = None,
) -> Outcome:
    """`on_under_way` is called once training, or a long wait for it, has begun."""
    workspace = workspace_of(job)
    workspace.require_ours()
    require_writable(job, model)
    resume = resume or was_requeued()
    origin = None if resume else fresh_origin(job, model, observer.notice)
    with workspace.locked():
        if origin and workspace.has_results():
            raise InputError(
                f"{workspace.root} holds an earlier run. Go on with --resume, choose another "
                "folder with --workspace, or delete it."
            )
        origin = origin or resumed_origin(job, model, workspace, observer.notice)
        complete = with_companions(job)
        journal = Journal(workspace, job, origin.step)

        async def supervise() -> Outcome:
            supervisor = Supervisor(
                complete, model, origin, journal, observer, launched_at, on_under_way, profiles
            )
            if threading.current_thread() is threading.main_thread():
                _stop_on_signals(supervisor)
            try:
                return await supervisor.run()
            finally:
                if profiles:
                    journal.write_trace(profiles.trace(launched_at))

        try:
            outcome = asyncio.run(supervise())
        except (DtrainError, OSError) as error:
            journal.fail(str(error))
            if isinstance(error, InputError):
                raise
            last = newest_whole(workspace)
            kept = f"\nThe last checkpoint is {last.folder}." if last else ""
            raise RunError(f"{error}{kept}") from None
        state = "finished" if outcome.finished else "stopped"
        journal.update_status(state=state, step=outcome.step or 0, processes=[])
        return outcome


def _stop_on_signals(supervisor: Supervisor) -> None:
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGINT, supervisor.interrupt)
    loop.add_signal_handler(signal.SIGTERM, supervisor.stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        loop.add_signal_handler(signal.SIGHUP, supervisor.stop)
