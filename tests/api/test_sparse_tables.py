"""Sparse tables in the caller's process."""

import mmap

import numpy as np
import pytest
from safetensors.numpy import save_file

import dtrain
from dtrain.api import sparse_tables
from dtrain.errors import InputError
from dtrain.proto.updater_pb2 import ParamGenProto
from dtrain.ps.params import ParamSpec
from tests.clicks import SITE_NAMES, click_job, write_clicks
from tests.jobs import job_text, layer

ROWS = [[7, 3, SITE_NAMES[1]], [757, 20, ""], [7, 5, "unheard of"]]


def net_of(folder, job):
    (folder / "job.conf").write_text(job)
    return dtrain.Net(str(folder / "job.conf"))


@pytest.fixture
def job(tmp_path):
    write_clicks(tmp_path / "train.csv", 53, 0)
    write_clicks(tmp_path / "test.csv", 23, 1)
    return click_job(tmp_path)


def test_rows_of_python_values_are_read_as_a_file_is(tmp_path, job):
    lines = [f'"{site}",{user},{hour}\n' for user, hour, site in ROWS]
    (tmp_path / "new.csv").write_text("site,user,hour\n" + "".join(lines))
    net = net_of(tmp_path, job)
    np.testing.assert_array_equal(net.predict(ROWS), net.predict(tmp_path / "new.csv"))
    with pytest.raises(InputError, match="may have lost digits"):
        net.predict(np.array([[1, 2, 2**24 + 1]], np.float32))
    with pytest.raises(InputError, match=r"takes \[N, 3\]"):
        net.predict([[1, 2]])


def test_the_gradients_are_those_of_a_dense_table(tmp_path, job):
    gradients = []
    for text in job, job.replace("feature_dim", "sparse: false feature_dim"):
        (net := net_of(tmp_path, text)).forward(ROWS, [1, 0, 1])
        gradients.append(net.backward())
    np.testing.assert_equal(*gradients)
    assert np.flatnonzero(gradients[0]["users.weight"].any(1)).tolist() == [7, 757]


def test_a_big_table_stays_in_a_file(tmp_path, job, monkeypatch):
    small = net_of(tmp_path, job)
    monkeypatch.setattr(sparse_tables, "MAX_BYTES_IN_MEMORY", 1000)
    big = net_of(tmp_path, job)
    table = big.params["users.weight"]
    assert isinstance(table.base, mmap.mmap)
    assert big.evaluate() == small.evaluate()
    np.testing.assert_equal(big.params, small.params)
    for dtype in np.float32, np.float64:
        save_file({"a": np.ones(3, np.float32), "t": table.astype(dtype)}, path := tmp_path / "m")
        spec = ParamSpec("t", table.shape, ParamGenProto(), 1, 1, is_sparse=True)
        np.testing.assert_array_equal(sparse_tables.read_param(path, spec), table)


@pytest.mark.parametrize("first", [2**24, 2**53, 2**63 + 2])
def test_neighbouring_large_ids_stay_distinct(tmp_path, first):
    (path := tmp_path / "ids.csv").write_text(f"user,label\n{first},0\n{first + 1},1\n")
    rows = "hash: true vocab_size: 99999" if first > 2**24 else f"vocab_size: {first + 2}"
    layers = (
        layer(
            "data",
            "kCSVInput",
            rest=f'store_conf {{ path: "{path}" id_column: "user" batchsize: 2 }}',
        )
        + layer("bias", "kEmbedding", "data", f"embedding_conf {{ feature_dim: 1 {rows} }}")
        + layer("loss", "kSigmoidLoss", "bias")
    )
    (net := net_of(tmp_path, job_text(layers))).forward(input_gradients=True)
    touched = np.flatnonzero(net.backward()["bias.weight"]).tolist()
    assert len(touched) == 2 if first > 2**24 else touched == [first, first + 1]


def test_onnx_takes_the_ids_and_refuses_a_hash(tmp_path, job):
    import onnxruntime

    with pytest.raises(InputError, match='"crowd" hashes its ids'):
        net_of(tmp_path, job).export(tmp_path / "model.onnx")
    net = net_of(tmp_path, job.replace("hash: true", "").replace("9000", "30000"))
    net.export(tmp_path / "model.onnx")
    rows = np.array([[7, 3, 12], [29_999, 20, 0]])
    given = {"data": rows[:, 1:2].astype(np.float32), "data/ids": rows[:, [0, 2]]}
    (scores,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, given)
    np.testing.assert_allclose(scores, net.predict(rows), 1e-5)
