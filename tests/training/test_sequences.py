"""Real launches of recurrent nets and RBMs, and text from the result."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from dtrain.net.run.generate import choose
from tests.jobs import assert_close, cluster, layer, linear, placed
from tests.sequences import STACKED, rbm, rbm_job, recurrent_job, text_input, write_text

CONF = Path(__file__).parents[2] / "conf"
# After "a" comes "b" or "c", and only what lies further back says which.
VERSE = "ab ac é\n"


@pytest.mark.slow
def test_a_recurrent_job_is_the_same_on_any_cluster_and_after_a_resume(runner, tmp_path):
    job = recurrent_job(text_input(write_text(tmp_path / "text.txt")) + STACKED)
    job = job.replace("momentum: 0.9", "momentum: 0.9 clip_low: -0.1 clip_high: 0.1")
    spread = *cluster(2), "micro_batches=2", "test_steps=-1", *placed(low="dim=1", next="id=1")
    alone, whole = runner.train(job, "test_steps=-1"), runner.train(job, *spread)
    assert_close(whole.params, alone.params)
    for phase in "train", "test":
        losses = [[line["loss"] for line in run.lines(phase)] for run in (whole, alone)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert "losses" not in whole.lines()[0]
    assert whole.lines("test")[0]["loss"] == pytest.approx(np.log(7), rel=0.1)
    resumed = runner.train(job, *spread, resume=runner.train(job, *spread, "train_steps=5"))
    assert resumed.model_bytes == whole.model_bytes


@pytest.mark.slow
def test_an_rbm_is_the_same_on_any_cluster_and_after_a_resume(runner, data):
    below = linear("fc", "data", 20) + layer("below", "kSigmoid", "fc")
    job = rbm_job(data, below + rbm("below", of_hidden="rbm_conf { gaussian: true }"), rounds=2)
    alone, whole = runner.train(job), runner.train(job, *cluster(2))
    assert_close(whole.params, alone.params)
    assert alone.lines()[-1]["loss"] < alone.lines()[0]["loss"]
    resumed = runner.train(job, *cluster(2), "train_steps=5")
    early = resumed.params
    np.testing.assert_array_equal(early["fc.weight"], whole.params["fc.weight"])
    assert runner.train(job, *cluster(2), resume=resumed).model_bytes == whole.model_bytes


@pytest.fixture(scope="module")
def poet(module_runner):
    """The example's workspace, moved, with its text gone."""
    folder = module_runner.folder
    (folder / "data").mkdir()
    (folder / "data/text.txt").write_text(VERSE * 100, "utf-8")
    small = "neuralnet.unroll_len=8", "neuralnet.layer.gru.gru_conf.dim_hidden=32"
    faster = "train_steps=150", "updater.learning_rate.base_lr=0.03"
    run = module_runner.train((CONF / "char_rnn.conf").read_text(), *small, *faster)
    shutil.rmtree(folder / "data")
    run.workspace.rename(folder / "moved")
    return lambda *flags, **options: module_runner.dtrain("generate", "moved", *flags, **options)


def test_generate_carries_the_state_past_the_unrolled_length(poet):
    assert (
        poet("--prompt", "ab ", "--length", "42", "--temperature", "0").stdout == VERSE * 5 + "\n"
    )


def test_generate_repeats_for_a_seed(poet):
    first, again, other = (
        poet("--length", "60", "--temperature", "9", "--seed", seed).stdout for seed in "112"
    )
    assert first == again != other


def test_generate_refuses_a_prompt_that_it_cannot_read(poet):
    assert "vocabulary lacks 'z'" in poet("--prompt", "az", code=2).stderr


@pytest.mark.parametrize(("temperature", "counts"), [(1, [20, 0, 80]), (2, [33, 0, 67])])
def test_draws_follow_the_tempered_softmax(temperature, counts):
    scores = np.array([0, -np.inf, np.log(4)]) + 1000
    chosen = [choose(scores, temperature, draw) for draw in np.arange(0.005, 1, 0.01)]
    assert np.bincount(chosen).tolist() == counts


@pytest.mark.slow
def test_the_example_rbms_hand_their_params_to_the_autoencoder(runner):
    runner.dtrain("init", ".")
    (runner.folder / "data/fashion-mnist").symlink_to(".")

    def train(name, *settings, workspace=None):
        job = (CONF / f"{name}.conf").read_text()
        return runner.train(job, *settings, workspace=workspace or f"runs/{name}")

    stack = [train(f"rbm{number}", "train_steps=150") for number in (1, 2, 3)]
    start = train("autoencoder", "train_steps=0", workspace="start")
    for number, run in enumerate(stack, 1):
        for name in f"w{number}", f"visible_bias{number}", f"hidden_bias{number}":
            np.testing.assert_array_equal(start.params[name], run.params[name])
    tuned = train("autoencoder", "train_steps=50")
    assert tuned.lines("test")[-1]["loss"] < start.lines("test")[-1]["loss"]
