"""How well the character model and the pre-trained autoencoder of conf/ learn.

python scripts/benchmarks/sequences.py text FILE
python scripts/benchmarks/sequences.py autoencoder data/fashion-mnist
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CONF = Path(__file__).resolve().parents[2] / "conf"
HELD_OUT = 0.1


def dtrain(folder: Path, *arguments: object) -> str:
    command = [sys.executable, "-m", "dtrain", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


def last_losses(folder: Path, job: Path, name: str, *settings: str) -> dict[str, float]:
    flags = [word for setting in settings for word in ("--set", setting)]
    dtrain(folder, "launch", job, "--workspace", f"runs/{name}", *flags)
    lines = (folder / "runs" / name / "metrics.jsonl").read_text().splitlines()
    return {line["phase"]: line["loss"] for line in map(json.loads, lines)}


def bigram_entropy(text: bytes) -> float:
    """Of a byte given the one before, in nats: no model of pairs can do better on this text."""
    values = np.frombuffer(text, np.uint8).astype(np.int64)
    pairs = np.bincount(values[:-1] * 256 + values[1:], minlength=256**2).reshape(256, 256)
    first, second = pairs.nonzero()
    counts = pairs[first, second]
    return float(-(counts * np.log(counts / pairs.sum(1)[first])).sum() / counts.sum())


def text_model(folder: Path, source: Path) -> None:
    text = source.read_bytes()
    cut = round(len(text) * (1 - HELD_OUT))
    parts = {"train": text[:cut], "test": text[cut:]}
    for phase, part in parts.items():
        (folder / f"{phase}.txt").write_bytes(part)
    conf = f'vocab_path: "{source}" path: "train.txt"'
    job = (CONF / "char_rnn.conf").read_text().replace('path: "data/text.txt"', conf)
    held_out = (
        'layer { name: "data" type: kCharRNN include: kTest '
        'char_rnn_conf { path: "test.txt" batchsize: 32 } }'
    )
    job = job.replace("type: kCharRNN", "type: kCharRNN include: kTrain")
    (folder / "job.conf").write_text(job.replace("neuralnet {", "neuralnet { " + held_out))
    losses = last_losses(folder, folder / "job.conf", "text", "test_steps=-1")
    for phase, part in parts.items():
        print(
            f"{phase}: {len(part):,} bytes, bigram entropy {bigram_entropy(part):.3f}, "
            f"loss {losses[phase]:.3f}"
        )
    written = dtrain(folder, "generate", "runs/text", "--length", 3000, "--temperature", 0.7)
    words, known = written.split(), set(parts["train"].decode(errors="replace").split())
    print(f"{sum(word in known for word in words)} of {len(words)} words are in the training text")
    print(written[:500])


def autoencoder(folder: Path, data: Path) -> None:
    (folder / "data").mkdir()
    (folder / "data/fashion-mnist").symlink_to(data)
    for name in "rbm1", "rbm2", "rbm3", "autoencoder":
        print(f"{name}: test loss {last_losses(folder, CONF / f'{name}.conf', name)['test']:.3f}")
    losses = last_losses(folder, CONF / "autoencoder.conf", "random", "checkpoint_path=")
    print(f"autoencoder from random values: test loss {losses['test']:.3f}")


if __name__ == "__main__":
    shows = {"text": text_model, "autoencoder": autoencoder}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("show", choices=shows)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        shows[options.show](Path(scratch), options.data.resolve())
