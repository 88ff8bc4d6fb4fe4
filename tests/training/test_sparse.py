"""Sparse tables on real workers and servers."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import dtrain
from tests.clicks import USERS, WIDTH, click_inputs, click_job, table, write_clicks
from tests.gates import Gates
from tests.jobs import Runner, assert_close, cluster, job_text, layer, placed

PLAIN_SGD = "updater.momentum=0", "updater.weight_decay=0", "updater.learning_rate.base_lr=0.5"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clicks")
    write_clicks(folder / "train.csv", 53, 0)
    write_clicks(folder / "test.csv", 23, 1)
    return folder


@pytest.fixture(scope="module")
def alone(folder, cpu_kernels):
    runner = Runner(folder)
    yield runner.train(click_job(folder))
    runner.close()


@pytest.fixture(scope="module")
def start(folder, alone):
    return dtrain.Net(str(alone.workspace / "job.conf")).params


@pytest.mark.parametrize(
    "settings",
    [
        cluster(3, 3),
        [*cluster(2, 2, shared=False), "micro_batches=3", *placed(users="id=1", fc1="dim=1")],
    ],
)
def test_any_cluster_gives_the_same_answer(runner, folder, alone, settings):
    run = runner.train(click_job(folder), *settings)
    assert_close(run.params, alone.params, 1e-5)
    for phase in "train", "test":
        figures = [[(n["loss"], n["auc"]) for n in each.lines(phase)] for each in (run, alone)]
        np.testing.assert_allclose(*figures, rtol=1e-5)


def test_tied_and_frozen_tables_train_with_idle_workers_and_no_dense_param(runner, folder):
    job = job_text(
        click_inputs(folder, batch=2, rest='ignore_column: "hour"')
        + table("users", USERS, 'column: "user"')
        + table("sites", USERS, 'column: "site" hash: true } param { share_from: "users.weight"')
        + table("fixed", USERS, 'column: "user" hash: true } param { lr_scale: 0')
        + layer("both", "kAdd", "users fixed")
        + layer("pairs", "kMultiply", "both sites")
        + layer("match", "kSum", "pairs")
        + layer("loss", "kSigmoidLoss", "match")
    )
    run = runner.train(job, *cluster(3, 2))
    net, history = dtrain.Net(str(run.workspace / "job.conf")), np.zeros((USERS, WIDTH), "f4")
    for _ in range(12):
        net.forward()
        gradient, value = net.backward()["users.weight"], net.params["users.weight"]
        rows = gradient.any(1)
        history[rows] = 0.9 * history[rows] - 0.02 * (gradient + 0.01 * value)[rows]
        value[rows] += history[rows]
    assert_close(run.params, net.params, 1e-5)


def test_only_the_rows_that_were_read_move_and_change(tmp_path, alone, start):
    users, *_ = write_clicks(tmp_path / "same.csv", 53, 0)
    changed = (alone.params["users.weight"] != start["users.weight"]).any(1)
    assert set(np.flatnonzero(changed)) == set(users)  # In spite of momentum and decay.
    dense = 2 * sum(value.nbytes for name, value in start.items() if name.startswith("fc"))
    assert 0 < alone.lines()[0]["bytes_per_step"] - dense <= 30 * 2 * (8 + 4 * WIDTH)


def test_eval_and_predict_agree_with_the_test(runner, folder, tmp_path, alone):
    tested = alone.lines("test")[-1]
    *_, labels = write_clicks(tmp_path / "same.csv", 23, 1)
    assert f"auc {tested['auc']:.4f}" in runner.dtrain("eval", alone.workspace).stdout
    printed = runner.dtrain("predict", alone.workspace, folder / "test.csv").stdout.splitlines()
    assert printed[0] == "label,score_0,score_1"
    guesses, no, yes = np.loadtxt(printed[1:], delimiter=",").T
    assert -np.log(np.where(labels, yes, no)).mean() == pytest.approx(tested["loss"], rel=1e-5)
    assert (guesses == labels).mean() == pytest.approx(tested["accuracy"])
    assert (yes[labels == 1, None] > yes[labels == 0]).mean() == pytest.approx(tested["auc"], 1e-2)


@pytest.mark.peer
def test_plain_sgd_equals_pytorchs_sparse_embedding(runner, folder, tmp_path, start):
    import torch

    job = click_job(folder, store="shuffle: false").replace('srclayers: "crowd"', "")
    (path := tmp_path / "job.conf").write_text(job)
    params = {
        n: torch.tensor(v, requires_grad=True) for n, v in dtrain.Net(str(path)).params.items()
    }
    run, functional = runner.train(job, *cluster(3, 2), *PLAIN_SGD), torch.nn.functional
    users, hours, labels = map(torch.tensor, write_clicks(tmp_path / "same.csv", 53, 0))
    optimiser = torch.optim.SGD(params.values(), lr=0.5)
    for step in range(12):
        rows = torch.arange(10 * step, 10 * step + 10) % 53
        vectors = functional.embedding(users[rows], params["users.weight"], sparse=True)
        x = torch.cat([vectors, hours[rows, None] / 24], 1)
        x = functional.linear(x, params["fc1.weight"], params["fc1.bias"]).tanh()
        x = functional.linear(x, params["fc2.weight"], params["fc2.bias"])
        optimiser.zero_grad()
        functional.binary_cross_entropy_with_logits(x[:, 0], labels[rows].float()).backward()
        optimiser.step()
    assert_close(run.params, {name: p.detach().numpy() for name, p in params.items()}, 1e-5)


@pytest.mark.slow
def test_deaths_and_checkpoints_change_no_bit(runner, folder, tmp_path):
    settings = *cluster(2, 2), "train_steps=20", "checkpoint_freq=4"
    calm = runner.train(click_job(folder), *settings)
    gates = Gates(tmp_path, 3, 10, 14)
    run = runner.start(gates.added_to(click_job(folder)), *settings)
    for step, role in (3, "worker"), (10, "server"), (14, "worker"):
        with gates.at(step, run):
            os.kill(run.pid(role, 1), signal.SIGKILL)
    assert run.finish().model_bytes == calm.model_bytes
    assert len(run.recoveries) == 3

    short = runner.train(click_job(folder), *cluster(2, 2), "train_steps=8")
    for name in "model", "updater-sgd_history":  # Training had overtaken the one, not the other.
        files = [
            each.workspace / f"checkpoints/step-8/{name}.safetensors" for each in (calm, short)
        ]
        np.testing.assert_equal(*map(load_file, files))
    resumed = runner.train(click_job(folder), *cluster(1, 3), "train_steps=20", resume=short)
    assert_close(resumed.params, calm.params, 1e-5)


@pytest.mark.slow
def test_asynchronous_groups_learn_one_table(runner, tmp_path):
    write_clicks(tmp_path / "train.csv", 4000, 0)
    write_clicks(tmp_path / "test.csv", 500, 1)
    groups = "cluster.nworker_groups=2", *cluster(1, 2), "cluster.compression=kBFloat16"
    adam = "updater.type=kAdam", "updater.momentum=", "updater.weight_decay=0", "train_steps=200"
    job = click_job(tmp_path, batch=64)
    assert runner.train(job, *groups, *adam).lines("test")[-1]["auc"] > 0.7
    refused = runner.start(job, *groups, "cluster.nserver_groups=2").finish(2)
    assert 'sparse table "users.weight" needs one server group' in refused.text


def test_an_id_past_the_table_is_named_with_its_line(runner, folder):
    run = runner.start(click_job(folder).replace(f"size: {USERS}", "size: 100")).finish(1)
    assert "csv, line " in run.text
    assert 'in column "user", but layer "users" has the rows 0 to 99' in run.text


@pytest.mark.slow
def test_the_example_learns(runner):
    conf = Path(__file__).parents[2] / "conf"
    subprocess.run([sys.executable, conf / "clicks.py"], cwd=runner.folder, check=True)
    run = runner.train((conf / "clicks.conf").read_text(), "train_steps=100")
    assert run.lines("test")[-1]["auc"] > 0.6
    assert 'layer "' not in run.text  # No notice of an idle layer or setting.
