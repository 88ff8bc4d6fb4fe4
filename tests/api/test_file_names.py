"""The data commands, where no name of a file, a folder or a class is UTF-8."""

import json
import os
import subprocess

import pytest
from PIL import Image

from tests.jobs import DEADLINE, DTRAIN

ODD = os.fsdecode(b"caf\xe9")


def run(folder, *arguments):
    strict = os.environ | {"PYTHONIOENCODING": "utf-8:strict"}  # As in most locales.
    done = subprocess.run(
        [*DTRAIN, *arguments], cwd=folder, env=strict, capture_output=True, timeout=DEADLINE
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def photos(tmp_path):
    for name, level in (ODD, 0), ("tea", 255):
        (folder := tmp_path / ODD / name).mkdir(parents=True)
        for number in range(8):
            Image.new("L", (8, 8), level).save(folder / f"{ODD}{number}.png")
    return tmp_path / ODD


def test_data_is_converted(tmp_path, photos):
    assert run(tmp_path, "data", "convert", ODD, f"{ODD}.db").startswith(b"caf\xe9.db/train\n")
    assert rb"caf\xe9 8" in run(tmp_path, "data", "info", f"{ODD}.db")


@pytest.mark.slow
def test_a_first_job_is_trained_and_used(tmp_path, photos, cpu_kernels):
    assert b"caf\xe9.job" in run(tmp_path, "init", f"{ODD}.job", "--data", ODD)
    job = tmp_path / f"{ODD}.job"
    run(job, "launch", "cluster.conf", "job.conf", "--set", "train_steps=30")
    workspace = job / "runs/first"
    for folder, source in (job, []), (tmp_path, [ODD]):
        assert json.loads(run(folder, "eval", workspace, *source, "--json"))["accuracy"] == 1
    label, *_, file = run(tmp_path, "predict", workspace, ODD).splitlines()[1].split(b",")
    assert (label, file) == (rb"caf\xe9", b"caf\xe9/caf\xe9/caf\xe90.png")
    run(tmp_path, "export", workspace, f"{ODD}.onnx")
    assert (tmp_path / f"{ODD}.onnx").stat().st_size
