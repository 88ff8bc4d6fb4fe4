"""`launch --detach`: the same command, run again in a session of its own.

Its output reaches the terminal until the job is under way, so that refusals are seen there.
"""

import os
import shlex
import subprocess
import sys
from typing import NoReturn

from dtrain.workspace.folder import Workspace

MARK = "DTRAIN_DETACHED"
ALL_IS_WELL = b"\0"


def run_detached() -> NoReturn:
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", "dtrain", *sys.argv[1:]],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        env=os.environ | {MARK: "1"},
    )
    assert child.stdout
    try:
        said, is_well, result = child.stdout.read().partition(ALL_IS_WELL)
    except KeyboardInterrupt:
        child.terminate()
        raise
    sys.stderr.buffer.write(said)
    sys.stdout.buffer.write(result)
    sys.exit(0 if is_well else child.wait())


class Detached:
    def __init__(self) -> None:
        self.has_let_go = False

    @staticmethod
    def current() -> "Detached | None":
        return Detached() if os.environ.pop(MARK, None) else None

    def let_go(self, workspace: Workspace) -> None:
        """Write to a log from here on, which lets the first command return."""
        if self.has_let_go:
            return
        self.has_let_go, log = True, workspace.logs / "launcher.log"
        root = shlex.quote(str(workspace.root))
        print(f"See `dtrain status {root}`, `dtrain stop {root}` and {log}.", file=sys.stderr)
        os.write(1, ALL_IS_WELL + os.fsencode(f"{workspace.root}\n"))
        with log.open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
