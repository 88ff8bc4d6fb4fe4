import shutil
import subprocess
import sys

import numpy as np
import pytest

from dtrain.data.formats.lmdb_store import write_lmdb
from tests.gates import Gates
from tests.jobs import (
    DEADLINE,
    HYBRID,
    TEST_RECORDS,
    assert_close,
    cluster,
    layer,
    smooth_job,
    wait_for,
)

pytestmark = pytest.mark.root


def on(testbed, hosts):
    return [f"cluster.host=[{hosts}]", f"cluster.ssh_config={testbed.ssh_config}"]


def test_data_is_copied_once_and_known_by_its_content(remote, testbed, records):
    folder = remote.folder / "it's my $HOME data"
    for name, (images, labels) in records.items():
        write_lmdb(folder / name, zip(images[::-1], labels[::-1].tolist(), strict=True))
    # The host has something else under the very same name.
    decoy = testbed.folder / "h1/tmp" / folder.relative_to("/tmp") / "train"
    write_lmdb(decoy, [(np.zeros_like(records["train"][0][0]), 0)] * 53)
    job, hosts = smooth_job(folder), on(testbed, '{name: "h1"}')
    first = remote.train(job, *hosts)
    assert first.text.count("Copying") == 2
    assert_close(first.params, remote.train(job).params)
    shutil.move(folder, remote.folder / "moved")
    assert "Copying" not in remote.train(smooth_job(remote.folder / "moved"), *hosts).text


def test_a_hosts_workers_share_one_copy_of_the_traffic(remote, testbed, data, alone):
    def run(workers, shared):
        hosts = (
            f'{{name: "h1" workers: {workers} servers: 0}}, {{name: "h2" workers: 0 servers: 2}}'
        )
        settings = [*on(testbed, hosts), f"cluster.share_memory={shared}"]
        run = remote.train(smooth_job(data), *settings)
        assert_close(run.params, alone.params)
        assert (
            run.lines()[1]["bytes_per_step"]
            == remote.plan(smooth_job(data), *settings)["bytes_per_step"]
        )
        return run.lines()[1]["network_bytes_per_step"]

    model_bytes = sum(value.nbytes for value in alone.params.values())
    assert [run(3, "true"), run(2, "false")] == pytest.approx([2 * model_bytes] * 2, rel=0.15)


def test_the_launchers_machine_and_a_jump_host_take_part(remote, testbed, data, alone):
    hosts = on(testbed, '{name: "localhost"}, {name: "root@behind-jump"}')
    ports = "cluster.first_port=7000", "cluster.last_port=7001"
    assert_close(remote.train(smooth_job(data), *hosts, *ports).params, alone.params)


@pytest.mark.parametrize(
    "lines",
    [
        "RemoteCommand tmux attach\nRequestTTY force",
        "SessionType none",
        "StdinNull yes",
        "ForkAfterAuthentication yes",
        "Host h3 behind-jump\nPermitLocalCommand yes\nLocalCommand cat",
        "ExitOnForwardFailure yes\nRemoteForward 10.77.0.1:22 localhost:22\n"
        "LocalForward 10.77.0.99:7000 localhost:22",
        "IgnoreUnknown UseKeychain\nUseKeychain yes",
    ],
)
def test_settings_for_interactive_logins_are_undone(remote, testbed, lines):
    (config := remote.folder / "config").write_text(f"{lines}\n{testbed.ssh_config.read_text()}")
    hosts = 'host { name: "h3" } host { name: "behind-jump" }'
    (remote.folder / "cluster.conf").write_text(f'{hosts} ssh_config: "{config}"')
    assert "to behind-jump" in remote.dtrain("hosts", "check", "cluster.conf").stdout


def test_a_quiet_ssh_still_says_why_it_fails(remote, testbed):
    config = remote.folder / "config"
    config.write_text(f"LogLevel QUIET\n{testbed.ssh_config.read_text()}")
    cluster_conf = f'host {{ name: "10.77.0.99" }} ssh_config: "{config}"'
    (remote.folder / "cluster.conf").write_text(cluster_conf)
    assert "runs sshd" in remote.dtrain("hosts", "check", "cluster.conf", code=2).stderr


LAUNCH_FROM_PYTHON = """
import sys, numpy as np, dtrain
from dtrain import nn

def double(call, x): return 2 * x

if __name__ == "__main__":
    x = nn.callback(nn.linear(nn.input(), 1), forward=double)
    job, data = nn.Job(nn.euclidean_loss(x), train_steps=3), (np.eye(4), np.arange(4.0))
    hosts = {"host": {"name": "h1"}, "ssh_config": sys.argv[1]}
    for cluster, name in ((hosts, "far"), ({}, "near")):
        model = dtrain.launch(cluster, job, data=data, workspace=name).model
        print(model.predict(data[0]).tolist())
"""


def test_a_scripts_arrays_and_code_reach_a_host(testbed, tmp_path):
    (tmp_path / "script.py").write_text(LAUNCH_FROM_PYTHON)
    command = [*testbed.prefix, sys.executable, "script.py", testbed.ssh_config]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=DEADLINE)
    assert done.stderr.count("Copying") == 1, done.stderr
    far, near = done.stdout.splitlines()
    assert far == near


def test_an_output_layers_file_arrives_at_the_launcher(remote, testbed, data):
    output = layer("out", "kCSVOutput", "fc2", 'include: kTest store_conf { path: "scores.csv" }')
    remote.train(smooth_job(data).replace("neuralnet {", "neuralnet {" + output), *testbed.hosts())
    assert len((remote.folder / "scores.csv").read_text().splitlines()) == TEST_RECORDS


def test_a_host_that_is_cut_off_is_left_behind(remote, testbed, data, alone, shared_folder):
    gates, before = Gates(shared_folder, 7), testbed.pids_on("h3")
    settings = *testbed.hosts(), *HYBRID, "checkpoint_freq=5", "cluster.heartbeat_timeout=3"
    run = remote.start(gates.added_to(smooth_job(data)), *settings)
    with gates.at(7, run):
        wait_for(lambda: run.checkpoints)
        assert len(testbed.pids_on("h3") - before) >= 3
        testbed.set_link("h3", "down")
    run.finish().assert_nothing_left()
    assert_close(run.params, alone.params)
    assert "Going on without a host, since the agent on h3" in run.text
    assert [recovery["step"] for recovery in run.recoveries] == [5]


def test_a_host_that_only_its_peers_lose_is_left_behind(
    remote, testbed, data, alone, shared_folder
):
    gates, route = Gates(shared_folder, 7), ["blackhole", "10.77.0.1/32"]
    settings = *testbed.hosts("h1", "h2"), "cluster.heartbeat_timeout=3", "cluster.step_timeout=4"
    run = remote.start(gates.added_to(smooth_job(data)), *settings)
    try:
        with gates.at(7, run):
            testbed.run("ip", "-n", "h2", "route", "add", *route)
        run.finish()
    finally:
        testbed.run("ip", "-n", "h2", "route", "del", *route)
    assert "h2 is cut off from its peers" in run.text
    assert_close(run.params, alone.params)


def test_a_checkpoint_on_a_slow_link_is_no_silence(remote, testbed, data):
    shape = ["dev", "eth0", "root", "tbf", "rate", "6mbit", "burst", "32kb", "latency", "50ms"]
    wide = "neuralnet.layer.fc1.innerproduct_conf.num_output=4000"  # 3.6 MB in one message.
    testbed.run("tc", "-n", "h1", "qdisc", "add", *shape)
    try:
        run = remote.train(
            smooth_job(data), *testbed.hosts("h1"), wide, "cluster.heartbeat_timeout=3"
        )
    finally:
        testbed.run("tc", "-n", "h1", "qdisc", "del", *shape[:3])
    assert not run.recoveries


@pytest.mark.parametrize(
    ("host", "message"),
    [
        ('name: "10.77.0.99"', "Check that it is up and runs sshd"),
        ('name: "nowhere"', "Could not resolve hostname nowhere"),
        ('name: "wrong-key"', "Permission denied (publickey). Load a key"),
        ('name: "unknown-key"', "Host key verification failed. Check its key"),
        ('name: "h2" python: "/no such/python"', "there is no Python at /no such/python. Install"),
        ('name: "h2" python: "/usr/bin/python3"', "'dtrain'). Run `dtrain hosts setup`"),
        ('name: "h2" address: "10.77.0.9"', "it cannot listen on 10.77.0.9"),
        ('name: "h2" address: "10.78.0.2"', "host h1 cannot reach worker 1 on h2 at port"),
    ],
)
def test_a_bad_host_is_refused_by_name(remote, testbed, data, host, message):
    run = remote.start(smooth_job(data), *on(testbed, f'{{name: "h1"}}, {{{host}}}')).finish(2)
    error = run.text.partition("error: ")[2]
    assert message in error
    assert host.split('"')[1] in error
    assert "Recovering" not in run.text


def test_setup_gives_a_bare_host_this_version_and_check_measures_it(remote, testbed, data, alone):
    hosts = "".join(f'host {{ name: "{h}" python: "/usr/bin/python3.11" }}\n' for h in ("h1", "h2"))
    (remote.folder / "cluster.conf").write_text(f'{hosts}ssh_config: "{testbed.ssh_config}"')
    assert "hosts setup" in remote.dtrain("hosts", "check", "cluster.conf", code=2).stderr
    assert remote.dtrain("hosts", "setup", "cluster.conf").stdout.count("installed dtrain") == 2
    assert remote.dtrain("hosts", "setup", "cluster.conf").stdout.count("already") == 2
    rows = [
        row.split() for row in remote.dtrain("hosts", "check", "cluster.conf").stdout.splitlines()
    ]
    assert [(row[0], row[1], row[-1]) for row in rows[2:4]] == [
        ("h1", "10.77.0.1", "h2"),
        ("h2", "10.77.0.2", "h1"),
    ]
    assert float(rows[2][-3]) > 0

    settings = on(testbed, '{name: "h2" python: "/usr/bin/python3.11"}')
    assert_close(remote.train(smooth_job(data), *settings, *cluster(2)).params, alone.params)
    (version,) = (testbed.folder / "h2/tmp").glob(".local/share/dtrain/*/lib/*/*/dtrain/version.py")
    version.write_text(version.read_text() + 'VERSION = "0.0.1"\n')
    assert "host h2 has dtrain 0.0.1+" in remote.start(smooth_job(data), *settings).finish(2).text
