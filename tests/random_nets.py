"""Seeded random graphs with random placements."""

import random

from tests.jobs import CLASSES, IMAGE, inputs, job_text, layer, linear


class RandomNet:
    """Only smooth layers, so that rounding cannot flip a choice."""

    def __init__(self, seed, data):
        self.rng = rng = random.Random(seed)
        self.workers, self.micro_batches = rng.randint(1, 5), rng.choice([1, 1, 2, 3, 7])
        self.layers = inputs(data, batch=rng.choice([1, 2, 3, 7, 11]))
        self.count = 0
        self.tensors = [("data", IMAGE)]
        ways = [self.join, self.towers, self.tied, self.combine, self.function, self.batch_norm]
        for _ in range(rng.randint(2, 8)):
            grow = rng.choice([self.one] * 4 + ways)
            self.tensors.append(grow(*rng.choice(self.tensors[-3:])))
        self.loss(self.tensors[-1][0])
        if rng.random() < 0.4:
            self.loss(rng.choice(self.tensors)[0])
        default = rng.choice(["", "partition_dim: 1", "partition_dim: -1", "auto_partition: true"])
        settings = "train_steps: 12 disp_freq: 4 test_steps: -1"
        self.job = job_text(f"{self.layers}{default}\n", settings)

    def placement(self):
        worker = f"partition_id: {self.rng.randrange(self.workers)}"
        return self.rng.choice(
            ["", "partition_dim: 0", "partition_dim: 1", f"partition_dim: -1 {worker}"]
        )

    def add(self, kind, sources, conf=""):
        self.count += 1
        self.layers += layer(f"l{self.count}", kind, sources, f"{conf} {self.placement()}")
        return f"l{self.count}"

    def linear(self, source, outputs, params=""):
        self.count += 1
        self.layers += linear(f"l{self.count}", source, outputs, f"{params} {self.placement()}")
        return f"l{self.count}", (outputs,)

    def one(self, source, shape):
        rng, width = self.rng, self.rng.choice([1, 2, 3, 7, 19])
        kinds = ["linear", "kSTanh", "kSigmoid", "kDropout", "kSoftmax", "kSplit", "bridge"]
        kind = rng.choice(
            kinds + ["conv", "conv", "pool", "lrn", "im2col", "twins"] * (len(shape) == 3)
        )
        if kind == "linear":
            return self.linear(source, width, rng.choice(["", "", "param { lr_scale: 0 }"]))
        if kind == "conv":
            group = rng.choice([1, 1, shape[0]])
            conf = f"convolution_conf {{ num_filters: {width * group} pad: 1 group: {group} }}"
            return self.add("kConvolution", source, conf), (width * group, *shape[1:])
        if kind == "im2col":
            conf = "convolution_conf { kernel_x: 1 pad_y: 1 }"
            return self.add("kIm2col", source, conf), (3 * shape[0], *shape[1:])
        if kind == "twins":
            conf = f"convolution_conf {{ num_filters: {width} pad: 1 }}"
            both = self.add("kConvolution", f"{source} {self.add('kTanh', source)}", conf)
            gap = self.add("kSubtract", f"{both} {both}")
            return gap, (width, *shape[1:])
        if kind == "pool":
            return self.add(
                "kPooling", source, "pooling_conf { pool: AVG pad: 1 stride: 1 }"
            ), shape
        if kind == "lrn":
            region = rng.choice(["ACROSS_CHANNELS", "WITHIN_CHANNEL"])
            return self.add(
                "kLRN", source, f"lrn_conf {{ local_size: 3 norm_region: {region} }}"
            ), shape
        if kind == "bridge":
            return self.add("kBridgeDst", self.add("kBridgeSrc", source)), shape
        flat = (shape[0] * shape[1] * shape[2],) if len(shape) == 3 else shape
        return self.add(kind, source), flat if kind == "kSoftmax" else shape

    def join(self, source, shape):
        other, other_shape = self.rng.choice([t for t in self.tensors if t[1][1:] == shape[1:]])
        name = self.add("kConcate", f"{source} {other}", "concate_conf { concate_dim: 1 }")
        return name, (shape[0] + other_shape[0], *shape[1:])

    def combine(self, source, shape):
        other = self.rng.choice([name for name, each in self.tensors if each == shape])
        kind = self.rng.choice(["kAdd", "kSubtract", "kMultiply", "kDivide"])
        if kind in ("kMultiply", "kDivide"):
            other = self.add("kExp", self.add("kTanh", other))
        return self.add(kind, f"{source} {other}"), shape

    def function(self, source, shape):
        positive = self.add("kPow", self.add("kTanh", source), "pow_conf { shift: 2 }")
        kind = self.rng.choice(["kLog", "kAbs", "kPow", "kSum", "kDummy"])
        if kind == "kSum":
            return self.add(kind, self.add("kPow", positive, "pow_conf { scale: 0.01 }")), (1,)
        return self.add(kind, positive, "pow_conf { power: -1.5 }" * (kind == "kPow")), shape

    def batch_norm(self, source, shape):
        """Micro-batches change the batch's statistics, and a small epsilon magnifies rounding."""
        fixed = self.micro_batches > 1
        conf = f"bm_conf {{ epsilon: 0.5 use_global_stats: {str(fixed).lower()} }}"
        return self.add("kBatchNorm", source, conf), shape

    def towers(self, source, shape):
        parts = self.rng.randint(2, 3)
        dim = self.rng.randint(0, 1) if shape[0] >= parts else 0
        cut = self.add("kSlice", source, f"slice_conf {{ slice_dim: {dim} num_slices: {parts} }}")
        towers = [self.add("kDropout", self.linear(cut, 4)[0]) for _ in range(parts)]
        if self.rng.random() < 0.3:
            self.loss(towers[-1])
        name = self.add("kConcate", " ".join(towers), f"concate_conf {{ concate_dim: {dim} }}")
        return name, (4 * parts if dim else 4,)

    def tied(self, source, shape):
        shared = f"tied{self.count}"
        first, _ = self.linear(self.linear(source, 5)[0], 5, f'param {{ name: "{shared}" }}')
        return self.linear(self.add("kSTanh", first), 5, f'param {{ share_from: "{shared}" }}')

    def loss(self, source):
        scale = self.rng.choice([1, 0.3])
        scores, _ = self.linear(source, CLASSES)
        if self.rng.random() < 0.2:
            chances = self.add("kSoftmax", scores)
            self.add("kNLLLoss", f"{chances} data", f"nllloss_conf {{ scale: {scale} }}")
        else:
            self.add("kSoftmaxLoss", f"{scores} data", f"softmaxloss_conf {{ scale: {scale} }}")
        if self.rng.random() < 0.2:
            self.add("kAccuracy", scores, "argsort_conf { topk: 2 }")
        if self.rng.random() < 0.2:
            guess = self.add("kTanh", self.linear(scores, 1)[0])
            self.add("kEuclideanLoss", f"{guess} data", "euclideanloss_conf { scale: 0.1 }")
