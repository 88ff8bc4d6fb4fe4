"""A table's shares against a whole table, of which every version is kept."""

from types import SimpleNamespace

import numpy as np
import pytest

from dtrain.comm.arena import Arena
from dtrain.comm.mailbox import Mailbox, Route
from dtrain.comm.pipe import Message
from dtrain.comm.sockets import new_network
from dtrain.optim.updaters import Updater
from dtrain.proto.control_pb2 import Envelope, Fetch, Setup
from dtrain.proto.updater_pb2 import ParamGenProto, UpdaterProto
from dtrain.proto.wire_pb2 import Header
from dtrain.ps.params import ParamSpec
from dtrain.ps.row_server import RowServer
from dtrain.ps.rows import Share
from dtrain.ps.stripes import Stripes
from dtrain.ps.topology import WORKER, Process
from dtrain.runtime.server import Server
from tests.clicks import click_job, write_clicks
from tests.in_process import plan_of

ROWS, WIDTH, RATE, MOMENTUM, DECAY = 23, 3, 0.1, 0.9, 0.01
SPEC = ParamSpec("table", (ROWS, WIDTH), ParamGenProto(type="kGaussian"), 1, 1, is_sparse=True)


def shares_of(stripes, kernels):
    conf = UpdaterProto(momentum=MOMENTUM, weight_decay=DECAY, learning_rate={"base_lr": RATE})
    updater = Updater(conf, kernels)
    shares = [Share(SPEC, stripes, number, updater, 0) for number in range(stripes.shares)]
    for share in shares:
        share.initialise(seed=1)
    return shares


def read(shares, version):
    table, (holders, places) = np.empty(SPEC.shape, "f4"), shares[0].stripes.locate(np.arange(ROWS))
    for share in shares:
        share.read(own := places[holders == share.number], version, out := table[: len(own)].copy())
        table[holders == share.number] = out
    return table


def train(shares, step, rng, table, history):
    """One step of two workers, and what it should make of a whole table."""
    pushes = [np.sort(rng.choice(ROWS, rng.integers(6), replace=False)) for _ in range(2)]
    gradients = rng.normal(size=(2, *SPEC.shape)).astype("f4")
    for share in shares:
        terms = []
        for ids, gradient in zip(pushes, gradients, strict=True):
            holders, places = share.stripes.locate(ids)
            terms.append((places[own := holders == share.number], gradient[ids[own]]))
        share.apply(step, terms)
    table, history, total = table.copy(), history.copy(), DECAY * table
    for ids, gradient in zip(pushes, gradients, strict=True):
        total[ids] += gradient[ids]
    touched = np.union1d(*pushes)
    history[touched] = MOMENTUM * history[touched] - RATE * total[touched]
    table[touched] += history[touched]
    return table, history


@pytest.mark.parametrize(("height", "count"), [(23, 1), (2, 3), (5, 4), (1, 2)])
def test_a_redone_step_and_a_slow_checkpoint_get_their_own_versions(cpu_kernels, height, count):
    stripes, rng = Stripes(ROWS, height, count), np.random.default_rng(height)
    shares, first = shares_of(stripes, cpu_kernels), shares_of(Stripes(ROWS, ROWS, 1), cpu_kernels)
    versions, pending, saved = [(read(first, 0), np.zeros(SPEC.shape, "f4"))], [], []
    for step in range(40):
        if step == 5:
            pending = list(stripes.numbers())
            for share in shares:
                share.preserve(step)
        versions.append(train(shares, step, rng, *versions[-1]))
        for version in step, step + 1:
            np.testing.assert_allclose(read(shares, version), versions[version][0], atol=1e-5)
        if pending and step > 8:
            stripe = pending.pop(0)
            saved.append(shares[stripe % count].take(stripe, 5))
    np.testing.assert_allclose(np.concatenate(saved, 1), versions[5], atol=1e-5)


def test_a_checkpoint_keeps_only_changed_rows_that_it_still_needs(cpu_kernels):
    (share,) = shares_of(Stripes(ROWS, 10, 1), cpu_kernels)
    share.take(0, step=0)
    share.preserve(0)
    for step in range(3):
        share.apply(step, [(np.array([3, 12, 20]), np.ones((3, WIDTH), "f4"))])
    assert share.overwritten.count == 2


def test_a_huge_table_is_dealt_evenly():
    stripes = Stripes.of(ParamSpec("t", (50_000_000, 32), ParamGenProto(), 1, 1), servers=4)
    sizes = [stripes.size(share) for share in range(4)]
    assert sum(sizes) == 50_000_000
    assert max(sizes) - min(sizes) <= stripes.height
    shares, places = stripes.locate(np.array([2**24, 2**24 + 1, 49_999_999]))
    assert len({*zip(shares, places, strict=True)}) == 3
    assert places[-1] == sizes[shares[-1]] - 1


def test_pulls_wait_while_a_checkpoint_that_has_begun_keeps_too_much(
    tmp_path, cpu_kernels, monkeypatch
):
    for name in "train", "test":
        write_clicks(tmp_path / f"{name}.csv", 9, 0)
    plan, answers = plan_of(click_job(tmp_path)), []
    mailbox = SimpleNamespace(
        arena=Arena(plan.layout.size), handlers={}, send=lambda *message: answers.append(message)
    )
    server = RowServer(plan, 0, cpu_kernels)
    server.join(mailbox)
    server.start_anew(0, skipped=())
    monkeypatch.setattr("dtrain.ps.rows.KEPT_BYTES", 0)
    server.shares[0].preserve(0)
    server.shares[0].apply(0, [(np.arange(5000), np.ones((5000, 4), "f4"))])
    span = plan.layout.room("users.weight", 0, 0, False).places(1)
    pull = Header(step=1, chunks=[0], offsets=[span.offset], sizes=[span.nbytes])
    mailbox.handlers[Header.PULL](pull)
    server.take(0, stripe=0, step=0)
    mailbox.handlers[Header.PULL](pull)
    assert len(answers) == 1
    server.release([0], step=0)
    assert len(answers) == 2


def test_a_checkpoint_that_ends_during_a_recovery_answers_no_old_pull(
    tmp_path, cpu_kernels, monkeypatch
):
    """An answer on the closed sockets would end the server, and its table with it."""
    for name in "train", "test":
        write_clicks(tmp_path / f"{name}.csv", 9, 0)
    monkeypatch.setattr("dtrain.ps.rows.KEPT_BYTES", 0)
    plan, reports = plan_of(click_job(tmp_path)), []
    server = Server(plan, 0, cpu_kernels, SimpleNamespace(send=lambda *sent: reports.append(sent)))
    mailbox = Mailbox(Arena(plan.layout.size), new_network(plan.job.cluster), 1 << 20)
    mailbox.routes = {Process(WORKER, 0): Route(mailbox.endpoint, False, True)}
    server.join(Setup(), mailbox)
    share = server.rows.shares[0]
    before = share.arrays[0].copy()
    share.preserve(0)
    share.apply(0, [(np.arange(5000), np.ones((5000, 4), "f4"))])
    server.rows.take(0, stripe=0, step=0)
    span = plan.layout.room("users.weight", 0, 0, False).places(1)
    mailbox.handlers[Header.PULL](Header(chunks=[0], offsets=[span.offset], sizes=[span.nbytes]))
    server.halt()
    mailbox.close()
    server.obey(Message(Envelope(fetch=Fetch(chunk=0, step=0)), b""))
    assert bytes(reports[-1][1][0]) == before.tobytes()
    assert not mailbox.sent_bytes
