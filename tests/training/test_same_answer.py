import numpy as np
import pytest

from tests.jobs import HYBRID, TEST_RECORDS, assert_close, cluster, placed, smooth_job
from tests.random_nets import RandomNet


@pytest.fixture(scope="module")
def alone(module_runner, data):
    return module_runner.train(smooth_job(data))


def assert_same_run(run, expected):
    assert_close(run.params, expected.params)
    for phase in ("train", "test"):
        for line, other in zip(run.lines(phase), expected.lines(phase), strict=True):
            assert (line["step"], line["samples"]) == (other["step"], other["samples"])
            assert line["loss"] == pytest.approx(other["loss"], rel=1e-4, abs=1e-6)
            assert line["accuracy"] == other["accuracy"]


def test_metrics_follow_the_jobs_calendar(alone):
    assert [(line["step"], line["samples"]) for line in alone.lines()] == [
        (4, 40),
        (8, 40),
        (12, 40),
    ]
    assert [(line["step"], line["samples"]) for line in alone.lines("test")] == [(12, TEST_RECORDS)]
    assert alone.lines()[-1]["loss"] < alone.lines()[0]["loss"] / 2


PLANS = {
    "2 workers, 3 servers": cluster(2, 3),
    "3 workers in frames": cluster(3, 2, shared=False),
    "by features": [*cluster(3, 1), "neuralnet.partition_dim=1"],
    "hybrid in frames": [*cluster(2, 2, shared=False), *HYBRID, "micro_batches=3"],
    "pipeline with an idle worker": [
        *cluster(3, 2),
        *placed(drop="id=1", fc2="id=1", loss="id=1"),
        "neuralnet.partition_dim=-1",
        "micro_batches=4",
    ],
}


@pytest.mark.parametrize("settings", PLANS.values(), ids=PLANS)
def test_the_cluster_does_not_change_the_answer(runner, data, alone, settings):
    run = runner.train(smooth_job(data), *settings)
    assert_same_run(run, alone)
    predicted = runner.plan(smooth_job(data), *settings)["bytes_per_step"]
    assert {line["bytes_per_step"] for line in run.lines()} == {predicted}


def test_fewer_rows_than_workers(runner, data):
    job = smooth_job(data, batch=2)
    assert_same_run(runner.train(job, *cluster(3, 3)), runner.train(job))


@pytest.mark.parametrize(
    "seed", [17, *(pytest.param(s, marks=pytest.mark.slow) for s in (5, *range(20, 30)))]
)
def test_random_graphs_end_where_one_process_does(runner, data, seed):
    net = RandomNet(seed, data)
    settings = *cluster(net.workers, 2, shared=seed % 2 == 0), f"micro_batches={net.micro_batches}"
    run, expected = runner.train(net.job, *settings), runner.train(net.job)
    assert_same_run(run, expected)
    assert run.lines()[0]["bytes_per_step"] == runner.plan(net.job, *settings)["bytes_per_step"]


@pytest.mark.slow
def test_two_jobs_at_once_repeat_bit_for_bit_and_a_seed_changes_them(runner, data, alone):
    first, second = (runner.start(smooth_job(data), *cluster(2, 2), "seed=1") for _ in range(2))
    assert first.finish().model_bytes == second.finish().model_bytes
    assert np.abs(first.params["fc1.weight"] - alone.params["fc1.weight"]).max() > 0.1


def test_checkpoint_path_gives_starting_values_and_a_frozen_param_keeps_them(runner, data, alone):
    run = runner.train(
        smooth_job(data).replace('name: "fc1"', 'name: "fc1" param { lr_scale: 0 }'),
        *cluster(2, 2),
        f"checkpoint_path={alone.workspace}/model.safetensors",
        "test_freq=100",
        "validate_steps=4",
    )
    assert run.lines("test")[0]["loss"] == pytest.approx(alone.lines("test")[-1]["loss"], rel=1e-5)
    assert [(line["step"], line["samples"]) for line in run.lines("validate")] == [(12, 40)]
    assert np.array_equal(run.params["fc1.weight"], alone.params["fc1.weight"])
    assert not np.array_equal(run.params["fc1.bias"], alone.params["fc1.bias"])
