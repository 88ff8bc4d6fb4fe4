import pytest

from dtrain.optim.stopping import Stop, early_stop
from dtrain.proto.job_pb2 import EarlyStoppingProto


@pytest.mark.parametrize(
    ("conf", "values", "expected"),
    [
        ({"patience": 2}, [5, 4, 4.5, 3, 3.5], None),
        ({"patience": 2}, [5, 4, 4.5, 3, 3.5, 3, 1], Stop(50, best_step=30)),
        # Small gains count once they add up.
        ({"patience": 2, "min_delta": 0.5}, [5, 4.75, 4.25, 4, 3.9], Stop(40, best_step=20)),
        ({"patience": 1, "metric": "ACCURACY"}, [0.1, 0.5, 0.4], Stop(20, best_step=10)),
        ({}, [], None),
    ],
)
def test_the_step_at_which_patience_runs_out(conf, values, expected):
    metric = conf.get("metric", "LOSS").lower()
    lines = [{"step": 10 * number, metric: value} for number, value in enumerate(values)]
    assert early_stop(EarlyStoppingProto(**conf), lines) == expected
