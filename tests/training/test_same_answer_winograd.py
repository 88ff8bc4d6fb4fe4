"""The algorithm follows a worker's share of a layer, so plans mix Winograd and the direct sum."""

import pytest

from dtrain.kernels.cpu.choice import best_scheme
from dtrain.kernels.protocol import Window
from tests.jobs import CLASSES, IMAGE, assert_close, cluster, inputs, job_text, layer, linear

BATCH, WIDTH = 10, 48


def wide_job(data):
    layers, source = inputs(data, BATCH), "data"
    for name, kernel in ("first", 1), ("five", 5), ("three", 3):
        conf = f"convolution_conf {{ num_filters: {WIDTH} kernel: {kernel} pad: {kernel // 2} }}"
        layers += layer(name, "kConvolution", source, conf) + layer(f"{name}_out", "kTanh", name)
        source = f"{name}_out"
    layers += linear("fc", source, CLASSES) + layer("loss", "kSoftmaxLoss", "fc data")
    return job_text(layers, "train_steps: 12")


@pytest.fixture(scope="module")
def alone(module_runner, data):
    for kernel in 3, 5:
        window = Window((kernel, kernel), pad=(kernel // 2, kernel // 2))
        assert best_scheme((BATCH, *IMAGE[1:], WIDTH), WIDTH, window, 1)
    return module_runner.train(wide_job(data))


@pytest.mark.parametrize(
    "settings",
    [[*cluster(2), "micro_batches=5"], [*cluster(3), "neuralnet.partition_dim=1"]],
    ids=["one row at a time", "by features"],
)
def test_the_choice_of_algorithm_does_not_change_the_answer(runner, data, alone, settings):
    assert_close(runner.train(wide_job(data), *settings).params, alone.params)
