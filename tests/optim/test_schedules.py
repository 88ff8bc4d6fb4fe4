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
}


@pytest.mark.parametrize("kind", ChangeMethod.keys())
def test_each_schedule_meets_rates_worked_out_from_its_formula(kind):
    text, rates = CASES[kind]
    conf = Parse(f"type: {kind} base_lr: 2 {text}", LRGenProto())
    assert {step: learning_rate(conf, step) for step in rates} == pytest.approx(rates)
