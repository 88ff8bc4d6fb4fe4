import os
import shutil
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lmdb
import numpy as np
import pytest

from dtrain.data.formats.lmdb_store import write_lmdb
from dtrain.data.store import open_store
from dtrain.errors import InputError

# Datums spelt out by Caffe's field numbers: channels, height, width, data, label.
PIXELS = bytes.fromhex("0801 1002 1803 2206 010203040506 2807")
TURNED = bytes.fromhex("0801 1003 1802 2206 010203040506 2807")
FLOATS = b"".join(b"\x35" + struct.pack("<f", x) for x in (0.5, -2))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_values(values: dict[bytes, bytes], **options) -> None:
    with lmdb.open("store", **options) as env, env.begin(write=True) as transaction:
        for key, value in values.items():
            transaction.put(key, value)


def numbered(count: int, size: int = 4):
    return ((np.full(size, index % 256, np.uint8), index) for index in range(count))


def read_all(path: str = "store"):
    store = open_store("lmdb", path)
    return store.read(np.arange(store.info.records))


@pytest.mark.parametrize(
    ("datum", "shape", "values", "label"),
    [
        (PIXELS, (1, 2, 3), [1, 2, 3, 4, 5, 6], 7),
        (bytes.fromhex("0802 1001 1801 2803") + FLOATS, (2,), [0.5, -2], 3),
        (b"\x32\x08" + struct.pack("<2f", 0.5, -2), (2,), [0.5, -2], 0),
        (bytes.fromhex("2202 09ff 28ffffffffffffffffff01"), (2,), [9, 255], -1),
    ],
)
def test_datums_as_caffe_writes_them(datum, shape, values, label):
    write_values({b"0": datum})
    assert open_store("lmdb", "store").info.shape == shape
    assert [array.tolist() for array in read_all()] == [[values], [label]]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("shape", [(3, 4, 5), (7,), (1,)])
@pytest.mark.parametrize("indices", [[19, 0, 7, 7], []])
def test_what_is_written_is_read_in_any_order(dtype, shape, indices):
    records = np.random.default_rng(0).uniform(0, 255, (20, *shape)).astype(dtype)
    assert write_lmdb(Path("store"), zip(records, np.arange(20), strict=True)) == 20
    store = open_store("lmdb", "store")
    values, labels = store.read(np.array(indices, np.int64))
    assert (store.info.records, store.info.shape) == (20, shape)
    np.testing.assert_array_equal(values, records.reshape(20, -1)[indices], strict=True)
    np.testing.assert_array_equal(labels, np.array(indices, np.int64), strict=True)
    assert values.flags.writeable  # Numba would compile a second time for a read-only array
    assert store.describe(17) == 'record 17 (key "00000017") of store'


def test_records_follow_the_byte_order_of_any_keys():
    keys = [b"\0", b"\0\0", b"10", b"9_cat.jpg", b"\xff"]
    write_values({key: PIXELS[:-1] + bytes([keys.index(key)]) for key in reversed(keys)})
    assert read_all()[1].tolist() == [0, 1, 2, 3, 4]


def test_one_record_spelt_in_several_ways():
    spellings = [
        PIXELS,
        PIXELS,
        PIXELS + b"\x38\x00",
        PIXELS[-2:] + PIXELS[:-2],
        PIXELS + b"\x40\x01",
    ]
    write_values({bytes([index]): value for index, value in enumerate(spellings)})
    values, labels = read_all()
    assert (values.tolist(), labels.tolist()) == ([[1, 2, 3, 4, 5, 6]] * 5, [7] * 5)


def test_reading_writes_nothing_and_ignores_a_huge_map():
    write_values({b"0": PIXELS}, map_size=1 << 40, lock=False)
    Path("store/data.mdb").chmod(0o444)
    Path("store").chmod(0o555)
    assert read_all()[1].tolist() == [7]
    assert [path.name for path in Path("store").iterdir()] == ["data.mdb"]


def test_threads_read_at_once():
    write_lmdb(Path("store"), numbered(200))
    store = open_store("lmdb", "store")
    batches = np.random.default_rng(0).integers(0, 200, (300, 16))
    with ThreadPoolExecutor(4) as pool:
        labels = [labels for _, labels in pool.map(store.read, batches)]
    np.testing.assert_array_equal(labels, batches)


def test_one_store_under_several_names_is_open_at_once():
    write_lmdb(Path("store"), numbered(3))
    Path("link").symlink_to("store")
    names = ["store", "./store/", "link", "store/data.mdb", str(Path("store").resolve())]
    assert [store.info.records for store in [open_store("lmdb", name) for name in names]] == [3] * 5


def test_a_store_that_changed_on_disk_is_opened_again():
    write_lmdb(Path("store"), numbered(3))
    assert open_store("lmdb", "store").info.records == 3
    shutil.rmtree("store")
    write_lmdb(Path("store"), numbered(5))
    assert open_store("lmdb", "store").info.records == 5
    write_lmdb(Path("other"), numbered(900))
    shutil.copyfile("other/data.mdb", "store/data.mdb")
    assert read_all()[1].tolist() == list(range(900))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (b"\x80\x04not a datum", "not a Caffe Datum"),
        (b"", "not a Caffe Datum"),
        (PIXELS[:-4], "not a Caffe Datum"),
        (PIXELS + b"\x38\x01", "not a JPEG or PNG"),
        (PIXELS + b"\x08\x03", r"shape \[3, 2, 3\] but 6 values"),
        (TURNED, r"shape \[1, 3, 2\], but the first is uint8 of shape \[1, 2, 3\]"),
        (PIXELS[:6] + FLOATS * 3, "float32 .* but the first is uint8"),
    ],
)
def test_a_bad_record_is_named(value, message):
    write_values({b"a": PIXELS, b"b": value, b"c": PIXELS})
    with pytest.raises(InputError, match=rf'^record 1 \(key "b"\) of store.*{message}'):
        read_all()


def test_a_trailing_entry_that_is_no_record_is_refused_on_opening():
    write_values({b"0": PIXELS, b"__len__": b"1"})
    with pytest.raises(InputError, match="__len__"):
        open_store("lmdb", "store")


@pytest.mark.parametrize("kept", [0, 0.001, 0.02, 0.5, 0.999])
def test_a_truncated_store_is_refused(kept):
    write_lmdb(Path("store"), numbered(300, 800))
    os.truncate("store/data.mdb", int(Path("store/data.mdb").stat().st_size * kept))
    for _ in range(2):  # the first failure must not leave the file open
        with pytest.raises(InputError, match=r"cut short|not an LMDB|as an LMDB") as caught:
            open_store("lmdb", "store")
        assert "already open" not in str(caught.value)


def test_a_store_that_ends_in_zeros_is_refused():
    write_lmdb(Path("store"), numbered(300, 800))
    size = Path("store/data.mdb").stat().st_size
    os.truncate("store/data.mdb", size // 2)
    os.truncate("store/data.mdb", size)
    with pytest.raises(InputError, match="copy or build it again"):
        open_store("lmdb", "store")


@pytest.mark.parametrize(
    ("backend", "path", "message"),
    [
        ("lmdb", "dta/trian", 'does not exist. Did you mean "data/train"'),
        ("lmdb", "data", "has no records"),
        ("lmdb", "data/train", "has no records"),
        ("lmdb", "table.csv", "cannot read table.csv as an LMDB"),
        ("lmdb", "", "has no path"),
        ("LMDB", "data/train", 'Did you mean "lmdb"'),
    ],
)
def test_what_is_no_store_is_refused(backend, path, message):
    write_lmdb(Path("data/train"), [])
    Path("table.csv").write_text("1,2,3\n" * 5000)
    with pytest.raises(InputError, match=message):
        open_store(backend, path)


def test_the_map_grows_while_writing():
    assert write_lmdb(Path("store"), numbered(25, 1 << 20)) == 25
    values, labels = open_store("lmdb", "store").read(np.array([0, 12, 24]))
    assert values[:, -1].tolist() == labels.tolist() == [0, 12, 24]


def test_a_failed_write_leaves_nothing():
    with pytest.raises(InputError, match="not float64"):
        write_lmdb(Path("store"), [*numbered(3), (np.zeros(4), 0)])
    assert not list(Path().iterdir())


def test_only_an_empty_folder_is_replaced():
    Path("store").mkdir()
    write_lmdb(Path("store"), numbered(3))
    with pytest.raises(InputError, match="store already exists"):
        write_lmdb(Path("store"), numbered(5))
    assert open_store("lmdb", "store").info.records == 3
