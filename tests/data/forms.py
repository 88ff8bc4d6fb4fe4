"""The same images and labels, written in each format by other means than dtrain's."""

import gzip
import io
import struct
from pathlib import Path

import lmdb
import numpy as np
from PIL import Image

from tests.data.wire import field, kvfile, singa_record


def png(pixels):
    Image.fromarray(pixels.transpose(1, 2, 0)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def put(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def caffe_lmdb(name, datums):
    with lmdb.open(name) as env, env.begin(write=True) as transaction:
        for number, datum in enumerate(datums):
            transaction.put(b"%05d" % number, datum)
    return name


def raw_lmdb(x, y):
    shape = b"".join(map(field, (1, 2, 3), x.shape[1:]))
    return caffe_lmdb(
        "raw", (shape + field(4, i.tobytes()) + field(5, n) for i, n in zip(x, y, strict=True))
    )


def float_lmdb(x, y):
    shape = b"".join(map(field, (1, 2, 3), x.shape[1:]))
    values = (b"".join(struct.pack("<Bf", 0x35, v) for v in image.flat) for image in x)
    return caffe_lmdb("floats", (shape + field(5, n) + v for v, n in zip(values, y, strict=True)))


def encoded_lmdb(x, y):
    datums = (field(4, png(i)) + field(5, n) + field(7, 1) for i, n in zip(x, y, strict=True))
    return caffe_lmdb("encoded", datums)


def singa_kvfile(x, y):
    return put("train_data.bin", kvfile(*map(singa_record, x, y)))


def singa_shard(x, y):
    put("shard/shard.dat", kvfile(*(field(5, record) for record in map(singa_record, x, y))))
    return "shard"


def table(x, y):
    np.savetxt("t.csv", np.column_stack([y, x.reshape(len(x), -1)]), "%d", ",")
    return "t.csv"


def idx(x, y, suffix="", pack=bytes):
    put(f"a-labels-idx1-ubyte{suffix}", pack(struct.pack(">2I", 0x801, len(y)) + bytes(y.tolist())))
    return put(
        f"a-images-idx4-ubyte{suffix}", pack(struct.pack(">5I", 0x804, *x.shape) + x.tobytes())
    )


def gzipped_idx(x, y):
    return idx(x, y, ".gz", lambda content: gzip.compress(content, mtime=0))


def cifar(x, y):
    rows = np.column_stack([y.astype("u1"), x.reshape(len(x), -1)])
    put("cifar/data_batch_1.bin", rows[:5].tobytes())
    put("cifar/data_batch_2.bin", rows[5:].tobytes())
    return "cifar"


def npy(x, y):
    np.save("X_a.npy", np.asfortranarray(x, np.float64))
    np.save("y_a.npy", y[:, None])
    return "X_a.npy"


def npz(x, y):
    np.savez_compressed("a.npz", images=x.transpose(0, 2, 3, 1), labels=y.astype(str))
    return "a.npz"


def image_folder(x, y):
    """The labels must be sorted."""
    for number, (image, label) in enumerate(zip(x, y, strict=True)):
        put(f"photos/class {label}/{number}.png", png(image))
    return "photos"


def image_list(x, y):
    names = [put(f"listed/my files/a {number}.png", png(image)) for number, image in enumerate(x)]
    lines = (f"{name.removeprefix('listed/')} {n}\r\n" for name, n in zip(names, y, strict=True))
    return put("listed/list.txt", "".join(lines))


def tensor_list(x, y):
    tensors = x.transpose(0, 2, 3, 1).astype("<f4")
    names = [put(f"tensors/a {number}.bin", t.tobytes()) for number, t in enumerate(tensors)]
    return put("tensors.txt", "".join(f"{name} {n}\n" for name, n in zip(names, y, strict=True)))


LMDBS = [raw_lmdb, float_lmdb, encoded_lmdb]
FILES = [singa_kvfile, singa_shard, table, idx, gzipped_idx, cifar, npy, npz]
FORMS = [*LMDBS, *FILES, image_folder, image_list, tensor_list]


def examples(count=12, shape=(3, 32, 32)):
    images = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    return images, np.arange(count) * 3 // count
