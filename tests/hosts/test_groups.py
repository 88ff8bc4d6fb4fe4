import os
import signal

import pytest

from tests.gates import Gates
from tests.jobs import HYBRID, cluster, smooth_job

pytestmark = pytest.mark.root
GROUPS = ["cluster.nworker_groups=2", "cluster.compression=kBFloat16", "train_steps=80"]


def test_partitioned_groups_on_other_hosts_outlive_a_worker(remote, testbed, data):
    (gate := testbed.folder / "gates").mkdir()
    gates = Gates(gate, 30)
    settings = *GROUPS, *cluster(2, 2), *HYBRID, *testbed.hosts("h1", "h2"), "disp_freq=10"
    run = remote.start(gates.added_to(smooth_job(data)), *settings, "cluster.staleness=2")
    with gates.at(30, run):
        os.kill(run.pid("worker", 3), signal.SIGKILL)
    lines = run.finish().lines()
    assert len(run.recoveries) == 1
    assert lines[-1]["loss"] < lines[0]["loss"] / 2


def test_local_sgd_sends_only_its_syncs_between_hosts(remote, testbed, data):
    job = smooth_job(data)
    settings = *GROUPS, "cluster.nserver_groups=2", "cluster.sync_freq=10", "disp_freq=80"
    settings += ("cluster.staleness=0",)  # The plan counts on groups of equal pace.
    (line,) = remote.train(job, *settings, *testbed.hosts("h1", "h2")).lines()
    # Each group's last change is extra, and may come after the line.
    planned = remote.plan(job, *settings)["sync_bytes_per_step"]
    assert 0 < line["network_bytes_per_step"] <= 1.25 * planned
    assert line["network_messages_per_step"] <= 1  # To ask the dealer for a batch.
