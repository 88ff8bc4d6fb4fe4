import pytest

from dtrain.errors import InputError
from tests.in_process import plan_of
from tests.jobs import layer, smooth_job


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
