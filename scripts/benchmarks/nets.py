"""The nets of torch_peer.py as dtrain jobs, on LMDBs of random images."""

from pathlib import Path

import numpy as np

from dtrain.data.formats.lmdb_store import write_lmdb

RECORDS = 2000
RELU, TANH = "type: kReLU", "type: kActivation activation_conf { type: TANH }"


def conv(filters, kernel, pad=0, more=""):
    conf = f"num_filters: {filters} kernel: {kernel} pad: {pad} {more}"
    return f"type: kConvolution convolution_conf {{ {conf} }}"


def pool(kind, kernel):
    return f"type: kPooling pooling_conf {{ pool: {kind} kernel: {kernel} ceil_mode: true }}"


def linear(outputs):
    return f"type: kInnerProduct innerproduct_conf {{ num_output: {outputs} }}"


def perceptron(widths):
    return [*(layer for width in widths for layer in (linear(width), TANH)), linear(10)]


def lenet():
    convolutions = [conv(20, 5), pool("MAX", 2), conv(50, 5), pool("MAX", 2)]
    return [*convolutions, linear(500), RELU, linear(10)]


def cifar():
    norm = "type: kLRN lrn_conf { local_size: 3 alpha: 5e-5 }"
    first = [conv(32, 5, pad=2), pool("MAX", 3), RELU, norm]
    second = [conv(32, 5, pad=2), RELU, pool("AVG", 3), norm]
    return [*first, *second, conv(64, 5, pad=2), RELU, pool("AVG", 3), linear(10)]


def vgg():
    layers = []
    for width, repeats in [(64, 2), (128, 2), (256, 3), (512, 3)]:
        layers += [*[conv(width, 3, pad=1), RELU] * repeats, pool("MAX", 3)]
    return [*layers, linear(4096), RELU, linear(4096), RELU, linear(10)]


def resnet18():
    layers = []

    def add(layer, *sources):
        """Give the new layer's number."""
        layers.append(" ".join([*(f'srclayers: "l{number}"' for number in sources), layer]))
        return len(layers)

    def normed(source, width, kernel, stride):
        add(conv(width, kernel, kernel // 2, f"stride: {stride} bias_term: false"), source)
        return add("type: kBatchNorm")

    normed(0, 64, 7, 2)
    add(RELU)
    x = add("type: kPooling pooling_conf { pool: MAX kernel: 3 stride: 2 pad: 1 }")
    for width, stride in (64, 1), (64, 1), *((w, s) for w in (128, 256, 512) for s in (2, 1)):
        normed(x, width, 3, stride)
        main = normed(add(RELU), width, 3, 1)
        add("type: kAdd", main, normed(x, width, 1, stride) if stride > 1 else x)
        x = add(RELU)
    return [*layers, "type: kPooling pooling_conf { pool: AVG global_pooling: true }", linear(10)]


NETS = {  # layers, global batch, shape of one image
    "lenet": (lenet(), 64, (1, 28, 28)),
    "mlp": (perceptron([2500, 2000, 1500, 1000, 500]), 64, (1, 28, 28)),
    "cifar": (cifar(), 100, (3, 32, 32)),
    "vgg": (vgg(), 32, (3, 32, 32)),
    "resnet18": (resnet18(), 32, (3, 64, 64)),
}


def random_store(folder: Path, shape) -> Path:
    path = folder / "x".join(map(str, shape))
    if not path.exists():
        rng = np.random.default_rng(0)
        write_lmdb(
            path, ((rng.integers(256, size=shape, dtype="u1"), n % 10) for n in range(RECORDS))
        )
    return path


def chain_job(folder: Path, layers, batch, shape) -> str:
    """Layers l1, l2, ... between an input and a loss. One that names no source reads the last."""
    store = (
        f'path: "{random_store(folder, shape)}" batchsize: {batch} mean_value: 128 std_value: 74'
    )
    lines = [f'layer {{ name: "l0" type: kRecordInput store_conf {{ {store} }} }}']
    for number, layer in enumerate([*layers, "type: kSoftmaxLoss"], 1):
        source = "" if "srclayers" in layer else f'srclayers: "l{number - 1}"'
        lines.append(f'layer {{ name: "l{number}" {source} {layer} }}')
    updater = "updater { momentum: 0.9 learning_rate { base_lr: 0.001 } }"
    return "\n".join([updater, "train_steps: 1", "neuralnet {", *lines, "}"])
