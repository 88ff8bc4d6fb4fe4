"""A model that is no net, through the real worker loop, client, sockets and servers."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Queue
from types import SimpleNamespace

import numpy as np
import pytest

from dtrain.comm.arena import Arena
from dtrain.comm.mailbox import Mailbox, Route
from dtrain.comm.sockets import new_network
from dtrain.proto.control_pb2 import Setup
from dtrain.proto.job_pb2 import JobProto
from dtrain.proto.updater_pb2 import ParamGenProto
from dtrain.ps.chunks import ParamUse
from dtrain.ps.params import ParamSpec
from dtrain.ps.plan import plan_params
from dtrain.ps.topology import SERVER, Topology
from dtrain.runtime.server import Server
from dtrain.runtime.trainer import PassResult, Trainer
from dtrain.runtime.worker import Worker
from dtrain.score import Score

STEPS, RATE, WORKERS = 60, 0.3, 3
RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(90, 4)), np.ones(90)])
Y = X @ [1, -2, 3, 0.5, 7] + RNG.normal(size=90)
COLUMNS = {"weight": range(4), "bias": range(1)}


class LinearRegression(Trainer):
    def __init__(self, worker):
        self.x, self.y = X[worker::WORKERS], Y[worker::WORKERS]

    def train(self, step):
        error = self.x @ np.concatenate([self.params.value(*p) for p in COLUMNS.items()]) - self.y
        for name, gradient in zip(COLUMNS, np.split(error @ self.x / len(X), [4]), strict=True):
            self.params.gradient(name, COLUMNS[name])[:] = gradient
            self.params.finish_gradient(name)
        return PassResult({"loss": Score(error @ error, rows=len(error))}, samples=len(X))


class HaltError(Exception):
    pass


def train(topology, kernels, **cluster):
    """Plays the launcher to processes that are threads. Gives the params and what was reported."""
    job = JobProto(disp_freq=STEPS, updater={"learning_rate": {"base_lr": RATE}}, cluster=cluster)
    zeros = ParamGenProto(type="kConstant", value=0)
    specs = {name: ParamSpec(name, (len(rows),), zeros, 1, 1) for name, rows in COLUMNS.items()}
    uses = [ParamUse(*each, worker, True) for each in COLUMNS.items() for worker in range(WORKERS)]
    plan, network, reports = (
        plan_params(job, specs, uses, topology),
        new_network(job.cluster),
        Queue(),
    )
    network.address = "127.0.0.1"
    control = SimpleNamespace(send=reports.put, send_heartbeat=lambda: None)
    halted, halt = os.pipe()
    mailboxes = {p: Mailbox(Arena(plan.layout.size), network, 100) for p in topology.processes}

    def raise_halt():
        raise HaltError

    def run(process):
        mailbox, number = mailboxes[process], process.number
        mailbox.watch(halted, raise_halt)
        mailbox.routes = {
            peer: Route(other.endpoint, topology.host_of(peer) != topology.host_of(process), False)
            for peer, other in mailboxes.items()
        }
        role = Worker(plan, number, kernels, control, LinearRegression(number))
        role = Server(plan, number, kernels, control) if process.role == SERVER else role
        with suppress(HaltError):
            role.join(Setup(job=job, last_step=STEPS), mailbox)
            role.run()
        mailbox.close()
        return role

    with ThreadPoolExecutor(len(mailboxes)) as pool:
        roles = pool.map(run, topology.processes)
        try:  # Each worker reports its metrics, and each server that it has reached the last step.
            reported = [reports.get(timeout=60) for _ in mailboxes]
        finally:
            os.close(halt)
    states = [state for role in list(roles)[WORKERS:] for state in role.params.states.values()]
    os.close(halted)
    params = {state.spec.name: state.fetch(0, STEPS)[0] for state in states}
    metrics = [each.metrics for each in reported if each.HasField("metrics")]
    return np.concatenate([params[name] for name in COLUMNS]), metrics


@pytest.mark.parametrize(
    "topology",
    [Topology((0, 0, 0), (0,)), Topology((0, 1, 1), (0, 1))],
    ids=["one host", "a reduce group"],
)
def test_a_numpy_trainer_finds_the_least_squares(cpu_kernels, topology):
    params, metrics = train(topology, cpu_kernels)
    np.testing.assert_allclose(params, np.linalg.lstsq(X, Y)[0], atol=1e-4)
    expected, loss = np.zeros(5), 0
    for _ in range(STEPS):
        error = X @ expected - Y
        expected, loss = expected - RATE * error @ X / len(X), loss + error @ error
    assert sum(each.scores["loss"].loss for each in metrics) == pytest.approx(loss, rel=1e-5)


def test_bfloat16_rounds_what_travels_and_halves_its_bytes(cpu_kernels):
    topology = Topology((0, 1, 1), (0, 1))
    exact, plain = train(topology, cpu_kernels)
    params, metrics = train(topology, cpu_kernels, compression="kBFloat16")
    assert 0 < np.abs(params - exact).max() < 7 / 2**7
    assert (params.view(np.uint32) % 2**16).any()  # The servers keep float32.
    assert {each.tensor_bytes for each in plain} == {STEPS * 2 * 5 * 4}
    assert {each.tensor_bytes for each in metrics} == {STEPS * 2 * 5 * 2}
