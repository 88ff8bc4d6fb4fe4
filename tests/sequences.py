"""Small recurrent jobs and RBMs as text."""

import numpy as np

from tests.jobs import inputs, layer, linear

ALPHABET = b"\n abcde"
UPDATER = "updater { momentum: 0.9 learning_rate { base_lr: 0.02 } }"


def write_text(path, size=143, seed=0):
    text = np.random.default_rng(seed).choice(list(ALPHABET), size).astype("u1").tobytes()
    assert set(text) == set(ALPHABET)
    path.write_bytes(text)
    return path


def text_input(path, conf="batchsize: 5", rest=""):
    return layer("data", "kCharRNN", "", f'char_rnn_conf {{ path: "{path}" {conf} }} {rest}')


def gru(name, sources, hidden=6, rest=""):
    return layer(name, "kGRU", sources, f"gru_conf {{ dim_hidden: {hidden} }} {rest}")


def embedding(conf=""):
    return layer("embed", "kEmbedding", "data", f"embedding_conf {{ feature_dim: 4 {conf} }}")


def predict(source, labels="next", classes=None):
    return (
        linear("scores", source, classes or len(ALPHABET))
        + layer("next", "kRNNLabel", "data") * (labels == "next")
        + layer("loss", "kSoftmaxLoss", f"scores {labels}")
    )


STACKED = embedding() + gru("low", "embed") + gru("high", "low", 5) + predict("high")
# h = tanh(W x + U h'), from ordinary layers and a shifted link that closes a cycle.
ELMAN = (
    layer("hot", "kOneHot", "data")
    + linear("in", "hot", 6)
    + linear("back", "state", 6, "shift: 1")
    + layer("sum", "kAdd", "back in")
    + layer("state", "kTanh", "sum")
    + predict("state")
)


def recurrent_job(layers, steps=4, rest="train_steps: 12 disp_freq: 4", net=""):
    return (
        f"{rest} {UPDATER} train_one_batch {{ alg: kBPTT }}\n"
        f"neuralnet {{ unroll_len: {steps} {net}\n{layers}}}"
    )


def rbm(source, hidden=6, of_visible="", of_hidden=""):
    return layer(
        "vis", "kRBMVis", f"{source} hid", f"rbm_conf {{ hdim: {hidden} }} {of_visible}"
    ) + layer("hid", "kRBMHid", "vis", of_hidden)


def rbm_job(data, layers, rounds=1, rest="train_steps: 12 disp_freq: 4 test_steps: -1", net=""):
    pixels = inputs(data, 7, "shuffle: false").replace("128 std_value: 64", "0 std_value: 255")
    return (
        f"{rest} {UPDATER} train_one_batch {{ alg: kCD cd_conf {{ cd_k: {rounds} }} }}\n"
        f"neuralnet {{ {net}\n{pixels}{layers}}}"
    )
