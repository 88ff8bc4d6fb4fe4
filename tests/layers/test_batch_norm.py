import numpy as np
import pytest

from dtrain.kernels.protocol import NormStatistics
from tests.in_process import bridges_of, plan_of, random_params, run_step
from tests.jobs import (
    CLASSES,
    TRAIN_RECORDS,
    assert_close,
    cluster,
    inputs,
    job_text,
    layer,
    linear,
    placed,
)
from tests.kernels.reference import ReferenceKernels
from tests.layers.cases import Case
from tests.random_nets import RandomNet

FROZEN = "param { lr_scale: 0 } param { lr_scale: 0 }"


def normalised_job(data):
    no_bias = "bias_term: false"  # Its gradient would be nothing but rounding.
    return job_text(
        inputs(data)
        + layer("conv", "kConvolution", "data", f"convolution_conf {{ num_filters: 7 {no_bias} }}")
        + layer("bn1", "kBatchNorm", "conv")
        + layer("tanh", "kTanh", "bn1")
        + layer("fc1", "kInnerProduct", "tanh", f"innerproduct_conf {{ num_output: 9 {no_bias} }}")
        + layer("bn2", "kCudnnBM", "fc1")
        + layer("squash", "kTanh", "bn2")
        + linear("fc2", "squash", CLASSES)
        + layer("loss", "kSoftmaxLoss", "fc2 data")
    )


@pytest.mark.slow
def test_any_cluster_trains_and_tests_the_same_model(runner, data):
    alone = runner.train(normalised_job(data))
    for settings in (
        cluster(3, servers=2, shared=False),
        [*cluster(3), *placed(bn1="dim=1", bn2="id=2")],
    ):
        run = runner.train(normalised_job(data), *settings)
        assert_close(run.params, alone.params)
        assert run.lines("test")[0]["loss"] == pytest.approx(alone.lines("test")[0]["loss"], 1e-4)


def test_no_updater_touches_the_running_statistics(runner, data, records):
    """Every step sees all the records, so the statistics near theirs as a geometric series."""
    job = Case("kBM", "bm_conf { momentum: 0.25 }", sources="data").job(data, TRAIN_RECORDS)
    params = runner.train(job, "train_steps=5", "updater.weight_decay=0.5", *cluster(2)).params
    pixels, kept = (records["train"][0] - 128.0) / 64, 0.75**5
    mean, variance = pixels.mean((0, 2, 3)), pixels.var((0, 2, 3), ddof=1)
    np.testing.assert_allclose(params["tested.running_mean"], (1 - kept) * mean, 1e-5, 1e-7)
    np.testing.assert_allclose(params["tested.running_var"], kept + (1 - kept) * variance, 1e-5)


def test_micro_batches_weigh_by_their_rows_and_are_announced(data, records):
    job = Case("kBM", sources="data").job(data, 5, settings="micro_batches: 2")
    plan = plan_of(job.replace("batchsize:", "shuffle: false batchsize:"), workers=2)
    values = random_params(plan, np.float64)
    fall = run_step(plan, values, ReferenceKernels(), step=0)[2]["tested.running_var"]
    pixels = (records["train"][0] - 128.0) / 64
    first, second = (pixels[rows].var((0, 2, 3), ddof=1) for rows in (np.s_[:3], np.s_[3:5]))
    seen = 0.6 * first + 0.4 * second
    np.testing.assert_allclose(fall, 0.1 * (values["tested.running_var"] - seen), 1e-6)
    assert "micro_batches: 2 changes the result" in plan.notices()[0]
    assert not plan_of(job.replace("micro_batches: 2", "")).notices()


def test_pipelines_of_micro_batches_give_one_workers_statistics(data):
    nets = [RandomNet(seed, data) for seed in range(120)]
    chosen = [net for net in nets if "use_global_stats: true" in net.job and net.workers > 1]
    assert len(chosen) > 10
    for net in chosen:
        job = f"micro_batches: {net.micro_batches} {net.job.replace('stats: true', 'stats: false')}"
        alone, cut = plan_of(job), plan_of(job, net.workers)
        values = random_params(alone, np.float64)
        expected, result = (run_step(plan, values, ReferenceKernels())[2] for plan in (alone, cut))
        for name in expected:
            np.testing.assert_allclose(result[name], expected[name], 1e-8, 1e-12)


def test_frozen_layers_keep_their_statistics_moving_without_a_backward_pass(data):
    job = Case("kBM", FROZEN).job(data).replace('name: "image"', f'name: "image" {FROZEN}')
    names = [p.name for p in plan_of(job, workers=2).nets["train"].parts if p.has_backward]
    assert names == ["tested/running@0", "after@0", "after@1", "loss@0", "loss@1"]


def test_workers_exchange_nothing_but_moments(data):
    net = plan_of(Case("kBM").job(data, 64), workers=3).nets["train"]
    rows = net.graph.rows(net.graph.full_batch, 0, 1)
    assert [net.nbytes(bridge.block, rows) for bridge in bridges_of(net)] == [3 * 4 * 4] * 6
    fixed = Case("kBM", "bm_conf { use_global_stats: true }")
    assert not bridges_of(plan_of(fixed.job(data), workers=3).nets["train"])


def test_a_large_mean_costs_no_accuracy(cpu_kernels):
    x = np.random.default_rng(0).normal(3000, 1, (300, 32, 32, 5)).astype(np.float32)
    _, mean, variance = cpu_kernels.moments(x)
    np.testing.assert_allclose(variance, x.var((0, 1, 2), np.float64), 1e-4)
    ones = np.ones(5, np.float32)
    y = cpu_kernels.batch_norm(x, NormStatistics(mean, variance, 1e-5), ones, 0 * ones)
    np.testing.assert_allclose(y.mean((0, 1, 2), np.float64), 0, atol=2e-3)
