"""conf/resnet18.conf with the published weights of timm/resnet18.a1_in1k."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.jobs import cluster

pytestmark = pytest.mark.slow

JOB = (Path(__file__).parents[2] / "conf/resnet18.conf").read_text()
PATTERNS = ["checks", "rings", "stripes"]


@pytest.fixture(scope="module")
def weights():
    from huggingface_hub import hf_hub_download

    return hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")


def draw(pattern, rng):
    """In random colours, sizes and angles, so that no single pixel gives the class away."""
    y, x = (np.mgrid[:224, :224] - rng.uniform(60, 160, (2, 1, 1))) / rng.uniform(3, 7)
    angle = rng.uniform(0, np.pi)
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    wave = {"checks": np.sin(u) * np.sin(v), "rings": np.sin(np.hypot(x, y)), "stripes": np.sin(u)}
    dark, light = rng.uniform(0, 90, 3), rng.uniform(140, 235, 3)
    image = np.where(wave[pattern][..., None] > 0, light, dark) + rng.uniform(0, 20, (224, 224, 3))
    return Image.fromarray(image.astype(np.uint8))


@pytest.fixture(scope="module")
def images(module_runner):
    folder, rng = module_runner.folder / "data/images", np.random.default_rng(0)
    for split, count in ("train", 16), ("test", 6):
        for pattern in PATTERNS:
            (folder / split / pattern).mkdir(parents=True)
            for number in range(count):
                draw(pattern, rng).save(folder / split / pattern / f"{number:02}.png")
    return folder


def pytorch_logits(weights, pixels):
    import torch
    from torch.nn import functional

    params = {name: torch.tensor(value) for name, value in load_file(weights).items()}

    def normed(x, conv, norm, stride=1):
        weight = params[f"{conv}.weight"]
        x = functional.conv2d(x, weight, None, stride, weight.shape[-1] // 2)
        roles = "running_mean", "running_var", "weight", "bias"
        return functional.batch_norm(x, *(params[f"{norm}.{role}"] for role in roles))

    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    x = torch.tensor(x).float().permute(0, 3, 1, 2)
    x = functional.max_pool2d(normed(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{stage}.{number}" for stage in (1, 2, 3, 4) for number in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in params
        y = normed(x, f"{block}.conv1", f"{block}.bn1", 1 + shrinks).relu()
        if shrinks:
            x = normed(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + normed(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return functional.linear(x.mean((2, 3)), params["fc.weight"], params["fc.bias"]).numpy()


@pytest.mark.peer
def test_the_published_weights_give_pytorchs_logits(module_runner, weights, images):
    save = 'layer { name: "save" type: kCSVOutput srclayers: "fc" store_conf { path: "fc.csv" } }'
    job = JOB.replace("neuralnet {", f"neuralnet {{ {save}")
    module_runner.train(job, f"checkpoint_path={weights}", "train_steps=0")
    pixels = np.stack([Image.open(path) for path in sorted(images.glob("test/*/*"))])
    logits = np.loadtxt(module_runner.folder / "fc.csv", delimiter=",")
    np.testing.assert_allclose(logits, pytorch_logits(weights, pixels), 0, 1e-3)


def test_it_fine_tunes_with_a_new_last_layer_on_two_workers(module_runner, weights, images):
    run = module_runner.train(
        JOB,
        *cluster(2),
        f"checkpoint_path={weights}",
        "neuralnet.layer.fc.innerproduct_conf.num_output=3",
        "neuralnet.layer.fc.param[0].name=head.weight",
        "neuralnet.layer.fc.param[1].name=head.bias",
        "neuralnet.layer.data.store_conf.batchsize=12",
        "neuralnet.layer.data.store_conf.shape=[3, 112, 112]",
        "train_steps=25",
        "test_after=0",
    )
    before, after = run.lines("test")
    assert before["accuracy"] < 0.6
    assert after["accuracy"] > 0.75
    published = load_file(weights)
    for name in "conv1.weight", "bn1.running_var":
        assert (run.params[name] != published[name]).any()
