import os
import signal

import numpy as np
import pytest

from dtrain.data.store import open_store
from tests.jobs import HYBRID, TEST_RECORDS, TRAIN_RECORDS, cluster, layer, smooth_job


def writing(data, *layers):
    job = smooth_job(data, store="shuffle: false")
    return job.replace("neuralnet {", "neuralnet {" + "".join(layers))


def output(kind, sources, path, rest=""):
    return layer(path.replace(".", "_"), kind, sources, f'store_conf {{ path: "{path}" }} {rest}')


def read_csv(runner, name):
    return np.loadtxt(runner.folder / name, delimiter=",", ndmin=2)


def test_a_test_writes_one_file_in_row_order_under_any_partitioning(runner, data, records):
    job = writing(
        data,
        layer("best", "kArgSort", "fc2", "argsort_conf { topk: 2 }"),
        output("kCSVOutput", "fc2 data", "scores.csv"),
        output("kCSVOutput", "best", "best.csv", "include: kTest"),
        output("kRecordOutput", "data", "made/records.bin", "include: kTest"),
    )
    images, labels = records["test"]
    alone = None
    for settings in [], [*cluster(3, shared=False), *HYBRID, "micro_batches=2"]:
        run = runner.train(job, "test_freq=6", *settings)
        table, best = read_csv(runner, "scores.csv"), read_csv(runner, "best.csv")
        alone = table if alone is None else alone
        np.testing.assert_allclose(table, alone, atol=1e-4)
        assert table[:, 0].tolist() == labels.tolist()
        assert best.tolist() == np.argsort(-table[:, 1:])[:, :2].tolist()
        assert (best[:, 0] == labels).mean() == pytest.approx(run.lines("test")[-1]["accuracy"])

        store = open_store("kvfile", str(runner.folder / "made/records.bin"))
        values, written_labels = store.read(np.arange(store.info.records))
        assert written_labels.tolist() == labels.tolist()
        np.testing.assert_allclose(values, (images.reshape(TEST_RECORDS, -1) - 128.0) / 64)


@pytest.mark.slow
def test_training_writes_each_step_once_through_a_lost_worker_and_a_resume(runner, data, records):
    job = writing(
        data,
        output("kCSVOutput", "fc2 data", "seen.csv", "include: kTrain"),
        output("kRecordOutput", "fc2 data", "seen.bin", "include: kTrain"),
    )
    settings = *cluster(2), "train_steps=1000000", "checkpoint_freq=50"
    first = runner.start(job, *settings).until_step(8)
    os.kill(first.pid("worker", 0), signal.SIGKILL)
    first.until_step(first.lines()[-1]["step"] + 120).process.kill()
    first.process.wait()
    steps = first.lines()[-1]["step"] + 20
    runner.train(job, *settings, f"train_steps={steps}", resume=first)

    expected = records["train"][1][np.arange(steps * 10) % TRAIN_RECORDS].tolist()
    assert read_csv(runner, "seen.csv")[:, 0].tolist() == expected
    store = open_store("kvfile", str(runner.folder / "seen.bin"))
    assert store.read(np.arange(store.info.records))[1].tolist() == expected


def test_a_net_without_a_loss_extracts_features(runner, data):
    trained = runner.train(writing(data, output("kCSVOutput", "pool", "during.csv")))
    job = writing(data, output("kCSVOutput", "pool", "after.csv"))
    job = "\n".join(line for line in job.splitlines() if "kSoftmaxLoss" not in line)
    runner.train(job, "train_steps=0", f"checkpoint_path={trained.workspace}")
    assert read_csv(runner, "after.csv").shape == (TEST_RECORDS, 7 * 4 * 4)
    assert (runner.folder / "after.csv").read_text() == (runner.folder / "during.csv").read_text()


@pytest.mark.parametrize(("path", "cause"), [(".", "a folder"), ("DATA/test/data.mdb", "reads")])
def test_a_file_that_must_not_be_written_is_refused_before_training(runner, data, path, cause):
    conf = f'store_conf {{ path: "{path.replace("DATA", str(data))}" }}'
    run = runner.start(writing(data, layer("save", "kCSVOutput", "fc2", conf))).finish(code=2)
    assert 'layer "save"' in run.text
    assert cause in run.text


def test_a_write_that_fails_ends_the_run_and_keeps_the_old_file(runner, data):
    (runner.folder / "out.csv").write_text("old")
    (runner.folder / ".out.csv.partial").symlink_to("no such folder/draft")
    run = runner.start(writing(data, output("kCSVOutput", "fc2", "out.csv"))).finish(code=1)
    assert "an output layer's file cannot be written" in run.text
    assert (runner.folder / "out.csv").read_text() == "old"


DIE_AFTER_PUSHING = """
import os
from dtrain.runtime import net_trainer

def send_outputs(control, net, sizes, batch, plain=net_trainer.send_outputs):
    if batch == 5 and not os.path.exists("died"):
        os.mkdir("died")
        net.params.finish_step()
        net.params.wait_for_values()
        os.abort()
    plain(control, net, sizes, batch)

net_trainer.send_outputs = send_outputs
"""


@pytest.mark.slow
def test_a_step_that_was_applied_before_its_rows_were_sent_is_done_again(runner, data):
    (runner.folder / "die.py").write_text(DIE_AFTER_PUSHING)
    job = writing(data, output("kCSVOutput", "fc2", "seen.csv", "include: kTrain"))
    run = runner.train(job, "user_code=die.py")
    assert [recovery["step"] for recovery in run.recoveries] == [5]
    assert len(read_csv(runner, "seen.csv")) == 12 * 10
