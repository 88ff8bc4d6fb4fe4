import pytest

from dtrain.ps.topology import SERVER, WORKER, Process, Topology
from tests.in_process import plan_of
from tests.jobs import CLASSES, inputs, job_text, layer, linear

ONE_HOST, TWO_HOSTS = Topology((0, 0), (0, 0)), Topology((0, 1), (0, 1))


def messages(data, hosts, worker, settings=""):
    """The server and chunks of each message of a push, and how many left before the flush."""
    net = inputs(data) + linear("fc1", "data", 2000) + linear("fc2", "fc1", 2000)
    net += linear("fc3", "fc2", CLASSES) + layer("loss", "kSoftmaxLoss", "fc3 data")
    plan, sent = plan_of(job_text(net) + settings, hosts=hosts), []
    batcher = plan.params.batcher(
        Process(WORKER, worker), lambda peer, _, chunks: sent.append((peer.number, chunks))
    )
    for number, chunk in enumerate(plan.params.chunks):
        batcher.add(Process(SERVER, chunk.server), 0, number)
    early = len(sent)
    batcher.flush()
    assert sorted(n for _, chunks in sent for n in chunks) == list(range(len(plan.params.chunks)))
    return sent, early


@pytest.mark.parametrize(("worker", "servers"), [(0, [1, 0]), (1, [0, 1])])
def test_on_one_host_each_server_gets_one_message_and_the_one_on_our_core_the_last(
    data, worker, servers
):
    sent, early = messages(data, ONE_HOST, worker)
    assert ([server for server, _ in sent], early) == (servers, 0)


@pytest.mark.parametrize(
    ("hosts", "settings"),
    [(TWO_HOSTS, ""), (ONE_HOST, "gpu: 0"), (ONE_HOST, "cluster { share_memory: false }")],
)
def test_large_chunks_leave_at_once_where_something_can_overlap(data, hosts, settings):
    sent, early = messages(data, hosts, 0, settings)
    assert {server for server, _ in sent[:early]} == {0, 1}


@pytest.mark.parametrize(
    ("hosts", "process", "rivals"),
    [
        (Topology((0, 0, 0, 0), (0, 0)), Process(SERVER, 1), {(WORKER, 2), (WORKER, 3)}),
        (Topology((0, 0), (0,)), Process(WORKER, 1), {(SERVER, 0)}),
        (Topology((0, 1), (1,)), Process(WORKER, 0), set()),
    ],
)
def test_rivals_are_those_on_the_same_cores(hosts, process, rivals):
    assert hosts.sharing_cores_with(process) == rivals
