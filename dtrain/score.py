"""The sums from which a loss and an accuracy follow, and their form in a report."""

from typing import NamedTuple

import numpy as np

from dtrain.kernels.protocol import Array
from dtrain.proto.control_pb2 import MetricsReport


class Score(NamedTuple):
    """A loss layer's sums over some rows."""

    loss: float = 0.0
    correct: int = 0
    rows: int = 0
    ranks: Array | None = None  # Counts from which an AUC follows.

    def plus(self, other: "Score") -> "Score":
        ranks = [each for each in (self.ranks, other.ranks) if each is not None]
        return Score(
            self.loss + other.loss,
            self.correct + other.correct,
            self.rows + other.rows,
            sum(ranks[1:], ranks[0]) if ranks else None,
        )


def read_score(total: MetricsReport.Score) -> Score:
    ranks = np.frombuffer(packed, np.uint32) if (packed := total.ranks) else None
    return Score(total.loss, total.correct, total.rows, ranks)


def add_score(total: MetricsReport.Score, score: Score) -> None:
    total.loss, total.correct, total.rows, ranks = read_score(total).plus(score)
    if ranks is not None:
        total.ranks = ranks.tobytes()
