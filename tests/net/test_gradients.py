import numpy as np
import pytest

from tests.in_process import plan_of, random_params, run_step
from tests.jobs import CLASSES, assert_close, inputs, job_text, layer, linear
from tests.kernels.reference import ReferenceKernels

# Each goes between two layers with params, as (type, conf).
CASES = [
    ("kConvolution", "convolution_conf { num_filters: 5 kernel_x: 2 stride_y: 2 pad: 1 }"),
    ("kCConvolution", "convolution_conf { num_filters: 6 group: 2 dilation: 2 bias_term: false }"),
    ("kPooling", "pooling_conf { pad: 1 ceil_mode: true }"),
    ("kCPooling", "pooling_conf { pool: AVG pad: 1 ceil_mode: true }"),
    ("kPooling", "pooling_conf { pool: AVG global_pooling: true }"),
    ("kInnerProduct", "innerproduct_conf { num_output: 6 bias_term: false }"),
    ("kReLU", ""),
    ("kReLU", "relu_conf { negative_slope: 0.1 }"),
    ("kSTanh", ""),
    ("kSigmoid", ""),
    ("kActivation", "activation_conf { type: TANH }"),
    ("kDropout", ""),
    ("kSoftmax", ""),
    ("kLRN", "lrn_conf { local_size: 3 }"),
    ("kLRN", "lrn_conf { local_size: 3 norm_region: WITHIN_CHANNEL }"),
    ("kSlice", "slice_conf { slice_dim: 1 size: [3, 1] }"),
    ("kSlice", "slice_conf { num_slices: 2 }"),
    ("kConcate", ""),
    ("kConcate", "concate_conf { concate_dim: 1 }"),
    ("kSplit", ""),
    ("kBridgeSrc", ""),
    ("kBridgeDst", ""),
]


def job_around(data, kind, conf):
    return job_text(
        inputs(data, batch=3)
        + layer("before", "kConvolution", "data", "convolution_conf { num_filters: 4 }")
        + layer("tested", kind, "before before" if kind == "kConcate" else "before", conf)
        + linear("after", "tested", CLASSES)
        + layer("loss", "kSoftmaxLoss", "after data", "softmaxloss_conf { scale: 0.7 }")
    )


@pytest.mark.parametrize(("kind", "conf"), CASES)
def test_gradients_meet_finite_differences(data, kind, conf):
    plan, kernels = plan_of(job_around(data, kind, conf)), ReferenceKernels()
    values, rng = random_params(plan, np.float64), np.random.default_rng(1)
    *_, gradients = run_step(plan, values, kernels)
    for name, value in values.items():
        nudge = 1e-6 * rng.normal(size=value.shape)
        up, down = (
            run_step(plan, {**values, name: value + d}, kernels)[0] for d in (nudge, -nudge)
        )
        assert (gradients[name] * nudge).sum() == pytest.approx(
            (up - down) / 2, rel=1e-5, abs=1e-14
        )


@pytest.mark.parametrize(("kind", "conf"), CASES)
def test_the_tuned_kernels_give_the_same_gradients(data, cpu_kernels, kind, conf):
    plan = plan_of(job_around(data, kind, conf), workers=4)
    values = random_params(plan, np.float32)
    loss, _, gradients = run_step(plan, values, cpu_kernels)
    exact = {name: value.astype(np.float64) for name, value in values.items()}
    expected_loss, _, expected = run_step(plan, exact, ReferenceKernels())
    assert loss == pytest.approx(expected_loss, rel=1e-5)
    assert_close(gradients, expected)


def test_labels_follow_their_rows_through_a_slice_and_a_reordering(data):
    def job(middle):
        tail = linear("fc", "rows", CLASSES) + layer("loss", "kSoftmaxLoss", "fc data")
        return plan_of(job_text(inputs(data, batch=7) + middle + tail))

    swapped = job(
        layer("cut", "kSlice", "data")
        + layer("top", "kSplit", "cut")
        + layer("bottom", "kSplit", "cut")
        + layer("rows", "kConcate", "bottom top")
    )
    straight, kernels = job(layer("rows", "kSplit", "data")), ReferenceKernels()
    values = random_params(straight, np.float64)
    assert run_step(swapped, values, kernels)[0] == pytest.approx(
        run_step(straight, values, kernels)[0]
    )


def test_a_frozen_layer_is_not_back_propagated_through(data):
    frozen = "param { lr_scale: 0 } param { lr_scale: 0 }"
    plan = plan_of(
        job_around(data, "kReLU", "").replace('name: "before"', f'name: "before" {frozen}')
    )
    assert [part.node for part in plan.nets["train"].parts if part.has_backward] == [
        "after",
        "loss",
    ]
