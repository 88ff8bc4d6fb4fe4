import os
import signal

import pytest

from tests.jobs import cluster, smooth_job

# No later loss can beat the first by 100, so the job must end at its fourth validation.
STOPPING = (
    "train_steps=100000",
    "validate_steps=-1",
    "validate_freq=4",
    "validate_after=3",
    "early_stopping={ patience: 3 min_delta: 100 }",
    *cluster(2),
)
LAST = 15


def without_times(run):
    lines = [line for phase in ("train", "validate", "test") for line in run.lines(phase)]
    return [(line["phase"], line["step"], line["loss"]) for line in lines]


@pytest.fixture(scope="module")
def planned(module_runner, data):
    return module_runner.train(
        smooth_job(data), *STOPPING, "early_stopping=", f"train_steps={LAST}"
    )


def test_it_ends_as_a_job_of_that_length_and_stays_ended(runner, data, planned):
    run = None
    for _ in "launch", "resume":
        run = runner.train(smooth_job(data), *STOPPING, "cluster.max_restarts=0", resume=run)
        assert f"Ending early at step {LAST}: validation last improved at step 3." in run.text
        assert (run.status["state"], run.status["step"]) == ("finished", LAST)
        assert run.model_bytes == planned.model_bytes
        assert without_times(run) == without_times(planned)
        assert max(run.checkpoints) == LAST


@pytest.mark.slow
def test_the_count_survives_a_resume(runner, data, planned):
    job, settings = smooth_job(data), (*STOPPING, "test_steps=0")
    run = runner.train(job, *settings, resume=runner.train(job, *settings, "train_steps=9"))
    assert [line["step"] for line in run.lines("validate")] == [3, 7, 9, 11, LAST]
    assert run.model_bytes == planned.model_bytes


@pytest.mark.slow
def test_a_servers_death_does_not_move_the_end(runner, data):
    job, settings = smooth_job(data), (*STOPPING, "validate_freq=150", "test_freq=7")
    calm, struck = runner.train(job, *settings), runner.start(job, *settings)
    os.kill(struck.until_step(200).pid("server"), signal.SIGKILL)
    assert struck.finish().status["step"] == 453
    assert struck.model_bytes == calm.model_bytes
    assert struck.lines("test")[-1]["loss"] == calm.lines("test")[-1]["loss"]
