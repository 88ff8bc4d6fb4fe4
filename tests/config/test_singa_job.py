"""Jobs in SINGA's own words run unedited."""

import re
from pathlib import Path

import pytest

from dtrain.config.notices import notices
from dtrain.errors import InputError
from dtrain.proto.job_pb2 import JobProto
from tests.jobs import TEST_RECORDS, parse_job, smooth_job

CUDNN_JOB = """
name: "cudnn-net"
train_steps: 6
test_steps : 2
test_freq: 3
disp_freq: 2
debug: true
gpu: 0
reset_param_version: false
train_one_batch { alg: kBP }
updater{
  type: kSGD
  weight_decay:5e-05
  learning_rate: { type: kFixedStep fixedstep_conf:{ step:0 step:4 step_lr:0.01 step_lr:0.001 } }
}
neuralnet {
  layer {
    name: "data" type: kRecordInput exclude: kTest
    store_conf { backend: "lmdb" path: "DATA/train" batchsize: 8 shape: 3 shape: 8 shape: 8
                 std_value: 255 }
  }
  layer {
    name: "data" type: kRecordInput exclude: kTrain
    store_conf { backend: "lmdb" path: "DATA/test" batchsize: 10 std_value: 255 }
  }
  layer {
    name: "conv" type: kCudnnConv srclayers: "data"
    convolution_conf { num_filters: 4 kernel: 3 pad: 1 workspace_byte_limit: 64 }
    param { name: "w1" init { type: kGaussian std: 0.1 } }
  }
  layer {
    name: "norm" type: kCudnnBM srclayers: "conv"
    param { name: "s" init { type: kConstant value: 1 } }
    param { name: "b" lr_scale: 2 init { type: kConstant value: 0 } }
    param { name: "mean" } param { name: "variance" }
  }
  layer {
    name: "relu" type: kCudnnActivation srclayers: "norm" share_src_blobs: true
    activation_conf { type: RELU }
  }
  layer { name: "pool" type: kCudnnPool srclayers: "relu" pooling_conf { pool: MAX kernel: 2 } }
  layer { name: "lrn" type: kCudnnLRN srclayers: "pool" lrn_conf { local_size: 3 alpha: 5e-05 } }
  layer {
    name: "ip" type: kInnerProduct srclayers: "lrn" innerproduct_conf { num_output: 5 }
    param { name: "w2" init { type: kUniformSqrtFanInOut } } param { name: "b2" }
  }
  layer { name: "loss" type: kCudnnSoftmaxLoss srclayers: "ip" srclayers: "data" include: kTrain }
  layer { name: "softmax" type: kCudnnSoftmax srclayers: "ip" include: kTest }
  layer { name: "accuracy" type: kAccuracy srclayers: "softmax" srclayers: "data" include: kTest }
}
cluster {
  nworker_groups: 1 nserver_groups: 1 nworkers_per_group: 2 nworkers_per_procs: 2
  workspace: "examples/cudnn"
}
"""


@pytest.mark.slow
def test_a_gpu_job_is_refused_and_then_runs_as_the_refusal_says(runner, data, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    job = CUDNN_JOB.replace("DATA", str(data))
    refusal = runner.start(job).finish(code=2).text
    run = runner.train(job, re.search(r"--set (\S+)", refusal)[1])
    assert sorted(run.params) == ["b", "b2", "mean", "s", "variance", "w1", "w2"]
    assert [line["step"] for line in run.lines("test")] == [0, 3, 6]
    assert all("accuracy" in line and "loss" not in line for line in run.lines("test"))
    for field in "debug", "reset_param_version", "share_src_blobs", "workspace_byte_limit":
        assert run.text.count(f"{field} has no effect") == 1


@pytest.mark.slow
def test_a_job_that_starts_at_a_later_step_takes_that_steps_rate_and_records(runner, data):
    plain = "updater.momentum=0", "updater.learning_rate={ type: kInverse inverse_conf { pow: 1 } }"
    whole = runner.train(smooth_job(data), *plain)
    first = runner.train(smooth_job(data), *plain, "train_steps=5")
    rest = runner.train(smooth_job(data), *plain, "step=5", f"checkpoint_path={first.workspace}")
    assert rest.model_bytes == whole.model_bytes
    assert [line["step"] for line in rest.lines()] == [8, 12]
    assert rest.lines("test")[0]["samples"] == TEST_RECORDS


def test_a_first_step_past_the_last_is_refused(data):
    with pytest.raises(InputError, match="step is past train_steps, 12"):
        parse_job(f"step: 13 {smooth_job(data)}", "job.conf")


def fields_said_to_have_no_effect():
    for path in sorted(Path(__file__).parents[2].glob("protos/*.proto")):
        for message, body in re.findall(
            r"^message (\w+) \{(.*?)^\}", path.read_text(), re.S | re.M
        ):
            for name in re.findall(r"// No effect[:,.].*\n +\w+ \w+ (\w+) =", body):
                yield message, name


def block_of(kind, block):
    """A new block of this kind, at any depth in another."""
    if block.DESCRIPTOR.name == kind:
        return block
    for field in block.DESCRIPTOR.fields:
        if field.message_type and field.name != "sublayers":
            child = getattr(block, field.name)
            if (found := block_of(kind, child.add() if field.is_repeated else child)) is not None:
                return found
    return None


@pytest.mark.parametrize(("kind", "name"), list(fields_said_to_have_no_effect()))
def test_a_field_without_effect_gets_a_notice(kind, name):
    job = JobProto()
    block = block_of(kind, job)
    field = block.DESCRIPTOR.fields_by_name[name]
    if field.message_type:
        getattr(block, name).add()
    elif field.is_repeated:
        getattr(block, name).append(2)
    else:
        setattr(block, name, True if field.type == field.TYPE_BOOL else 2)
    assert any(f"{name} has no effect" in notice for notice in notices(job))


def test_the_pooling_stride_of_october_2015_gets_a_notice(data):
    assert not notices(parse_job(smooth_job(data), "job.conf"))
    [notice] = notices(parse_job(smooth_job(data).replace("kRecordInput", "kProtoRecord"), "job"))
    assert notice.startswith('layer "pool" pools with stride 2')
