"""A worker or server, as its agent starts it: ROLE NUMBER CONTROL_FD ARENA_FD CORE..."""

import os
import sys
import traceback

from dtrain.comm.control import Control
from dtrain.comm.lifetime import die_with_parent
from dtrain.errors import DtrainError
from dtrain.proto.control_pb2 import Envelope


def main() -> None:
    die_with_parent()
    role, (number, control_file, shared_file, *cores) = sys.argv[1], map(int, sys.argv[2:])
    os.sched_setaffinity(0, cores)
    control = Control(control_file)
    try:
        # Imported once the heartbeat runs, since this is slow on a loaded machine.
        from dtrain.plan.hosts import Process
        from dtrain.runtime.boot import boot

        boot(Process(role, number), control, shared_file)
    except DtrainError as error:
        print(error)
        control.send(Envelope(failure=str(error)))
    except Exception as error:
        traceback.print_exc()
        control.send(Envelope(failure=f"{type(error).__name__}: {error}"))
    os._exit(1)


if __name__ == "__main__":
    main()
