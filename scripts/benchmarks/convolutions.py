"""Random convolutions, all three passes, in dtrain and in PyTorch: one thread's CPU time."""

import argparse
import math
import statistics
import time
from typing import NamedTuple

import numpy as np
import torch
from measure import alternate, print_table

from dtrain.kernels.cpu import load_kernels
from dtrain.kernels.protocol import Window

LEAST_FLOPS, MOST_FLOPS = 5e7, 3e9  # Of a forward pass.


class Shape(NamedTuple):
    batch: int
    size: int
    channels: int
    filters: int
    kernel: int
    stride: int
    pad: int
    groups: int

    @property
    def window(self) -> Window:
        return Window((self.kernel,) * 2, (self.stride,) * 2, (self.pad,) * 2)

    @property
    def flops(self) -> int:
        pixels = self.batch * math.prod(self.window.output_size(self.size, self.size))
        return 2 * pixels * self.filters * self.channels // self.groups * self.kernel**2


def draw(random: np.random.Generator) -> Shape:
    def between(low: int, high: int) -> int:
        return round(math.exp(random.uniform(math.log(low), math.log(high))))

    while True:
        kernel, stride, groups = (
            int(random.choice(values))
            for values in ([1, 2, 3, 3, 5, 7], [1, 1, 2], [1, 1, 1, 1, 2, 4])
        )
        channels, filters = (between(low, 512 // groups) * groups for low in (3, 8))
        pad = int(random.choice([0, kernel // 2]))
        shape = Shape(
            between(4, 64), between(7, 64), channels, filters, kernel, stride, pad, groups
        )
        if LEAST_FLOPS <= shape.flops <= MOST_FLOPS:
            return shape


def passes(shape: Shape, kernels) -> dict:
    """Both read the same channels-last arrays, and give y and the three gradients."""
    window, groups, size = shape.window, shape.groups, shape.size
    x = torch.randn(shape.batch, size, size, shape.channels)
    dy = torch.randn(shape.batch, *window.output_size(size, size), shape.filters)
    weight = torch.randn(shape.filters, shape.channels // groups, *window.kernel)
    bias, last_weight = torch.randn(shape.filters), weight.to(memory_format=torch.channels_last)
    arrays = [t.numpy() for t in (x, dy, weight, bias, weight.clone(), bias.clone())]
    geometry = window.stride, window.pad, window.dilation, False, (0, 0), groups
    images, gradients = x.permute(0, 3, 1, 2), dy.permute(0, 3, 1, 2)

    def ours() -> None:
        x, dy, weight, bias, weight_gradient, bias_gradient = arrays
        kernels.convolve(x, weight, bias, window, groups)
        kernels.convolve_weight_gradient(x, dy, window, groups, weight_gradient, False)
        kernels.bias_gradient(dy, bias_gradient, False)
        kernels.convolve_input_gradient(dy, weight, window, groups, x.shape)

    def theirs() -> None:
        torch.ops.aten.convolution(images, last_weight, bias, *geometry)
        torch.ops.aten.convolution_backward(
            gradients, images, last_weight, bias.shape, *geometry, [True] * 3
        )

    return {"dtrain": lambda: cpu_ms(ours), "PyTorch": lambda: cpu_ms(theirs)}


def cpu_ms(work) -> float:
    start = time.thread_time()
    work()
    return 1e3 * (time.thread_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=7, help="the fastest counts")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    kernels, random, rows, ratios = load_kernels(), np.random.default_rng(arguments.seed), [], []
    for _ in range(arguments.shapes):
        shape = draw(random)
        ours, theirs = map(min, alternate(passes(shape, kernels), arguments.rounds).values())
        ratios.append(theirs / ours)
        rows.append([*shape, f"{ours:.2f}", f"{theirs:.2f}", f"{ratios[-1]:.2f}"])
    print_table([*Shape._fields, "dtrain, ms", "PyTorch, ms", "speed-up"], rows)
    print(f"Least speed-up {min(ratios):.2f}, median {statistics.median(ratios):.2f}.\n")


if __name__ == "__main__":
    main()
