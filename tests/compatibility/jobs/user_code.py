"""A layer with a param and an updater with state, for user_code.conf."""

import numpy as np

import dtrain


@dtrain.register("kNoisyTanh")
class NoisyTanh(dtrain.Layer):
    def __init__(self, noise):
        self.noise, self.initial = noise, {"gain": 1}

    def setup(self, shape):
        return {"gain": shape}

    def forward(self, call, x):
        if call.training:
            x = x + self.noise * call.random(x.shape[1])
        call.saved = np.tanh(x)
        return call.params["gain"] * call.saved

    def backward(self, call, dy):
        call.gradients["gain"][:] = (dy * call.saved).sum(axis=0)
        return dy * call.params["gain"] * (1 - call.saved**2)


@dtrain.register("kAveraged")
class Averaged(dtrain.Updater):
    state = ("mean", "square")

    def __init__(self, beta):
        self.beta = beta

    def update(self, step, rate, value, gradient, mean, square):
        mean += (1 - self.beta) * (gradient - mean)
        square += gradient**2
        return value - rate * mean / np.sqrt(1 + square)
