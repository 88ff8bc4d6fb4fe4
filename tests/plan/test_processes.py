from functools import partial

import pytest

from dtrain.config.load import load_cluster
from dtrain.errors import InputError
from dtrain.hosts.starters import listed_hosts
from dtrain.plan.processes import place_processes
from dtrain.ps.chunks import DenseChunk
from dtrain.ps.topology import Topology


@pytest.fixture
def read(tmp_path):
    def read(text, *hosts):
        blocks = (f'host {{ name: "h{n}" {fields} }}' for n, fields in enumerate(hosts))
        (tmp_path / "cluster.conf").write_text("\n".join([text, *blocks]))
        return load_cluster(tmp_path / "cluster.conf")

    return read


@pytest.mark.parametrize(
    ("text", "hosts", "workers", "servers"),
    [
        ("", [], (0,), (0,)),
        ("", ["cores: 8", "cores: 2"], (0, 1), (0, 1)),
        (
            "nworkers_per_group: 4 nservers_per_group: 1",
            ["cores: 2", "cores: 6"],
            (0, 1, 1, 1),
            (1,),
        ),
        ("nworkers_per_group: 4", ["workers: 1 servers: 0", "", ""], (0, 1, 1, 2), (1, 2)),
        ("server_worker_separate: true", ["", "", "", ""], (0, 1), (2, 3)),
        (
            "server_worker_separate: true nservers_per_group: 1",
            ["servers: 1", "", ""],
            (1, 2),
            (0,),
        ),
    ],
)
def test_processes_follow_the_cores_unless_a_host_says(read, text, hosts, workers, servers):
    cluster = read(text, *hosts)
    assert place_processes(cluster, listed_hosts(cluster)) == Topology(workers, servers)


def test_the_hosts_that_remain_take_the_lost_ones_role(read):
    cluster = read("", "workers: 2 servers: 0", "workers: 0 servers: 1")
    assert place_processes(cluster, {0: cluster.host[0]}) == Topology((0, 0), (0,))


def test_each_other_host_has_one_leader_and_leading_is_shared():
    hosts = Topology((0, 0, 1, 1), (0, 0))
    chunk = partial(DenseChunk, param="w", rows=range(1), nbytes=4, contributors=(), readers=())
    assert chunk(server=0).reduce_groups(range(4), hosts) == {0: (0,), 1: (1,), 2: (2, 3)}
    assert chunk(server=1).reduce_groups(range(4), hosts) == {0: (0,), 1: (1,), 3: (2, 3)}


@pytest.mark.parametrize(
    ("text", "hosts", "message"),
    [
        ('host { name: "-oProxyCommand=x" }', [], "Give each one name"),
        ('host { name: "a, b" }', [], "Give each one name"),
        ('host { name: "h0" }', [""], "listed twice"),
        ("first_port: 7000", [], "must make a range"),
        ("last_port: 7000", [], "must make a range"),
        ("nworkers_per_group: 2", ["workers: 3"], "add up to 3"),
        ("", ["cores: 0"], "cluster.host.cores must be 1 or more"),
    ],
)
def test_a_cluster_that_cannot_be_is_refused(read, text, hosts, message):
    with pytest.raises(InputError, match=message):
        read(text, *hosts)
