import numpy as np
import pytest

from dtrain.errors import InputError
from tests.in_process import plan_of
from tests.jobs import CLASSES, IMAGE, job_text, layer, linear, smooth_job


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('srclayers: "fc1"', 'srclayers: "fc_1"', 'layer "tanh" reads from "fc_1".*mean "fc1"'),
        ('srclayers: "conv"', 'srclayers: "tanh"', 'cycle: .*"squash".*srclayers'),
        ('name: "tanh"', 'name: "fc1"', 'two layers named "fc1"'),
        ('name: "tanh"', "", "layer number 8 has no name"),
        ("type: kSTanh", "", 'layer "squash": it has no type'),
        ('srclayers: "conv"', "", 'layer "squash": it has 0 srclayers'),
        (
            "include: kTest",
            "include: kVal",
            'test net lacks. Add a layer "data" with include: kTest',
        ),
        ("pad: 1", "kernel: 9", 'layer "conv": its 9x9 kernel does not fit .* 8x8'),
        ("pad: 1", "stride: 0", 'layer "conv": stride is 0'),
        ("pad: 1", "group: 3", "group is 3"),
        ("kernel: 2", "kernel: 2 pad: 2", "only padding"),
        ("num_output: 700", "", 'layer "fc1": num_output is 0'),
        ("std_value: 64", "shape: [192]", 'layer "conv": it needs images'),
        ("std_value: 64", "shape: [3, 8, 9]", r"shape is \[3, 8, 9\], but .* \[3, 8, 8\]"),
        ("std_value: 64", "std_value: 0", "std of 0"),
        ("batchsize: 10", "", "batchsize is 0"),
        ("batchsize: 10", "batchsize: 2000000000", 'layer "data": a batch has 2,000,000,000 rows'),
        ("num_output: 700", "num_output: 2000000000", 'layer "fc1": its weight .* past the limit'),
        ("num_filters: 7", "num_filters: 2000000000", 'layer "conv": one row .* past the limit'),
        ("pad: 1", "pad_x: 2000000000", 'layer "conv": pad is 2000000000'),
        ('name: "fc1"', 'name: "fc1" param { name: "__metadata__" }', "reserve that name"),
        ("/train", "/trian", r'layer "data": .*trian does not exist. Did you mean'),
        ("ratio: 0.3", "ratio: 1", "dropout_ratio is 1"),
        ('name: "fc1"', 'name: "fc1" partition_dim: 2', "partition_dim is 2"),
        ('name: "fc1"', 'name: "fc1" param {} param {} param {}', "lists 3 params"),
        ('name: "fc1"', 'name: "fc1" param { name: "conv.bias" }', "another param is named"),
        ('name: "fc1"', 'name: "fc1" param { share_from: "conv.wieght" }', 'mean "conv.weight"'),
        ('name: "fc1"', 'name: "fc1" param { share_from: "conv.weight" }', "has shape"),
        ('name: "fc1"', 'name: "fc1" param { init { std: 2 } }', "init has no type"),
        ('name: "loss"', 'name: "loss" softmaxloss_conf { topk: 6 }', "topk is 6"),
        ('type: kSoftmaxLoss srclayers: "fc2"', "type: kSoftmax", "train net has no loss"),
    ],
)
def test_a_bad_net_is_refused_with_its_place_and_cause(data, old, new, message):
    text = smooth_job(data)
    assert old in text
    with pytest.raises(InputError, match=message):
        plan_of(text.replace(old, new))


def test_layers_may_come_in_any_order(data):
    head, layers = smooth_job(data).split("neuralnet {\n")
    backwards = "\n".join(reversed(layers.splitlines()[:-1]))
    nodes = plan_of(f"{head} neuralnet {{ {backwards} }}").model.graphs["train"].nodes
    assert list(nodes) == ["data", "conv", "squash", "pool", "fc1", "tanh", "drop", "fc2", "loss"]


def test_what_has_no_effect_gets_a_notice(data):
    extra = layer("spare", "kReLU", "fc1", "pooling_conf {}")
    assert plan_of(smooth_job(data).replace("neuralnet {", f"neuralnet {{ {extra}")).notices() == [
        'layer "spare" leads to no loss, so it is not run.',
        'layer "spare": pooling_conf has no effect on a kReLU.',
    ]


@pytest.mark.parametrize(
    ("field", "notice"),
    [
        ('label_column: "y"', 'label_column has no effect on the backend "lmdb".'),
        ('label_file: "y.npy"', 'label_file has no effect on the backend "lmdb".'),
        ('mean_file: "mean.npy"', "mean_value has no effect beside mean_file."),
    ],
)
def test_a_store_field_that_is_not_read_gets_a_notice(data, scratch, field, notice):
    np.save("mean.npy", np.zeros(IMAGE, np.float32))
    assert plan_of(smooth_job(data, store=field)).notices() == [f'layer "data": {notice}']


def test_an_older_data_layer_takes_each_field_from_one_of_its_two_confs(data):
    def old_job(fields):
        raw = layer("raw", "kLMDBData", rest=f'lmdbdata_conf {{ path: "{data}/train" }} {fields}')
        layers = raw + linear("fc", "raw", CLASSES) + layer("loss", "kSoftmaxLoss", "fc")
        return job_text(layers, "train_steps: 1")

    assert plan_of(old_job("store_conf { batchsize: 7 }")).model.graphs["train"].full_batch == (7,)
    with pytest.raises(InputError, match="lmdbdata_conf and store_conf both give path"):
        plan_of(old_job('store_conf { path: "other" batchsize: 7 }'))
