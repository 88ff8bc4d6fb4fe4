"""A loss layer's score, as it travels in a tally."""

import numpy as np

from dtrain.layers.base import Score
from dtrain.proto.control_pb2 import Tally


def read_score(total: Tally.Score) -> Score:
    ranks = np.frombuffer(packed, np.uint32) if (packed := total.ranks) else None
    return Score(total.loss, total.correct, total.rows, ranks)


def add_score(total: Tally.Score, score: Score) -> None:
    total.loss, total.correct, total.rows, ranks = read_score(total).plus(score)
    if ranks is not None:
        total.ranks = ranks.tobytes()
