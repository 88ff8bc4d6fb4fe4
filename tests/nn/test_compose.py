"""Nets from Python."""

import numpy as np
import pytest

import dtrain
from dtrain import nn
from tests.api.nets import batch
from tests.jobs import CLASSES, IMAGE, assert_close, parse_job


def resnet(x):
    x = nn.conv(x, 4, pad=1, bias=False)
    for filters, stride in (4, 1), (8, 2):
        y = nn.tanh(nn.batch_norm(nn.conv(x, filters, 3, stride, 1, bias=False)))
        x = y + (x if stride == 1 else nn.conv(x, filters, 1, stride, bias=False))
    return nn.softmax_loss(nn.linear(nn.global_avg_pool(x), CLASSES))


@pytest.mark.parametrize(
    "formula",
    [
        lambda m, a, b: a + b - a * b / (b + 3),
        lambda m, a, b: 2 - a / 4 + 3 / (2 + b) - 1,
        lambda m, a, b: np.float32(2) * -abs(a - b) + (a + 1) ** 1.5 + sum([a, b]),
        lambda m, a, b: m.log(m.exp(a) + m.tanh(b)),
    ],
)
def test_operators_give_numpys_values_and_true_gradients(formula):
    net = dtrain.Net(formula(nn, *nn.split(nn.input(6), 3, 3)))
    x, nudge = np.random.default_rng(0).random((2, 5, 6))

    def exact(x):
        return formula(np, x[:, :3], x[:, 3:])

    np.testing.assert_allclose(net.forward(x, input_gradients=True), exact(x), 1e-5, 1e-6)
    net.backward(np.ones((5, 3)))
    slope = (exact(x + 1e-6 * nudge) - exact(x - 1e-6 * nudge)).sum() / 2e-6
    assert (net.input_gradients["data"] * nudge).sum() == pytest.approx(slope, rel=1e-4)


def test_parts_keep_their_places_whoever_reads_them():
    _, second, third = nn.split(nn.input(6), 1, 2, 3)
    net, (x, _) = dtrain.Net(nn.concat(third, second, third)), batch(2, [6])
    assert (net.predict(x) == x[:, [3, 4, 5, 1, 2, 3, 4, 5]]).all()
    assert (net.predict(x, layer=second) == x[:, 1:3]).all()


@pytest.mark.peer
def test_a_resnet_has_pytorchs_gradients():
    import torch
    import torch.nn.functional as f

    net, (x, y) = dtrain.Net(resnet(nn.input(IMAGE))), batch(6)
    p = {name: torch.tensor(value, requires_grad=True) for name, value in net.params.items()}

    def branch(h, conv, norm, stride):
        h = f.conv2d(h, p[f"{conv}.weight"], None, stride, 1)
        return f.batch_norm(h, None, None, p[f"{norm}.weight"], p[f"{norm}.bias"], True).tanh()

    h = f.conv2d(torch.tensor(x), p["conv1.weight"], padding=1)
    h = h + branch(h, "conv2", "norm1", 1)
    h = branch(h, "conv3", "norm2", 2) + f.conv2d(h, p["conv4.weight"], stride=2)
    scores = f.linear(h.mean((2, 3)), p["linear1.weight"], p["linear1.bias"])
    f.cross_entropy(scores, torch.tensor(y)).backward()
    net.forward(x, y)
    assert_close(net.backward(), {n: v.grad.numpy() for n, v in p.items() if v.grad is not None})


def test_a_job_prints_as_the_conf_that_one_would_write(tmp_path):
    x = nn.records(tmp_path / 'a "b"', test="é", batchsize=8, mean_value=np.float32(2))
    x = nn.max_pool(nn.conv(x, 4, (3, 1), name="pool1"), pooling_conf={"ceil_mode": True})
    loss = nn.softmax_loss(nn.linear(x, 2, partition_dim=1, param=[{"lr_scale": 0}]))
    job = nn.Job(loss, train_steps=5, updater={"type": "kAdam"}, neuralnet={"auto_partition": True})
    written = rf"""
    train_steps: 5 test_steps: -1 updater {{ type: kAdam }}
    neuralnet {{
      auto_partition: true
      layer {{ name: "data" type: kRecordInput include: kTrain
              store_conf {{ path: "{tmp_path}/a \"b\"" batchsize: 8 mean_value: 2 }} }}
      layer {{ name: "data" type: kRecordInput include: kTest
              store_conf {{ path: "é" batchsize: 8 mean_value: 2 }} }}
      layer {{ name: "pool1" type: kConvolution srclayers: "data"
              convolution_conf {{ num_filters: 4 kernel_y: 3 kernel_x: 1 stride: 1 pad: 0 }} }}
      layer {{ name: "pool2" type: kPooling srclayers: "pool1"
              pooling_conf {{ pool: MAX kernel: 2 stride: 2 pad: 0 ceil_mode: true }} }}
      layer {{ name: "linear1" type: kInnerProduct srclayers: "pool2" partition_dim: 1
              param {{ lr_scale: 0 }} innerproduct_conf {{ num_output: 2 }} }}
      layer {{ name: "loss1" type: kSoftmaxLoss srclayers: "linear1" }}
    }}"""
    assert parse_job(str(job), "printed") == parse_job(written, "written")


def test_classes_and_lambdas_at_hand_run_in_this_process_but_do_not_launch():
    @dtrain.register("kTimes")
    class Times(dtrain.Layer):
        def __init__(self, factor):
            self.factor = factor

        def forward(self, call, x):
            return x * self.factor

    y = nn.user(Times, nn.input(2), settings={"factor": np.arange(2)})
    y = nn.callback(nn.callback(y, forward=lambda call, x: x + 1), forward=lambda call, x: -x)
    assert dtrain.Net(y).predict([[3, 4]]).tolist() == [[-1, -5]]
    with pytest.raises(dtrain.InputError, match="workers cannot load Times"):
        dtrain.launch(nn.softmax_loss(y))


def test_a_deep_net_needs_no_deep_recursion():
    x = nn.input(1)
    for _ in range(1100):
        x += 1
    assert dtrain.Net(x).predict([[0]]) == 1100


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: nn.conv(x, 4, partition_dims=1), 'nn.conv: unknown field .* "partition_dim"'),
        (lambda x: nn.linear(x, 2.5), "nn.linear: num_output takes a whole number"),
        (lambda x: nn.layer("kRelu", x), 'Did you mean "kReLU"'),
        (lambda x: nn.relu(np.ones(3)), "takes tensors, not a ndarray"),
        (lambda x: nn.conv(x, 4, (1, 2, 3)), "kernel is"),
        (lambda x: x + nn.relu(x, name="data"), 'two layers are named "data"'),
        (lambda x: x + nn.conv(x, 4), 'layer "add1": its sources give 3x8x8 and 4x6x6'),
        (lambda x: nn.Job(x, updater={"momentun": 1}), 'Did you mean "momentum"'),
        (lambda x: nn.input(), "needs the shape of one record"),
    ],
)
def test_mistakes_name_the_function_or_the_layer(make, message):
    with pytest.raises(dtrain.InputError, match=message):
        dtrain.Net(make(nn.input(IMAGE)))
