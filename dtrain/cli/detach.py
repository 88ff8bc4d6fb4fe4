"""`launch --detach`: the same command, run again in a session of its own.

Its output reaches the terminal until the job is under way, so that refusals are seen there.
"""

import os
import shlex
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from typing import NoReturn

from dtrain.workspace.folder import Workspace

DETACHED_VARIABLE = "DTRAIN_DETACHED"
STARTED = b"\0"


def detach_if(is_asked: bool) -> Callable[[Workspace], None]:
    """What to call when the job is under way. If asked, only the background process returns."""
    if os.environ.pop(DETACHED_VARIABLE, None):
        return cache(_release_terminal)  # Only the first call acts.
    if is_asked:
        _run_detached()
    return lambda workspace: None


def _run_detached() -> NoReturn:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "dtrain", *sys.argv[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        env=os.environ | {DETACHED_VARIABLE: "1"},
    )
    assert child.stdout
    try:
        messages, has_started, result = child.stdout.read().partition(STARTED)
    except KeyboardInterrupt:
        child.terminate()
        raise
    sys.stderr.buffer.write(messages)
    sys.stdout.buffer.write(result)
    sys.exit(0 if has_started else child.wait())


def _release_terminal(workspace: Workspace) -> None:
    """Write to a log from here on, which lets the first command return."""
    root, log = shlex.quote(str(workspace.root)), workspace.logs / "launcher.log"
    print(f"See `dtrain status {root}`, `dtrain stop {root}` and {log}.", file=sys.stderr)
    os.write(1, STARTED + os.fsencode(f"{workspace.root}\n"))
    with log.open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
