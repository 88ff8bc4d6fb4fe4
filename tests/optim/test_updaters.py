import numpy as np
import pytest
from google.protobuf.text_format import Parse

from dtrain.optim.updaters import Updater, state_names
from dtrain.proto.updater_pb2 import UpdaterProto

START, SLOPE = np.random.default_rng(0).normal(size=(2, 37)).astype(np.float32)
SGD, MOMENTUM = "type: kSGD", "type: kSGD momentum: 0.5"
NESTEROV, ADAM = "type: kNesterov momentum: 0.5", "type: kAdam"
ADAGRAD, RMSPROP = "type: kAdaGrad", "type: kRMSProp rmsprop_conf { rho: 0.5 }"
ADADELTA, ADAMAX, ADAMW = "type: kAdaDelta", "type: kAdamMax", "type: kAdamW"
EVERY_RULE = [SGD, MOMENTUM, NESTEROV, ADAGRAD, RMSPROP, ADADELTA, ADAM, ADAMAX, ADAMW]
STEPS = np.arange(1, 7)[:, None]


def conf_of(text: str) -> UpdaterProto:
    return Parse(text, UpdaterProto())


def train(kernels, text, gradients, lr_scale=1.0, wd_scale=1.0):
    """The value after one update for each list of gradients."""
    updater = Updater(conf_of(text), kernels)
    state = [np.zeros_like(START) for _ in state_names(conf_of(text))]
    value = START.copy()
    for step, parts in enumerate(gradients):
        before, new_value = value.copy(), np.full_like(value, np.nan)
        updater.apply(step, parts, value, new_value, state, lr_scale, wd_scale)
        np.testing.assert_array_equal(value, before)
        value = new_value
    return value


@pytest.mark.parametrize(
    ("text", "distance"),
    [
        (SGD, 6 * SLOPE),
        # Step t moves by the sum of 0.5 ^ k for k up to t, and Nesterov's up to t + 1.
        (MOMENTUM, (12 - 2 * (1 - 0.5**6)) * SLOPE),
        (NESTEROV, (12 - (1 - 0.5**6)) * SLOPE),
        ("type: kNesterov", 6 * SLOPE),
        # With bias correction, the moments of a constant gradient are exact from the start.
        (f"{ADAM} delta: 0.25", 6 * SLOPE / (np.abs(SLOPE) + 0.25)),
        (f"{ADAMW} delta: 0.25", 6 * SLOPE / (np.abs(SLOPE) + 0.25)),
        (f"{ADAMAX} delta: 0.25", 6 * SLOPE / (np.abs(SLOPE) + 0.25)),
        (f"{ADAGRAD} delta: 0.25", sum(SLOPE / np.sqrt(STEPS * SLOPE**2 + 0.25))),
        (f"{RMSPROP} delta: 0.25", sum(SLOPE / np.sqrt((1 - 0.5**STEPS) * SLOPE**2 + 0.25))),
        # With no memory, the square of step t is g^2 (1 - q^t), where q = g^2 / (g^2 + delta).
        (
            f"{ADADELTA} delta: 0.25 adadelta_conf {{ rho: 0 }}",
            sum(SLOPE * np.sqrt(1 - (SLOPE**2 / (SLOPE**2 + 0.25)) ** STEPS)),
        ),
    ],
)
def test_six_steps_down_a_constant_slope(kernels, text, distance):
    gradients = [[SLOPE / 4, SLOPE / 4, SLOPE / 2]] * 6
    value = train(kernels, f"{text} learning_rate {{ base_lr: 0.25 }}", gradients, lr_scale=0.5)
    np.testing.assert_allclose(value, START - 0.125 * distance, atol=1e-5)


def test_decay_follows_the_schedule_and_both_scales(kernels):
    schedule = "type: kStep base_lr: 1 step_conf { gamma: 0.5 change_freq: 1 }"
    text = f"weight_decay: 0.5 learning_rate {{ {schedule} }}"
    value = train(kernels, text, [[0 * SLOPE]] * 2, lr_scale=2.0, wd_scale=0.25)
    np.testing.assert_allclose(value, START * (1 - 0.25) * (1 - 0.125), rtol=1e-6)


def test_adamw_decays_without_feeding_its_moments(kernels):
    text = f"{ADAMW} weight_decay: 0.5 learning_rate {{ base_lr: 0.25 }}"
    np.testing.assert_allclose(train(kernels, text, [[0 * SLOPE]] * 3), START * 0.875**3, rtol=1e-6)


@pytest.mark.parametrize("text", EVERY_RULE)
def test_clipping_comes_after_the_sum_and_before_the_decay(kernels, text):
    text += " weight_decay: 2"
    clipped = train(kernels, f"{text} clip_low: -0.25 clip_high: 0.5", [[2 * SLOPE, -SLOPE]] * 3)
    np.testing.assert_array_equal(clipped, train(kernels, text, [[SLOPE.clip(-0.25, 0.5)]] * 3))


@pytest.mark.parametrize("text", EVERY_RULE)
def test_clipping_does_not_hide_a_nan(kernels, text):
    assert np.isnan(train(kernels, f"{text} clip_low: -1 clip_high: 1", [[SLOPE * np.nan]])).all()


@pytest.mark.parametrize("text", EVERY_RULE)
def test_a_scale_of_zero_freezes_the_param(kernels, text):
    value = train(kernels, f"{text} weight_decay: 0.1", [[SLOPE]] * 3, lr_scale=0.0)
    np.testing.assert_array_equal(value, START)


def test_only_adam_and_adamw_share_state_names():
    names = [state_names(conf_of(text)) for text in EVERY_RULE]
    assert [len(each) for each in names] == [0, 1, 1, 1, 1, 2, 2, 2, 2]
    assert state_names(conf_of(ADAM)) == state_names(conf_of(ADAMW))
    assert len(set().union(*names)) == 10


@pytest.mark.peer
@pytest.mark.parametrize(
    ("text", "name", "options"),
    [
        (SGD, "SGD", {}),
        (MOMENTUM, "SGD", {"momentum": 0.5}),
        (NESTEROV, "SGD", {"momentum": 0.5, "nesterov": True}),
        (ADAM, "Adam", {}),
        (f"{ADAM} adam_conf {{ beta1: 0.5 beta2: 0.75 }}", "Adam", {"betas": (0.5, 0.75)}),
        (ADAMW, "AdamW", {}),
        (f"{ADAMAX} adammax_conf {{ beta1: 0.5 beta2: 0.75 }}", "Adamax", {"betas": (0.5, 0.75)}),
        (f"{ADADELTA} delta: 0.01", "Adadelta", {"eps": 0.01}),
        # PyTorch adds these two's epsilon outside the root, so they agree where it is negligible.
        (f"{ADAGRAD} delta: 1e-20", "Adagrad", {"eps": 0}),
        (f"{RMSPROP} delta: 1e-20", "RMSprop", {"alpha": 0.5, "eps": 0}),
    ],
)
def test_twelve_steps_agree_with_pytorch(kernels, text, name, options):
    import torch

    gradients = np.random.default_rng(1).normal(size=(12, 2, START.size)).astype(np.float32)
    param = torch.tensor(START, dtype=torch.float64)
    peer = getattr(torch.optim, name)([param], lr=0.1, weight_decay=0.01, **options)
    for parts in gradients:
        param.grad = torch.tensor(parts.sum(axis=0), dtype=torch.float64)
        torch.nn.utils.clip_grad_value_(param, 2)
        peer.step()
    text += " clip_low: -2 clip_high: 2 weight_decay: 0.01 learning_rate { base_lr: 0.1 }"
    value = train(kernels, text, [list(parts) for parts in gradients])
    np.testing.assert_allclose(value, param.numpy(), atol=1e-5)
