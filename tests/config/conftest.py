from pathlib import Path

import pytest

JOB = """\
# A small net
name: "lenet"
train_steps: 1000
updater {
  type: kSGD
  momentum: 0.5
  learning_rate { base_lr: 0.25 }
}
neuralnet {
  layer {
    name: "data"
    include: kTrain
    store_conf { path: "data/train" batchsize: 64 shape: [1, 28, 28] }
  }
  layer { name: "data" include: kTest }
  layer {
    name: "conv1"
    srclayers: "data"
    convolution_conf { num_filters: 20 kernel: 5 }
    param { name: "w1" }
  }
  layer { name: "conv1.b" }
}
cluster { nworkers_per_group: 3 workspace: "here" }
"""


@pytest.fixture
def job_file(tmp_path, monkeypatch) -> Path:
    """job.conf in the working directory, so that messages name it briefly."""
    monkeypatch.chdir(tmp_path)
    Path("job.conf").write_text(JOB)
    return Path("job.conf")
