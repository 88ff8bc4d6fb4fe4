"""Generates a first job.conf for a data set."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from dtrain.data.classes import class_name_of
from dtrain.data.convert import MEAN_FILE, STD_FILE
from dtrain.data.dataset_info import Store
from dtrain.data.statistics import DataStatistics
from dtrain.errors import InputError

LONGEST_SIDE = 64
_FEW_CLASSES = 20
_WIDTHS = (32, 64, 128, 128)


def net_shape(store: Store) -> tuple[int, ...]:
    """The shape to train on: photos are scaled down, and a row of pixels becomes a square."""
    shape, names = store.info.shape, store.info.columns
    if len(shape) == 3:
        scale = min(LONGEST_SIDE / max(shape[1:]), 1)
        return shape[0], *(max(round(side * scale), 1) for side in shape[1:])
    side = math.isqrt(shape[0])
    is_bytes = store.read(np.zeros(1, np.int64))[0].dtype == np.uint8
    is_pixels = bool(names) and names[0].lower().startswith(("pix", "px"))
    is_square = side * side == shape[0] and side >= 8 and (is_pixels or (is_bytes and side >= 16))
    return (1, side, side) if is_square else shape


def classes_of(by_split: Mapping[str, DataStatistics], task: str | None) -> list[str] | None:
    """The names of the classes to tell apart, or None for regression."""
    train = next(iter(by_split.values()))
    if names := train.info.class_names:
        if task == "regress":
            raise InputError("the labels are names, so they cannot be regressed. Leave --task out.")
        return list(names)
    if any(statistics.classes is None for statistics in by_split.values()):
        if task == "classify":
            raise InputError("the labels are not single whole numbers. Choose another --label.")
        return None
    labels = sorted(
        {int(label) for statistics in by_split.values() for label in statistics.classes or ()}
    )
    is_range = labels[0] in (0, 1) and labels[-1] - labels[0] == len(labels) - 1
    repeat = 3 * len(labels) <= train.info.records
    if task == "regress" or not (task or (repeat and (is_range or len(labels) <= _FEW_CLASSES))):
        return None
    return list(map(class_name_of, labels))


@dataclass
class FirstJob:
    """A small CNN or MLP, with a training length, that suits the statistics of a data set."""

    by_split: Mapping[str, DataStatistics]  # By split, that of training first.
    classes: list[str] | None

    def __post_init__(self) -> None:
        self.train = next(iter(self.by_split.values()))
        self.is_image = len(shape := self.train.info.shape) == 3 and min(shape[1:]) >= 8
        self.batch = min(64 if self.is_image else 32, self.train.info.records)
        self.last = "data"
        if self.classes is not None and len(self.classes) < 2:
            raise InputError(
                f'every record is of class "{self.classes[0]}". Bring two classes or more, '
                "choose another --label, or name the folder that has a folder for each class."
            )

    def text(self) -> str:
        epoch = self.train.info.records / self.batch
        wanted, least, most = (8, 300, 6000) if self.is_image else (40, 1000, 20_000)
        steps = int(round(min(max(wanted * epoch, least), most), -2))
        layers = [*self._inputs(), *(self._cnn() if self.is_image else self._mlp()), *self._head()]
        held_out = "validate_steps: -1\n" if len(self.by_split) > 2 else ""
        body = "".join(f"  {line}\n" for line in layers)
        return f"""\
# {self.summary} Paths start at the folder that you launch from.
name: "{"cnn" if self.is_image else "mlp"}"
train_steps: {steps}  # about {steps / epoch:.0f} passes over the data
disp_freq: {steps // 20}
test_after: {steps // 4}
test_freq: {steps // 4}
test_steps: -1  # every held-out record once
{held_out}
updater {{
  type: kAdamW
  weight_decay: 0.05
  learning_rate {{ type: kCosine base_lr: 0.003 warmup_steps: {steps // 20} }}
}}

neuralnet {{
{body}}}
"""

    @property
    def summary(self) -> str:
        net = "A convolutional net" if self.is_image else "A fully connected net"
        count = self.train.info.label_count
        if self.classes is None:
            return f"{net} that predicts {'a number' if count == 1 else f'{count} numbers'}."
        return f"{net} that tells {len(self.classes):,} classes apart."

    def _inputs(self) -> Iterable[str]:
        scaling = f'mean_file: "data/{MEAN_FILE}" std_file: "data/{STD_FILE}"'
        if self.is_image:
            parts = self.train.by_channel()[0], self.train.divisors()
            mean, std = (", ".join(f"{x:.6g}" for x in part) for part in parts)
            scaling = f"mean_value: [{mean}] std_value: [{std}]"
        splits = list(self.by_split)
        phases = {"kTrain": splits[0], "kVal": splits[1], "kTest": splits[-1]}
        for phase, split in phases.items():
            if phase == "kVal" and len(splits) < 3:
                continue
            yield "layer {"
            yield f'  name: "data" type: kRecordInput include: {phase}'
            yield "  store_conf {"
            yield f'    path: "data/{split}" batchsize: {self.batch}'
            yield f"    {scaling}"
            is_plain = self.classes == list(map(str, range(len(self.classes or ()))))
            if phase == "kTrain" and self.classes and not (is_plain or self.train.info.class_names):
                names = ", ".join(f'"{name}"' for name in self.classes)
                yield f"    class_name: [{names}]"
            yield "  }"
            yield "}"

    def _layer(self, name: str, kind: str, rest: str = "") -> str:
        source, self.last = self.last, name
        return f'layer {{ name: "{name}" type: {kind} srclayers: "{source}" {rest}'.rstrip() + " }"

    def _dense(self, name: str, outputs: int, rest: str = "") -> str:
        conf = f"innerproduct_conf {{ num_output: {outputs} }} {rest}"
        return self._layer(name, "kInnerProduct", conf)

    def _cnn(self) -> Iterable[str]:
        side = min(self.train.info.shape[1:])
        for number, width in enumerate(_WIDTHS, 1):
            if side < 8:
                break
            conf = f"convolution_conf {{ num_filters: {width} kernel: 3 pad: 1 }}"
            yield self._layer(f"conv{number}", "kConvolution", conf)
            yield self._layer(f"relu{number}", "kReLU")
            yield self._layer(f"pool{number}", "kPooling", "pooling_conf { kernel: 2 stride: 2 }")
            side //= 2
        yield self._dense("hidden", 128)
        yield self._layer("relu", "kReLU")
        if self.classes:
            yield self._layer("drop", "kDropout", "dropout_conf { dropout_ratio: 0.3 }")

    def _mlp(self) -> Iterable[str]:
        for number in (1, 2):
            yield self._dense(f"hidden{number}", 64 if self.train.info.records < 5000 else 256)
            yield self._layer(f"relu{number}", "kReLU")

    def _head(self) -> Iterable[str]:
        small = "param { init { type: kGaussian std: 0.01 } }"
        if self.classes:
            yield self._dense("scores", len(self.classes), small)
            yield self._layer("loss", "kSoftmaxLoss", 'srclayers: "data"')
            return
        yield self._dense("standard", self.train.info.label_count, small)
        labels = self.train.labels
        mean, std = labels.mean.mean(), math.sqrt(labels.variance.mean() + labels.mean.var()) or 1
        yield "# From a mean of 0 and a std of 1 to the units of the label."
        yield self._layer(
            "prediction", "kPow", f"pow_conf {{ scale: {std:.6g} shift: {mean:.8g} }}"
        )
        yield self._layer("loss", "kEuclideanLoss", 'srclayers: "data"')
