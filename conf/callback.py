"""The functions of callback.conf. What they print goes to the workspace's logs/worker-N.log."""

import numpy as np


def add_noise(call, x, amount):
    if call.training:
        return x + amount * (call.random(*x.shape[1:]) - 0.5)
    return None  # The input passes through.


def announce(shape):
    print(f"watching rows of shape {shape}")


def count_dead(call, x, every):
    if call.training and call.step % every == 0:
        print(f"step {call.step}: {np.mean(x.max(axis=0) <= 0):.0%} of the units are silent")


def clip(call, dy, limit):
    return np.clip(dy, -limit, limit)
