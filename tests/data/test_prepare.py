import gzip
import hashlib
import socket
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest

from dtrain.data import prepare as preparing
from dtrain.data.prepare import DataSet, prepare, write_sample
from dtrain.data.store import open_store
from dtrain.errors import InputError, RunError

FILES = {
    "train-images-idx3-ubyte": struct.pack(">4I", 2051, 3, 2, 2) + bytes(range(12)),
    "train-labels-idx1-ubyte": struct.pack(">2I", 2049, 3) + bytes([7, 8, 9]),
    "t10k-images-idx3-ubyte": struct.pack(">4I", 2051, 1, 2, 2) + bytes([255, 0, 1, 2]),
    "t10k-labels-idx1-ubyte": struct.pack(">2I", 2049, 1) + bytes([4]),
}
GZIPPED = {stem: gzip.compress(content, mtime=0) for stem, content in FILES.items()}


@pytest.fixture
def source(tmp_path) -> Path:
    (tmp_path / "idx").mkdir()
    for stem, content in GZIPPED.items():
        (tmp_path / "idx" / f"{stem}.gz").write_bytes(content)
    return tmp_path / "idx"


@pytest.fixture
def out(tmp_path) -> Path:
    return tmp_path / "out"


@pytest.fixture
def publish(monkeypatch):
    """Point the download of "mnist" at a loopback port."""
    monkeypatch.setenv("no_proxy", "*")
    sums = {stem: hashlib.md5(content).hexdigest() for stem, content in GZIPPED.items()}
    return lambda port: monkeypatch.setitem(
        preparing.DATA_SETS, "mnist", DataSet(f"http://127.0.0.1:{port}/", sums)
    )


@pytest.fixture
def mirror(source, publish):
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=source)) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,)).start()
        publish(http.server_port)
        yield source
        http.shutdown()


def contents(path: Path):
    store = open_store("lmdb", str(path))
    values, labels = store.read(np.arange(store.info.records))
    return store.info.shape, values.ravel().tolist(), labels.tolist()


def assert_prepared(out: Path) -> None:
    assert sorted(path.name for path in out.iterdir()) == ["test", "train"]
    assert contents(out / "train") == ((1, 2, 2), list(range(12)), [7, 8, 9])
    assert contents(out / "test") == ((1, 2, 2), [255, 0, 1, 2], [4])


@pytest.mark.parametrize("dash", ["-", "."])
@pytest.mark.parametrize(("suffix", "files"), [("", FILES), (".gz", GZIPPED), (".gz", FILES)])
def test_idx_files_in_each_spelling(tmp_path, out, dash, suffix, files):
    for stem, content in files.items():
        (tmp_path / (stem.replace("-idx", f"{dash}idx") + suffix)).write_bytes(content)
    prepare("mnist", out, tmp_path, print)
    assert_prepared(out)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (GZIPPED["t10k-labels-idx1-ubyte"][:-9], "ubyte.gz: the gzip file is damaged"),
        (b"<html>Not found</html>", "ubyte.gz: this is not an IDX file"),
        (struct.pack(">2I", 2049, 2**32 - 1), "says 4294967295 values, but 0 follow"),
        (FILES["train-labels-idx1-ubyte"], "has 1 records, but .* has 3 labels"),
    ],
)
def test_a_bad_last_file_leaves_no_store(source, out, content, message):
    (source / "t10k-labels-idx1-ubyte.gz").write_bytes(content)
    with pytest.raises(InputError, match=message):
        prepare("mnist", out, source, print)
    assert not list(out.glob("*"))


def test_wrong_folders(tmp_path, source, out):
    with pytest.raises(InputError, match="has no train-images-idx3-ubyte"):
        prepare("mnist", out, tmp_path, print)
    with pytest.raises(InputError, match="does not exist"):
        prepare("mnist", out, tmp_path / "nowhere", print)
    with pytest.raises(InputError, match="cannot write to"):
        prepare("mnist", source / "train-images-idx3-ubyte.gz", source, print)


def test_an_existing_store_is_kept(source, out):
    prepare("mnist", out, source, print)
    with pytest.raises(InputError, match="train already exists"):
        prepare("mnist", out, source, print)
    assert_prepared(out)


def test_a_download_is_reported_and_stored(mirror, out):
    lines = []
    prepare("mnist", out, None, lines.append)
    assert_prepared(out)
    assert sum(line.startswith("Downloading http://127.0.0.1") for line in lines) == 4


def test_a_missing_or_altered_download_points_to_from(mirror, out):
    last = mirror / "t10k-labels-idx1-ubyte.gz"
    last.write_bytes(GZIPPED["train-labels-idx1-ubyte"])
    with pytest.raises(RunError, match=r"checksum.*--from"):
        prepare("mnist", out, None, print)
    last.unlink()
    with pytest.raises(RunError, match=r"cannot download.*--from"):
        prepare("mnist", out, None, print)
    assert not list(out.glob("*"))


def test_a_silent_server_times_out(publish, out, monkeypatch):
    monkeypatch.setattr(preparing, "DOWNLOAD_TIMEOUT", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        publish(listener.getsockname()[1])
        with pytest.raises(RunError, match=r"timed out.*--from"):
            prepare("mnist", out, None, print)


def test_the_sample_is_the_start_of_fashion_mnist(out):
    write_sample(out)
    for name, count, labels in [("train", 5000, [9, 0, 0, 3, 0]), ("test", 1000, [9, 2, 1, 1, 6])]:
        store = open_store("lmdb", str(out / name))
        assert (store.info.records, store.info.shape) == (count, (1, 28, 28))
        assert store.read(np.arange(5))[1].tolist() == labels
    assert "Zalando" in (out / "LICENSE.txt").read_text()
