from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dtrain.data.formats.lmdb_store import write_lmdb
from dtrain.errors import InputError
from dtrain.layers.base import Context
from dtrain.layers.inputs import TARGETS
from tests.data.wire import caffe_blob, field, floats, kvfile, singa_record
from tests.in_process import plan_of, random_params, run_step
from tests.jobs import CLASSES, job_text, layer, linear
from tests.kernels.reference import ReferenceKernels

EXACT = ReferenceKernels()
pytestmark = pytest.mark.usefixtures("scratch")


def net(first, source="data", labels="data", classes=CLASSES, rest=""):
    head = linear("fc", source, classes) + layer("loss", "kSoftmaxLoss", f"fc {labels}")
    return plan_of(job_text(first + head, f"train_steps: 1 {rest}"))


def store(path, fields="", kind="kRecordInput", phase=""):
    return layer(
        "data", kind, rest=f'store_conf {{ path: "{path}" batchsize: 4 {fields} }} {phase}'
    )


def context(rows, training=False, seed=0, step=0):
    return Context(EXACT, seed, training, [np.array(rows, np.int64)], len(rows), step=step)


def read(plan, phase="train", rows=range(4), **options):
    return plan.model.graphs[phase].inputs[0].read(context(rows, **options), 0)


def loss_of(plan):
    return run_step(plan, random_params(plan, np.float64), EXACT)[0]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (
            "mean.binaryproto",
            lambda p, m: p.write_bytes(caffe_blob(m, legacy=True)),
        ),
        ("mean.npy", lambda p, m: np.save(p, m)),
        ("last.npy", lambda p, m: np.save(p, m.transpose(1, 2, 0))),
        ("image_mean.bin", lambda p, m: p.write_bytes(kvfile(floats(4, m)))),
        ("image_mean.bin", lambda p, m: p.write_bytes(floats(4, m))),
        ("mean.csv", lambda p, m: p.write_text(",".join(map(str, m.ravel())))),
        ("mean", lambda p, m: write_lmdb(p, [(m, 0)])),
    ],
)
def test_a_mean_file_in_each_form(data, records, name, write):
    mean = np.random.default_rng(0).uniform(0, 255, (3, 8, 8)).astype("f4")
    write(Path(name), mean)
    values = read(net(store(data / "train", f'mean_file: "{name}" std_value: [1, 2, 4]')))[0]
    expected = (records["train"][0][:4] - mean).transpose(0, 2, 3, 1) / [1, 2, 4]
    np.testing.assert_allclose(values, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("mean_value: [1, 2]", "has 2 values, but a record has 192"),
        ("std_value: [1, 0, 1]", "std of 0"),
        ('mean_file: "none.binaryproto"', "does not exist"),
        ("random_skip: -1", "random_skip is -1"),
        ('class_name: ["a", "a"]', "lists a class twice"),
        ('class_name: ["a", "b", "c", "d", "e", "f"]', "num_output to 6"),
    ],
)
def test_wrong_settings_are_refused(data, fields, message):
    with pytest.raises(InputError, match=message):
        net(store(data / "train", fields))


@pytest.mark.parametrize("kind", ["kCSVInput", "kCSVRecord", "kProtoRecord"])
def test_random_skip_follows_the_seed_and_spares_tests(kind):
    Path("t.csv").write_text("".join(f"0,{n}\n" for n in range(20)))
    plan = net(store("t.csv", "random_skip: 3 shuffle: false", kind))
    batches = {tuple(read(plan, training=True, seed=seed)[0].ravel()) for seed in range(40)}
    assert batches == {tuple(range(start, start + 4)) for start in range(4)}
    assert read(plan)[0].ravel().tolist() == [0, 1, 2, 3]


def test_classes_are_numbered_as_in_training():
    Path("a.csv").write_text("dog,1\ncat,2\nemu,3\ndog,4\n")
    Path("b.csv").write_text("emu,1\ndog,2\nemu,3\ndog,4\ndgo,5\n")
    inputs = store("a.csv", phase="include: kTrain") + store("b.csv", phase="include: kTest")
    plan = net(inputs, rest="test_steps: -1")
    assert read(plan)[1].tolist() == [1, 0, 2, 1]
    assert read(plan, "test")[1].tolist() == [2, 1, 2, 1]
    with pytest.raises(InputError, match=r'b.csv, line 5 is of class "dgo".*Did you mean "dog"'):
        read(plan, "test", rows=[4])


def test_columns_are_ordered_as_in_training():
    Path("a.csv").write_text("label,age,size\n0,1,2\n")
    Path("b.csv").write_text("Size,label,Age\n20,0,10\n")
    inputs = store("a.csv", phase="include: kTrain") + store("b.csv", phase="include: kTest")
    assert read(net(inputs, rest="test_steps: -1"), "test", rows=[0])[0].tolist() == [[10, 20]]
    Path("b.csv").write_text("label,age,cost\n0,10,20\n")
    with pytest.raises(InputError, match='lacks the training data\'s column "size"'):
        net(inputs, rest="test_steps: -1")


def test_class_folders_are_matched_by_name():
    for name in ("train/2", "train/9", "train/10", "test/10"):
        Path(name).mkdir(parents=True)
        Image.new("L", (2, 2)).save(f"{name}/a.png")
    inputs = store("train", phase="include: kTrain") + store("test", phase="include: kTest")
    assert read(net(inputs, rest="test_steps: -1"), "test", rows=[0])[1].tolist() == [2]


def test_class_name_looks_numbers_up():
    Path("t.csv").write_text("-1,5\n1,6\n1,7\n-1,8\n")
    assert read(net(store("t.csv", 'class_name: ["1", "-1"]')))[1].tolist() == [1, 0, 0, 1]


def test_float_labels_are_targets_but_no_classes():
    Path("t.csv").write_text("0.5,1\n-2,2\n3,3\n1e3,4\n")
    head = linear("fc", "data", 1) + layer("loss", "kEuclideanLoss", "fc data")
    plan = plan_of(job_text(store("t.csv") + head))
    assert read(plan)[TARGETS].tolist() == [[0.5], [-2], [3], [1000]]
    with pytest.raises(InputError, match=r"line 1 has label 0.5.*kEuclideanLoss"):
        read(net(store("t.csv")))
    with pytest.raises(InputError, match=r"needs labels, but t\.csv has none"):
        net(store("t.csv", "has_label: false"))


def test_a_nan_is_refused_with_its_record():
    write_lmdb(Path("s"), [(np.array([1, x], "f4"), 0) for x in (1, 2, np.nan, 4)])
    with pytest.raises(InputError, match=r"record 2 .*value 1 is nan"):
        read(net(store("s")))


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", ["kShardData", "kLMDBData"])
def test_parsers_compute_what_a_record_input_does(data, records, kind, wrapped):
    wrapped_records = (field(1, 0) + field(5, r) for r in map(singa_record, *records["train"]))
    Path("shard").mkdir()
    Path("shard/shard.dat").write_bytes(kvfile(*wrapped_records))
    np.save("mean.npy", np.full((3, 8, 8), 100))
    path, conf = (
        ("shard", "sharddata_conf") if kind == "kShardData" else (data / "train", "lmdbdata_conf")
    )
    for parser, settings, plain in [
        ("kMnist", "mnist_conf { norm_a: 128 norm_b: 0.5 }", "mean_value: 64 std_value: 128"),
        (
            "kRGBImage",
            'rgbimage_conf { meanfile: "mean.npy" scale: 0.0078125 }',
            "mean_value: 100 std_value: 128",
        ),
    ]:
        layers = layer("raw", kind, rest=f'{conf} {{ path: "{path}" batchsize: 4 }}')
        layers += layer("image", parser, "raw", settings) + layer("label", "kLabel", "raw")
        if wrapped:
            inner = layers.replace("layer {", "sublayers {")
            layers = layer("ahead", "kPrefetch", rest=f"prefetch_conf {{ {inner} }}")
        plan = net(layers, "ahead" if wrapped else "image", "label")
        assert loss_of(plan) == pytest.approx(loss_of(net(store(data / "train", plain))))
        assert not plan.model.notices()


def test_crops_cover_every_place_in_training_and_the_centre_otherwise(data):
    crop = layer("crop", "kImagePreprocess", "data", "rgbimage_conf { cropsize: 6 mirror: true }")
    node = net(store(data / "train") + crop, "crop").model.graphs["train"].nodes["crop"]
    image = np.arange(64.0).reshape(8, 8, 1)

    def crops(rows, **options):
        [y], _ = node.layer.forward(context(rows, **options), np.stack([image] * len(rows)))
        return [window.tobytes() for window in y]

    windows = [image[i : i + 6, j : j + 6] for i in range(3) for j in range(3)]
    drawn = crops(range(300), training=True)
    assert set(drawn) == {w.tobytes() for w in windows + [w[:, ::-1] for w in windows]}
    assert crops([7, 200], training=True) == [drawn[7], drawn[200]]
    assert crops(range(300), training=True, step=1) != drawn
    assert set(crops(range(9))) == {image[1:7, 1:7].tobytes()}
