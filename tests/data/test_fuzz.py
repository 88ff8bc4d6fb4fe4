"""Damaged files of each format that dtrain parses itself give records or an InputError."""

import os
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from dtrain.data.dataset_info import DatasetInfo, blocks
from dtrain.data.formats.records import BatchDecoder, DatumDecoder, encode_datum
from dtrain.data.formats.weights import caffe_layers, singa_params
from dtrain.data.read_options import ReadOptions
from dtrain.data.statistics import read_statistic
from dtrain.data.store import open_like, open_store, read_finite
from dtrain.errors import InputError
from tests.data import forms
from tests.data.forms import examples, png, put
from tests.data.wire import caffe_blob, caffe_layer, field, singa_checkpoint

pytestmark = pytest.mark.usefixtures("scratch")
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "60"))
SHAPE = (3, 2, 2)
X, Y = examples(6, SHAPE)
TABLE = 'Sizes\nid,"a, b",c,label\n1,0.5,-2,cat\n2,1e3,3,"dog"\n\n3,7,0,cat\n'
TRAINED = DatasetInfo(3, (2,), 1, ("cat", "dog"), ("a, b", "c"), ("label",), "-vvl")
PIECES = [
    b"\xff" * 8,
    b"\0" * 4,
    b"\x7f\xff\xff\xff",
    b"-1",
    b"9" * 30,
    *(bytes([c]) for c in b'",;\n\r\t #.'),
]


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        start = rng.integers(len(content) + 1)
        piece = PIECES[rng.integers(len(PIECES))] if rng.random() < 0.6 else rng.bytes(1)
        length = rng.choice([0, len(piece), len(piece), rng.integers(20), len(content)])
        content[start : start + length] = piece if rng.random() < 0.8 else b""
    return bytes(content)


def read_all(store):
    for indices in blocks(store.info):
        values, labels = read_finite(store, indices)
        assert values.shape == (len(indices), np.prod(store.info.shape))
        assert labels.size == len(indices) * store.info.label_count


def as_store(path, **fields):
    read_all(open_store("", path, ReadOptions(**fields)))


def as_datums(path, first):
    """The short cut must agree with protobuf's parser."""
    values = [first, first, Path(path).read_bytes()]
    for order in (values, values[::-1]):
        decoder = DatumDecoder(order[0], ReadOptions())
        found = decoder.batch(order, str)
        try:
            expected = BatchDecoder.batch(decoder, order, str)
        except InputError as error:
            pytest.fail(f"only the short cut accepts it: {error}")
        assert [part.tobytes() for part in found] == [part.tobytes() for part in expected]


def datum(value):
    return lambda: put("datum", value), partial(as_datums, first=value)


def plain_npz():
    np.savez("a.npz", x=X, y=Y.astype(str))
    return "a.npz"


READERS = {
    **{
        form.__name__: (partial(form, X, Y), partial(as_store, shape=SHAPE))
        for form in (
            forms.singa_kvfile,
            forms.table,
            forms.idx,
            forms.gzipped_idx,
            forms.npy,
            forms.npz,
            forms.image_list,
            forms.tensor_list,
        )
    },
    "plain npz": (plain_npz, as_store),
    "cifar": (lambda: put("test_batch.bin", bytes(3073)), as_store),
    "image": (lambda: put("a.png", png(X[0])), as_store),
    "named table": (lambda: put("t.csv", TABLE), partial(as_store, guess=True)),
    "European table": (lambda: put("t.csv", "y;a;b\n1;0,5;2\n0;3;1,25\n"), as_store),
    "new table": (lambda: put("t.csv", TABLE), lambda path: read_all(open_like(path, TRAINED))),
    "pixel datum": datum(encode_datum(X[0], 1)),
    "float datum": datum(encode_datum(X[0].astype("f4"), 1)),
    "encoded datum": datum(field(4, png(X[0])) + field(7, 1)),
    "mean": (lambda: put("m.binaryproto", caffe_blob(X[0])), partial(read_statistic, shape=SHAPE)),
    "checkpoint": (
        lambda: put("step1", singa_checkpoint({"0#w": X[0], "b": Y})),
        lambda path: singa_params(Path(path)),
    ),
    "caffemodel": (
        lambda: put(
            "a", caffe_layer("a", [Y, Y, Y[:1]], kind="BatchNorm") + caffe_layer("b", X, 0)
        ),
        lambda path: caffe_layers(Path(path)),
    ),
}


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")
@pytest.mark.parametrize("name", READERS)
def test_damage_gives_only_clear_errors(name, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda file: None)
    write, read = READERS[name]
    read(path := write())
    whole, rng = Path(path).read_bytes(), np.random.default_rng(0)
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            put(path, damaged(whole, rng))
            with suppress(InputError):
                read(path)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()
