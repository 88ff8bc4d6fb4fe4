import json
import os
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest

from dtrain.data.formats.lmdb_store import write_lmdb
from tests.gates import Gates
from tests.jobs import CLASSES, HYBRID, IMAGE, cluster, smooth_job, wait_for
from tests.tables import table_job, write_table

PLAN = [*cluster(2, 2), *HYBRID]
ENDLESS = [*PLAN, "train_steps=100000000"]


@pytest.mark.parametrize(
    "how", ["SIGINT", *(pytest.param(h, marks=pytest.mark.slow) for h in ("SIGTERM", "stop"))]
)
def test_a_stopped_job_checkpoints_and_resumes_to_the_same_bits(runner, data, how):
    job = smooth_job(data)
    run = runner.start(job, *ENDLESS).until_step(8)
    if how == "stop":
        assert "stopped at step" in runner.dtrain("stop", run.workspace).stdout
    else:
        run.process.send_signal(getattr(signal, how))
    run.finish(130).assert_nothing_left()
    (step,) = run.checkpoints
    assert (run.status["state"], run.status["step"]) == ("stopped", step)
    length = f"train_steps={step + 9}"
    resumed = runner.train(job, *PLAN, length, resume=run)
    assert resumed.model_bytes == runner.train(job, *PLAN, length).model_bytes
    assert [line["step"] for line in resumed.lines()] == list(range(4, step + 10, 4))


def test_status_lists_the_processes_and_a_second_launcher_is_refused(runner, data):
    run = runner.start(smooth_job(data), *ENDLESS).until_step(8)
    status = json.loads(runner.dtrain("status", run.workspace, "--json").stdout)
    roles = sorted((process["role"], process["index"]) for process in status["processes"])
    assert roles == [("agent", 0), ("server", 0), ("server", 1), ("worker", 0), ("worker", 1)]
    assert {process["pid"] for process in status["processes"]} == {p.pid for p in run.seen}
    second = runner.dtrain("launch", "job0.conf", "--workspace", run.workspace, "--resume", code=2)
    assert "a job is running" in second.stderr
    wait_for(lambda: run.status["step"] > status["step"], "training to go on")


def test_a_killed_launcher_leaves_nothing_behind(runner, data):
    run = runner.start(smooth_job(data), *ENDLESS).until_step(8)
    sockets = {c.laddr for p in run.seen for c in p.net_connections("unix") if c.laddr}
    maps = "".join(Path(f"/proc/{p.pid}/maps").read_text() for p in run.seen)
    files = {line.split(maxsplit=5)[5] for line in maps.splitlines() if " rw-s " in line}
    assert sockets
    assert files == {"/memfd:dtrain (deleted)"}
    psutil.Process(run.pid("worker")).suspend()  # Even a frozen process must go.
    run.process.kill()
    run.assert_nothing_left()
    wait_for(lambda: not any(name in Path("/proc/net/unix").read_text() for name in sockets))
    assert all(name.startswith("@") for name in sockets)
    assert runner.dtrain("status", run.workspace).stdout.startswith("killed at step")


@pytest.mark.parametrize(
    ("role", "index", "how", "cause"),
    [("worker", 1, "SIGSTOP", "has been silent"), ("agent", 0, "SIGKILL", "was killed")],
)
@pytest.mark.slow
def test_without_restarts_a_fault_ends_the_job_by_name(runner, data, role, index, how, cause):
    settings = "cluster.heartbeat_timeout=3", "cluster.max_restarts=0"
    run = runner.start(smooth_job(data), *ENDLESS, *settings).until_step(8)
    os.kill(run.pid(role, index), getattr(signal, how))
    run.finish(1).assert_nothing_left()
    assert f"error: {role} {index} on localhost {cause}" in run.text
    assert run.status["state"] == "failed"


def test_a_diverging_job_names_the_step_and_keeps_only_good_checkpoints(runner, data):
    rates = "{type: kFixedStep fixedstep_conf { step: [0, 6] step_lr: [0.01, 1e38] }}"
    settings = f"updater.learning_rate={rates}", "checkpoint_freq=3", "train_steps=50"
    run = runner.start(smooth_job(data), *cluster(2, 2), *settings).finish(1)
    assert "step 8: the train loss" in run.text
    assert "Lower base_lr" in run.text
    assert set(run.checkpoints) <= {3, 6}
    assert not (run.workspace / "model.safetensors").exists()


def test_a_label_outside_the_classes_names_its_record(runner, data):
    labels = [CLASSES if index == 37 else 0 for index in range(60)]
    write_lmdb(runner.folder / "train", ((np.zeros(IMAGE, np.uint8), label) for label in labels))
    job = smooth_job(runner.folder, store="shuffle: false")
    run = runner.start(job, *cluster(2), "test_steps=0", "checkpoint_freq=3").finish(1)
    assert 'step 4: record 37 (key "00000037") of' in run.text
    assert f"has label {CLASSES}, but the net has {CLASSES} classes" in run.text
    assert run.checkpoints == [3]


@pytest.mark.slow
def test_a_job_that_trains_no_param_does_all_its_steps(runner):
    write_table(runner.folder / "train.csv")
    gates, frozen = (
        Gates(runner.folder, 7),
        [f"neuralnet.layer.fc2.param[{n}].lr_scale=0" for n in (0, 1)],
    )
    run = runner.start(gates.added_to(table_job("train_steps: 12")), *frozen)
    with gates.at(7, run):
        run.until(lambda: run.status["step"] == 7)
        assert not run.checkpoints
        os.kill(run.pid("worker"), signal.SIGKILL)
    assert [recovery["step"] for recovery in run.finish().recoveries] == [7]


@pytest.mark.slow
def test_an_error_in_the_launcher_is_not_blamed_on_a_host(runner, data):
    (runner.folder / "rate.py").write_text(
        "import sys, dtrain\n@dtrain.register('kRate')\nclass Rate(dtrain.Schedule):\n"
        "    def rate(self, step, base): return -1 if step and 'launch' in sys.argv else base\n"
    )
    rate = 'updater.learning_rate={ user_type: "kRate" base_lr: 0.01 }'
    run = runner.start(smooth_job(data), "user_code=rate.py", rate).finish(1)
    assert "error: Rate.rate(3, 0.01) is -1" in run.text
    assert "Recovering" not in run.text
