"""Takes a worker or server from its start to its loop."""

import os

from dtrain.comm.arena import Arena
from dtrain.comm.control import Control
from dtrain.comm.mailbox import Mailbox, Route
from dtrain.kernels.cpu import load_kernels
from dtrain.plan.hosts import WORKER, Process
from dtrain.proto.control_pb2 import Envelope
from dtrain.runtime.server import Server
from dtrain.runtime.setup import unpack_plan
from dtrain.runtime.worker import Worker

COMPILING = "Compiling kernels for this processor. Later launches load them from the cache."


def boot(process: Process, control: Control, shared_file: int) -> None:
    threads = len(os.sched_getaffinity(0))
    print(f"{process}: pid {os.getpid()}, {threads} thread(s)")
    kernels = load_kernels(threads, lambda: control.send(Envelope(notice=COMPILING)))
    setup = control.receive().envelope.setup
    plan = unpack_plan(setup)
    shares = plan.job.cluster.share_memory
    mailbox = Mailbox(Arena(plan.layout.size, shared_file if shares else None))
    kind = Worker if process.role == WORKER else Server
    role = kind(plan, process.number, setup, kernels, mailbox, control)
    control.send(Envelope(is_reply=True, address=mailbox.address))

    while not (message := control.receive()).envelope.HasField("start"):
        assert isinstance(role, Server)
        role.obey(message)
    host = plan.hosts.of(process)
    mailbox.routes = {
        peer: Route(address, shares and plan.hosts.of(peer) == host)
        for peer, address in zip(
            plan.hosts.processes, message.envelope.start.addresses, strict=True
        )
    }
    print(f"{process}: starting at step {setup.first_step}")
    control.describe = role.describe
    role.run()
