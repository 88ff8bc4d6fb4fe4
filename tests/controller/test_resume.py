import shutil
from types import SimpleNamespace

import pytest

from tests.jobs import HYBRID, assert_close, cluster, smooth_job

ADAM = [
    *cluster(2, 2),
    "updater.type=kAdam",
    "updater.momentum=",
    "updater.learning_rate.base_lr=0.001",
]


def test_resuming_gives_the_same_bits(runner, data):
    job = smooth_job(data)
    whole = runner.train(job, *ADAM, "train_steps=40", "checkpoint_freq=1")
    first = runner.train(job, *ADAM, "train_steps=17")
    rest = runner.train(job, *ADAM, "train_steps=40", resume=first)
    assert rest.model_bytes == whole.model_bytes
    assert [line["step"] for line in rest.lines()] == list(range(4, 41, 4))
    # Checkpoints that were cut while training went on hold just their own step.
    for file in (first.workspace / "checkpoints/step-17").iterdir():
        assert (
            file.read_bytes() == (whole.workspace / "checkpoints/step-17" / file.name).read_bytes()
        )


@pytest.fixture(scope="module")
def finished(module_runner, data):
    return module_runner.train(smooth_job(data), *cluster(3, 2), *HYBRID, "checkpoint_freq=5")


@pytest.fixture
def earlier(finished, tmp_path):
    return SimpleNamespace(workspace=shutil.copytree(finished.workspace, tmp_path / "earlier"))


def test_another_partitioning_resumes_past_a_damaged_checkpoint(runner, data, finished, earlier):
    assert finished.checkpoints == [5, 10, 12]
    shutil.rmtree(earlier.workspace / "checkpoints/step-12")
    with (earlier.workspace / "checkpoints/step-10/model.safetensors").open("r+b") as file:
        file.seek(5000)
        file.write(b"oops")
    run = runner.train(
        smooth_job(data), *cluster(2, 3), "neuralnet.partition_dim=1", resume=earlier
    )
    assert "step-10 is damaged" in run.text
    assert "Resuming from step 5" in run.text
    assert_close(run.params, finished.params)
    assert [line["step"] for line in run.lines() + run.lines("test")] == [4, 8, 12, 12]


def test_the_saved_confs_resume_a_finished_run_without_changing_it(runner, finished, earlier):
    confs = (earlier.workspace / name for name in ("cluster.conf", "job.conf"))
    runner.dtrain("launch", *confs, "--workspace", earlier.workspace, "--resume")
    for name in ("model.safetensors", "metrics.jsonl"):
        assert (earlier.workspace / name).read_bytes() == (finished.workspace / name).read_bytes()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("neuralnet.layer.fc1.innerproduct_conf.num_output=9", '"fc1.weight" is [700, 112]'),
        (
            "neuralnet.layer.fc2.innerproduct_conf.bias_term=false",
            'the checkpoint has a param "fc2.bias"',
        ),
        ("updater.type=kNesterov", "another kind of updater"),
        ("train_steps=3", "Raise it to 12"),
    ],
)
def test_a_job_that_does_not_fit_the_checkpoint_is_refused(runner, data, earlier, setting, message):
    before = (earlier.workspace / "job.conf").read_text()
    assert message in runner.start(smooth_job(data), setting, resume=earlier).finish(2).text
    assert (earlier.workspace / "job.conf").read_text() == before


def test_a_resume_that_a_host_refuses_leaves_the_run_as_it_was(runner, data, finished, earlier):
    runner.start(
        smooth_job(data), "cluster.scheduler=kSlurm", "train_steps=20", resume=earlier
    ).finish(2)
    for name in ("job.conf", "cluster.conf", "metrics.jsonl", "status.json"):
        assert (earlier.workspace / name).read_text() == (finished.workspace / name).read_text()


def test_an_earlier_run_is_not_overwritten(runner, data, finished, earlier):
    run = runner.start(smooth_job(data), workspace="earlier").finish(2)
    assert "--resume" in run.text
    assert (run.model_bytes, run.lines()) == (finished.model_bytes, finished.lines())


def test_a_folder_with_the_users_own_job_file_is_not_a_workspace(runner, data):
    (runner.folder / "job.conf").write_text(smooth_job(data))
    assert (
        "would overwrite" in runner.dtrain("launch", "job.conf", "--workspace", ".", code=2).stderr
    )
    assert (runner.folder / "job.conf").read_text() == smooth_job(data)
