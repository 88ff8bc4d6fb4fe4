"""Values that the shared test of all layers does not pin down."""

import numpy as np
import pytest

from dtrain.optim.initialisers import initialise
from tests.in_process import plan_of, random_params, run_step
from tests.jobs import CLASSES, inputs, job_text, layer, linear
from tests.kernels.reference import ReferenceKernels
from tests.layers.cases import Case

EDGES = np.array([[0, -0.0, 1, -1, -2.5, 3e-30, 4e30, np.inf, -np.inf, np.nan]], np.float32)


def test_functions_meet_numpy_at_the_edges(cpu_kernels):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(cpu_kernels.log(EDGES), np.log(EDGES), 1e-6)
        np.testing.assert_allclose(cpu_kernels.exp(EDGES), np.exp(EDGES), 1e-6, 1e-37)
        np.testing.assert_equal(cpu_kernels.times_sign(EDGES, EDGES), np.abs(EDGES))
        finite = EDGES[:, [0, 2, 3, 4, 5, 6, 9]].copy()
        for exponent in 0, 2, 3, -1, 0.5, -0.75:
            expected = finite ** np.float32(exponent)
            np.testing.assert_allclose(cpu_kernels.power(finite, exponent), expected, 1e-5)


def test_a_chance_of_zero_has_a_finite_loss(cpu_kernels):
    loss, _ = cpu_kernels.likelihood_loss(np.float32([[0, 1]]), np.array([0]), False, 1)
    assert loss == pytest.approx(87.3365, rel=1e-5)


def test_ties_go_to_the_higher_index(cpu_kernels):
    scores = np.float32([[2, 7, 7, 2, 1]])
    assert cpu_kernels.best_indices(scores, 4).tolist() == [[2, 1, 3, 0]]
    assert [cpu_kernels.count_correct(scores, np.array([n]), 1) for n in (1, 2)] == [0, 1]


def test_weighted_losses_add_up(data):
    def loss_and_gradient(first, second):
        losses = layer("a", "kSoftmaxLoss", "fc", f"softmaxloss_conf {{ scale: {first} }}")
        losses += layer(
            "b", "kEuclideanLoss", "fc cut", f"euclideanloss_conf {{ scale: {second} }}"
        )
        plan = plan_of(
            job_text(inputs(data) + linear("fc", "data", 5) + linear("cut", "data", 5) + losses)
        )
        loss, _, gradients = run_step(plan, random_params(plan, np.float64), ReferenceKernels())
        return np.append(gradients["fc.bias"], loss)

    expected = 2 * loss_and_gradient(1, 0) + loss_and_gradient(0, 1) / 4
    np.testing.assert_allclose(loss_and_gradient(2, 0.25), expected)


@pytest.mark.parametrize("sources", ["guess", "guess data"])
def test_one_number_is_compared_with_the_label(data, records, sources):
    layers = inputs(data, 6, "shuffle: false") + linear("guess", "data", 1)
    plan = plan_of(job_text(layers + layer("loss", "kEuclideanLoss", sources)), workers=2)
    values = {"guess.weight": np.zeros((1, 192)), "guess.bias": np.array([1.5])}
    loss, _, gradients = run_step(plan, values, ReferenceKernels(), step=0)
    errors = 1.5 - records["train"][1][:6]
    assert (loss, *gradients["guess.bias"]) == pytest.approx([(errors**2).mean(), errors.mean()])


def test_a_transposed_weight_starts_by_its_true_fan_in(data, cpu_kernels):
    case = Case("kInnerProduct", "innerproduct_conf { num_output: 900 transpose: true }")
    spec = plan_of(case.job(data)).model.params["tested.weight"]
    weight = np.empty(144 * 900, np.float32)
    initialise(cpu_kernels, weight, spec.init, spec.shape, 1, 0)
    assert weight.var() == pytest.approx(2 / 144, rel=0.02)


def test_dummies_make_up_the_same_values_and_gradients_under_any_partitioning(cpu_kernels):
    job = job_text(
        layer("in", "kDummy", "", "dummy_conf { input: true shape: [400, 2, 3] }")
        + linear("fc", "in", CLASSES)
        + layer("out", "kDummy", "fc", "dummy_conf { output: true }"),
        "train_steps: 1",
    )
    values = random_params(plan_of(job), np.float32)
    whole, later = (run_step(plan_of(job), values, cpu_kernels, step)[2] for step in (0, 1))
    cut = run_step(plan_of(f"micro_batches: 2 {job}", workers=3), values, cpu_kernels, 0)[2]
    np.testing.assert_allclose(whole["fc.weight"], 400 / 4, rtol=0.15)
    np.testing.assert_allclose(cut["fc.weight"], whole["fc.weight"], rtol=1e-5)
    assert (later["fc.weight"] != whole["fc.weight"]).all()
