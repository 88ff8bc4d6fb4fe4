"""A worker or server, as its agent starts it: ROLE NUMBER CONTROL_FD ARENA_FD THREADS CORE..."""

import os
import resource
import signal
import sys
import traceback

from dtrain.comm.control import Control
from dtrain.comm.system import when_parent_ends
from dtrain.errors import DtrainError, UserCodeError
from dtrain.proto.control_pb2 import Envelope, Failure

OUT_OF_MEMORY = (
    "it ran out of memory. Raise micro_batches, lower batchsize, or split the net over more "
    "hosts. `dtrain plan` shows what each process needs."
)


def main() -> None:
    when_parent_ends(signal.SIGKILL)
    if "DTRAIN_SCHEDULED" in os.environ:  # The agent passes the scheduler's notice on.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    role, (number, control_file, shared_file, threads, *cores) = sys.argv[1], map(int, sys.argv[2:])
    os.sched_setaffinity(0, cores)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # Each peer takes a few.
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    control = Control(control_file)
    try:
        # Imported once the heartbeat runs, since this is slow on a loaded machine.
        from dtrain.ps.topology import Process
        from dtrain.runtime.process import ProcessLoop

        ProcessLoop(Process(role, number), threads, control, shared_file).run()
    except DtrainError as error:
        print(error)
        may_be_transient = any(isinstance(e, UserCodeError) for e in (error, error.__context__))
        failure = Failure(cause=str(error), is_final=not may_be_transient)
    except MemoryError:
        traceback.print_exc()
        failure = Failure(cause=OUT_OF_MEMORY)
    except Exception as error:
        traceback.print_exc()
        failure = Failure(cause=f"{type(error).__name__}: {error}")
    control.send_heartbeat()  # So that the launcher knows at which step it failed.
    control.send(Envelope(failure=failure))
    os._exit(1)


if __name__ == "__main__":
    main()
