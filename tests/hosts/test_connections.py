import ctypes
import os
import socket

import psutil
import pytest

from tests.gates import Gates
from tests.jobs import smooth_job

pytestmark = pytest.mark.root
PIDFD_GETFD = 438


def reset_connections(pid):
    """Abort a process's TCP connections: connecting to AF_UNSPEC sends the peer a reset."""
    libc, process = ctypes.CDLL(None), os.pidfd_open(pid)
    count = 0
    for name in os.listdir(f"/proc/{pid}/fd"):  # noqa: PTH208
        if os.readlink(f"/proc/{pid}/fd/{name}").startswith("socket:"):  # noqa: PTH115
            with socket.socket(fileno=libc.syscall(PIDFD_GETFD, process, int(name), 0)) as found:
                is_listening = found.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
                if found.family == socket.AF_INET and not is_listening:
                    count += libc.connect(found.fileno(), bytes(16), 16) == 0
    os.close(process)
    return count


def test_a_reset_between_hosts_costs_one_step_and_no_bit(remote, testbed, data, shared_folder):
    hosts, gates = testbed.hosts("h1", "h2"), Gates(shared_folder)
    undisturbed = remote.train(gates.added_to(smooth_job(data)), *hosts)
    gates = Gates(shared_folder, 7)
    run = remote.start(gates.added_to(smooth_job(data)), *hosts)
    with gates.at(7, run):
        server = psutil.Process(run.pid("server", 1))
        assert reset_connections(server.pid)
        run.until(lambda: "Recovering" in run.text)
        assert server.is_running()
    assert run.finish().model_bytes == undisturbed.model_bytes
    (recovery,) = run.recoveries
    assert "lost its connection to" in recovery["cause"]
    assert recovery["steps_redone"] == 1
