"""Every file under a folder of images is read rightly, or is counted in a notice."""

import os
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dtrain.data.convert import converted, open_splits
from dtrain.data.read_options import ReadOptions
from dtrain.data.store import open_like, open_store
from dtrain.errors import InputError
from tests.data.forms import caffe_lmdb, png, put
from tests.data.wire import field

pytestmark = pytest.mark.usefixtures("scratch")
PIXELS = np.arange(3 * 16 * 16).reshape(3, 16, 16).astype("u1")


def values_of(store):
    return store.read(np.arange(store.info.records))[0]


def opened(path, **fields):
    notices = []
    store = open_store("", path, ReadOptions(notify=notices.append, **fields))
    return store, [text for text in notices if not text.startswith("Decoding")]


def images(*names):
    for name in names:
        put(name, png(PIXELS))


def tiff(plane, compressed=False, orientation=1, white_is_zero=False):
    """A grey TIFF in the array's type and byte order, written without Pillow."""
    order = ">" if plane.dtype.byteorder == ">" else "<"
    strip = zlib.compress(plane.tobytes()) if compressed else plane.tobytes()
    tags = {256: plane.shape[1], 257: len(plane), 258: 8 * plane.itemsize}
    tags |= {259: 8 if compressed else 1, 262: int(not white_is_zero), 273: 8, 274: orientation}
    tags |= {278: len(plane), 279: len(strip), 339: " uif".index(plane.dtype.kind)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, n, 0) for tag, n in tags.items())
    header = (b"MM" if order == ">" else b"II") + struct.pack(f"{order}HI", 42, 8 + len(strip))
    return header + strip + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


@pytest.mark.parametrize(
    "classes",
    [
        ("bus", "car", "test tube", "train"),
        ("test tube", "train"),
        ("bus", "test", "train"),
        ("train", "train station"),
        ("bus/2020", "car/2020", "test tube/2020", "train/2020"),
    ],
)
def test_classes_may_be_named_like_splits(classes):
    images(*(f"f/{name}/1.png" for name in classes))
    (store,) = open_splits("", "f", ReadOptions()).values()
    assert store.info.class_names == tuple(name.split("/")[0] for name in classes)
    assert open_like("f", store.info).info.records == len(classes)


@pytest.mark.parametrize(
    ("train", "test"),
    [("train/a", "test/a"), ("Training Data/a", "test"), ("train_images", "test_images")],
)
def test_splits_are_still_splits(train, test):
    images(f"f/{train}/1.png", f"f/{train}/2.png", f"f/{test}/1.png")
    stores = open_splits("", "f", ReadOptions())
    assert {name: s.info.records for name, s in stores.items()} == {"train": 2, "test": 1}


def test_a_job_that_names_a_split_gets_it():
    images("f/train/1.png", "f/train/2.png", "f/test/1.png", "f/unlabelled/1.png")
    store, notices = opened("f", split="train")
    assert store.info.records == 2
    assert notices == [
        "f: leaving out 1 file (f/unlabelled/1.png): in none of the splits test, train."
    ]


def test_the_splits_that_a_prediction_leaves_out_are_named():
    images("f/train/a/1.png", "f/test/a/1.png")
    notices = []
    open_like("f", opened("f/train")[0].info, ReadOptions(notify=notices.append))
    assert notices == ["f: reading the split test, and leaving out train."]


def test_images_that_no_list_names_are_counted():
    images("f/all/1.png", "f/all/2.png", "f/all/3.png")
    put("f/train.txt", "all/1.png 0\n")
    put("f/test.txt", "all/2.png 0\n")
    (notice,) = opened("f", split="train")[1]
    assert "leaving out 1 file (f/all/3.png)" in notice


def test_every_file_that_is_left_out_is_counted():
    images("f/a/1.png", "f/loose.png", "f/a/.2.png", "f/.cache/3.png", "elsewhere/4.png")
    for name in "f/b/1.dcm", "f/b/2.dcm", "f/train.log":
        put(name, "other")
    Path("f/a/linked").symlink_to("../../elsewhere")
    Path("f/a/loop").symlink_to("..")
    os.mkfifo("f/a/pipe.png")
    store, notices = opened("f")
    assert list(map(store.describe, range(store.info.records))) == [
        "f/a/1.png",
        "f/a/linked/4.png",
    ]
    assert sorted(notices) == [
        "f: leaving out 1 file (f/a/loop): a link to a folder that it lies in.",
        "f: leaving out 1 file (f/a/pipe.png): a broken link, a pipe or a device.",
        "f: leaving out 1 file (f/loose.png): in no class's folder.",
        "f: leaving out 2 files (f/.cache/3.png, ...): hidden.",
        "f: leaving out 3 files (f/train.log, f/b/1.dcm, ...): not named like an image.",
    ]
    assert open_like("f", store.info, ReadOptions(needs_labels=False)).info.records == 3


def test_a_listed_file_is_no_comment_and_no_title():
    images("#0.png", "#1.png", "2.png")
    assert opened(put("l.txt", "# mine\n#0.png a\n#1.png b\n2.png a\n"))[0].info.records == 3


@pytest.mark.parametrize("suffix", ["avif", "jp2", "tga", "pcx", "qoi", "sgi", "ico", "dds", "pnm"])
def test_other_formats_are_read(suffix):
    if Image.registered_extensions().get(f".{suffix}") not in Image.SAVE:
        pytest.skip("this Pillow cannot write the format")
    Path("f/a").mkdir(parents=True)
    Image.new("RGB", (16, 16), (200, 100, 50)).save(f"f/a/1.{suffix}")
    for path in "f", put("l.txt", f"f/a/1.{suffix} big dog\n"):
        store, notices = opened(path)
        np.testing.assert_allclose(values_of(store)[0], np.repeat([200, 100, 50], 256), atol=3)
        assert not notices


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "kind", ["u1", "i1", "<u2", ">u2", "<i2", ">i2", "<u4", "<i4", ">i4", "<f4", ">f4"]
)
def test_a_tiff_keeps_its_values(kind, compressed):
    ends = (-1.5, 1e6) if "f" in kind else (np.iinfo(kind).min, np.iinfo(kind).max)
    plane = np.array([[ends[0], 1, 2], [3, 100, ends[1]]], kind)
    put("f/a/1.tif", tiff(plane, compressed))
    expected = plane if "f" in kind or "1" in kind else plane / 257
    for once in False, True:
        np.testing.assert_allclose(values_of(opened("f", once=once)[0])[0], expected.ravel(), 1e-6)


def test_white_may_be_zero():
    put("1.tif", tiff(np.array([[0, 65535]], "u2"), white_is_zero=True))
    assert values_of(opened("1.tif")[0]).tolist() == [[255, 0]]


@pytest.mark.parametrize("kind", ["u1", "u2"])
@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, -1), (8, 1)])
def test_a_tiff_is_turned_once(orientation, turns, compressed, kind):
    plane = np.arange(6, dtype=kind).reshape(2, 3)
    put("1.tif", tiff(plane * (257 if kind == "u2" else 1), compressed, orientation))
    store, upright = opened("1.tif")[0], np.rot90(plane, turns)
    assert store.info.shape == (1, *upright.shape)
    assert values_of(store).tolist() == [upright.ravel().tolist()]


def test_a_16_bit_level_means_the_same_everywhere():
    images("f/a/0.png")
    for level in 7700, 7701:
        Image.fromarray(np.full((16, 16), level, "u2")).save(f"f/a/{level}.png")
    shape = (3, 4, 4)
    with converted(
        open_splits("", "f", ReadOptions(shape)), Path("out"), "lmdb", 0, lambda *_: None
    ):
        pass
    trained = opened("f", shape=shape)[0]
    datum = field(4, Path("f/a/7701.png").read_bytes()) + field(7, 1)
    for store in (
        trained,
        opened("out/train")[0],
        open_like("f/a/7701.png", trained.info),
        opened(caffe_lmdb("encoded", [datum]), shape=shape)[0],
    ):
        np.testing.assert_allclose(values_of(store)[-1], 7701 / 257, 1e-6)


def test_what_is_read_in_part_is_counted_each_time():
    Path("f/a").mkdir(parents=True)
    first, second = (Image.new("L", (2, 1), level) for level in (10, 200))
    for name in "1.tif", "2.gif", "2.png":
        first.save(f"f/a/{name}", save_all=True, append_images=[second])
    put("f/a/3.ppm", b"P6 2 1 65535\n" + bytes([10] * 12))
    put("f/a/4.tif", tiff(np.full((1, 2), 10, "f4")))
    for once in False, False, True:
        store, (frames, bits, floats) = opened("f", once=once)
        assert (values_of(store) == 10).all()
        assert "first frame or page of 3 files (f/a/1.tif, f/a/2.gif, f/a/2.png)" in frames
        assert "top 8 bits of 1 file (f/a/3.ppm)" in bits
        assert "float values of 1 file (f/a/4.tif)" in floats


def test_postscript_is_never_run():
    Image.new("L", (2, 2)).save("1.png", "EPS")
    with pytest.raises(InputError, match="not a JPEG or PNG"):
        opened("1.png")
