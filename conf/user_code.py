"""One of each kind of user code, for user_code.conf."""

import numpy as np

import dtrain


@dtrain.register("kPReLU")
class PReLU(dtrain.Layer):
    """A ReLU that learns each channel's slope below zero."""

    def __init__(self, slope=0.25):
        self.initial = {"slope": slope}

    def setup(self, shape):
        return {"slope": (shape[0], 1, 1)}

    def forward(self, call, x):
        call.saved = np.minimum(x, 0)
        return x + (call.params["slope"] - 1) * call.saved

    def backward(self, call, dy):
        call.gradients["slope"][:, 0, 0] = (dy * call.saved).sum(axis=(0, 2, 3))
        return dy * np.where(call.saved < 0, call.params["slope"], 1)


@dtrain.register("kSmoothedLoss")
class SmoothedLoss(dtrain.Loss):
    """Cross entropy against labels that leave a share to every class."""

    def __init__(self, smoothing=0.1):
        self.smoothing = smoothing

    def forward(self, call, scores, labels):
        logs = scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)
        wanted = np.full_like(scores, self.smoothing / scores.shape[1])
        wanted[np.arange(len(labels)), labels] += 1 - self.smoothing
        call.saved = np.exp(logs) - wanted
        return -(wanted * logs).sum(axis=1)

    def backward(self, call):
        return call.saved


@dtrain.register("kSignMomentum")
class SignMomentum(dtrain.Updater):
    """Every value moves by the rate, against the sign of its mean gradient."""

    state = ("mean",)

    def __init__(self, beta=0.9):
        self.beta = beta

    def update(self, step, rate, value, gradient, mean):
        mean += (1 - self.beta) * (gradient - mean)
        return value - rate * np.sign(mean)


@dtrain.register("kSawtooth")
class Sawtooth(dtrain.Schedule):
    def __init__(self, period):
        self.period = period

    def rate(self, step, base_lr):
        return base_lr * (1 - step % self.period / self.period)


@dtrain.register("kOrthogonal")
class Orthogonal(dtrain.Initialiser):
    def values(self, shape, random):
        draws = random.normal(size=shape).reshape(shape[0], -1)
        left, _, right = np.linalg.svd(draws, full_matrices=False)
        return (left @ right).reshape(shape)


@dtrain.register("kWeightNoise")
class WeightNoise(dtrain.Algorithm):
    """Takes each step's gradients at a point near the params."""

    def __init__(self, std=0.01):
        self.std = std

    def gradients(self, step, params, backprop):
        random = np.random.default_rng(step)  # The same on every worker.
        return backprop({n: v + random.normal(0, self.std, v.shape) for n, v in params.items()})
