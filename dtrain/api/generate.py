"""Text from a trained character model."""

from collections.abc import Iterator

import numpy as np

from dtrain.api.saved import Saved
from dtrain.data.text import numbering, show_bytes
from dtrain.errors import InputError, RunError
from dtrain.kernels.keys import random_key
from dtrain.kernels.protocol import Array, Kernels
from dtrain.net.run.stepper import Stepper


class Writer:
    """Continues a prompt. The same model, prompt, temperature and seed give the same bytes."""

    def __init__(
        self, saved: Saved, kernels: Kernels, prompt: bytes, temperature: float, seed: int
    ) -> None:
        self.stepper = Stepper(saved.model.graphs["train"], saved.params, kernels)
        self.kernels, self.temperature, self.seed = kernels, temperature, seed
        self.vocabulary = vocabulary = self.stepper.text.vocabulary
        if strangers := bytes(dict.fromkeys(prompt.translate(None, vocabulary))):
            raise InputError(
                f"the model's vocabulary lacks {show_bytes(strangers)} of the prompt. Use only "
                "characters of the training text."
            )
        self.scores = np.zeros(len(vocabulary))
        start = b"\n" if b"\n" in vocabulary else b""
        for id_ in numbering(vocabulary)[list(prompt or start)]:
            self.scores = self.stepper.feed(id_)

    def write(self, length: int) -> Iterator[bytes]:
        draw = np.empty(1, np.float32)
        for position in range(length):
            self.kernels.fill_uniform(draw, random_key(self.seed, "generate"), position, 0, 1)
            id_ = choose(self.scores, self.temperature, float(draw[0]))
            yield self.vocabulary[id_ : id_ + 1]
            self.scores = self.stepper.feed(id_)


def choose(scores: Array, temperature: float, draw: float) -> int:
    """Where a draw from [0, 1) falls in softmax(scores / temperature)."""
    if not np.isfinite(scores.max()):
        raise RunError("the model's scores are not finite. Train it again with a lower base_lr.")
    if not temperature:
        return int(scores.argmax())
    with np.errstate(over="ignore"):
        bounds = np.exp((scores - scores.max()) / temperature).cumsum()
    return int(bounds.searchsorted(draw * bounds[-1], "right"))
