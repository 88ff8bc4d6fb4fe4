import pytest
from google.protobuf.text_format import Parse

from dtrain.optim.schedules import learning_rate
from dtrain.proto.updater_pb2 import ChangeMethod, LRGenProto

LAST_STEP = 2**31 - 1
CASES = {
    "kFixed": ("", {0: 2, LAST_STEP: 2}),
    "kInverseT": ("inverset_conf { final_lr: 10 }", {0: 2, 10: 1, 30: 0.5}),
    "kInverse": ("inverse_conf { gamma: 0.5 pow: 0.75 }", {0: 2, 30: 0.25}),
    "kExponential": (
        "exponential_conf { change_freq: 10 }",
        {0: 2, 5: 2**0.5, 20: 0.5, LAST_STEP: 0},
    ),
    "kLinear": ("linear_conf { change_freq: 4 final_lr: 1 }", {0: 2, 1: 1.75, 4: 1, 99: 1}),
    "kStep": ("step_conf { gamma: 0.5 change_freq: 10 }", {9: 2, 10: 1, 29: 0.5, LAST_STEP: 0}),
    "kFixedStep": (
        "fixedstep_conf { step: [5, 10, 11] step_lr: [8, 4, 3] }",
        {99: 3, 0: 8, 9: 8, 10: 4, 11: 3},
    ),
    "kCosine": (
        "cosine_conf { change_freq: 6 final_lr: 1 }",
        {0: 2, 2: 1.75, 3: 1.5, 6: 1, LAST_STEP: 1},
    ),
}


@pytest.mark.parametrize("kind", sorted(set(ChangeMethod.keys()) - {"kUserChange"}))
def test_each_schedule_meets_rates_worked_out_from_its_formula(kind):
    text, rates = CASES[kind]
    conf = Parse(f"type: {kind} base_lr: 2 {text}", LRGenProto())
    assert {step: learning_rate(conf, step) for step in rates} == pytest.approx(rates)


def test_a_warm_up_scales_any_schedule():
    text = "type: kStep base_lr: 8 step_conf { gamma: 0.5 change_freq: 2 } warmup_steps: 4"
    conf = Parse(text, LRGenProto())
    assert [learning_rate(conf, step) for step in range(6)] == [2, 4, 3, 4, 2, 2]


@pytest.mark.peer
def test_a_warm_up_and_a_cosine_agree_with_pytorch():
    import torch
    from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, SequentialLR

    text = "type: kCosine base_lr: 2 warmup_steps: 5 cosine_conf { change_freq: 20 final_lr: 0.5 }"
    conf, peer = Parse(text, LRGenProto()), torch.optim.SGD([torch.zeros(1)], lr=2)
    parts = [LinearLR(peer, 1 / 5, total_iters=4), CosineAnnealingLR(peer, 15, eta_min=0.5)]
    schedule = SequentialLR(peer, parts, [5])
    for step in range(21):
        assert learning_rate(conf, step) == pytest.approx(schedule.get_last_lr()[0])
        peer.step()
        schedule.step()
