"""The sigmoid loss and its AUC."""

import numpy as np
import pytest

from dtrain.errors import InputError
from dtrain.layers.loss import area_under_curve, count_ranks
from tests.clicks import click_job, write_clicks
from tests.in_process import plan_of, random_params, run_step
from tests.kernels.reference import ReferenceKernels


@pytest.fixture
def folder(tmp_path):
    write_clicks(tmp_path / "train.csv", 53, 0)
    write_clicks(tmp_path / "test.csv", 23, 1)
    return tmp_path


@pytest.mark.parametrize(("centre", "spread"), [(0, 0.01), (0, 1), (-4, 0.5), (0, 10)])
def test_the_auc_is_the_share_of_pairs_in_the_right_order(centre, spread):
    rng = np.random.default_rng(0)
    labels = (rng.random(3000) < 0.2).astype(np.int64)
    scores = (centre + spread * (rng.normal(size=3000) + labels)).astype(np.float32)
    exact = (scores[labels == 1, None] > scores[labels == 0]).mean()
    pieces = [count_ranks(scores[start::3], labels[start::3]) for start in range(3)]
    assert area_under_curve(sum(pieces)) == pytest.approx(exact, abs=1e-4)


def test_ties_count_half_and_one_class_has_no_auc():
    assert area_under_curve(count_ranks(np.full(4, 1e30), np.array([0, 1, 1, 1]))) == 0.5
    assert area_under_curve(count_ranks(np.arange(4.0), np.ones(4, np.int64))) is None


def test_the_gradients_meet_finite_differences_on_any_workers(folder):
    small = click_job(folder).replace("size: 30000", "size: 30 hash: true").replace("9000", "9")
    plan, kernels = plan_of(small, workers=3), ReferenceKernels()
    values, rng = random_params(plan, np.float64), np.random.default_rng(1)
    *_, gradients = run_step(plan, values, kernels)
    for name, value in values.items():
        nudge = 1e-6 * rng.normal(size=value.shape)
        up, down = (
            run_step(plan, {**values, name: value + d}, kernels)[0] for d in (nudge, -nudge)
        )
        assert (gradients[name] * nudge).sum() == pytest.approx((up - down) / 2, rel=1e-5), name


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("num_output: 1 ", "num_output: 2 ", "one score for each row, not 2"),
        ('"fc2" type: kInnerProduct', '"fc2" type: kSigmoid', "applies a sigmoid itself"),
        ('column: "user"', 'column: "usr"', 'no id_column "usr".*"user"'),
        ('label_column: "clicked"', 'label_column: "site"', "id_column, and also a label_column"),
        ('["user", "site"]', '["user", "site", "1"]', "lists a column twice"),
        ('["user", "site"]', '"user"', "list them in id_column"),
        ("vocab_size: 9000", f"vocab_size: {2**62}", "Use fewer rows"),
        ("vocab_size: 9000", "", "vocab_size is 0"),
        (
            "9000 feature_dim: 4 hash: true }",
            '30000 feature_dim: 4 sparse: false } param { share_from: "users.weight" }',
            "a sparse table in only one layer",
        ),
    ],
)
def test_a_mistaken_job_is_refused(folder, old, new, message):
    job = click_job(folder)
    with pytest.raises(InputError, match=message):
        plan_of(job.replace(old, new))
