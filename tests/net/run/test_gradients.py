import numpy as np
import pytest

from tests.in_process import plan_of, random_params, run_step
from tests.jobs import CLASSES, inputs, job_text, layer, linear
from tests.kernels.reference import ReferenceKernels
from tests.layers.cases import Case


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
    plan = plan_of(Case("kReLU").job(data).replace('name: "image"', f'name: "image" {frozen}'))
    assert [part.node for part in plan.nets["train"].parts if part.has_backward] == [
        "after",
        "loss",
    ]
