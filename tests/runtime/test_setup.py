import pytest

from dtrain.errors import RunError
from dtrain.runtime.setup import pack_plan, unpack_plan
from tests.in_process import plan_of
from tests.jobs import smooth_job


def test_a_process_that_derives_another_plan_refuses_it(data):
    plan = plan_of(smooth_job(data), workers=2)
    setup = pack_plan(plan, {})
    assert unpack_plan(setup).params.chunks == plan.params.chunks
    (fc1,) = (layer for layer in setup.job.neuralnet.layer if layer.name == "fc1")
    fc1.innerproduct_conf.num_output += 1
    with pytest.raises(RunError, match="another plan than the launcher"):
        unpack_plan(setup)
