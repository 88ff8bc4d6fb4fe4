"""Records that lie in an array, whether in memory or mapped from a file."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dtrain.data.survey import Survey


class ArrayStore:
    """`values` is (N, ...) with each record in C,H,W order; `labels` is (N,), (N, K) or None."""

    def __init__(
        self, values: NDArray[Any], labels: NDArray[Any] | None, describe: Callable[[int], str]
    ) -> None:
        self.values, self.describe = values, describe
        self.labels = np.empty((len(values), 0), np.int64) if labels is None else labels
        shape = values.shape[1:] or (1,)
        self.survey = Survey(
            len(values), (1, *shape) if len(shape) == 2 else shape, math.prod(self.labels.shape[1:])
        )

    def read(self, indices: NDArray[np.int64]) -> tuple[NDArray[Any], NDArray[Any]]:
        values, labels = np.asarray(self.values[indices]), np.asarray(self.labels[indices])
        with np.errstate(over="ignore"):  # The reader refuses what became infinite.
            if values.dtype != np.uint8:
                values = values.astype(np.float32, copy=False)
            labels = labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64, copy=False)
        return (
            values.reshape(len(indices), math.prod(self.survey.shape)),
            labels.ravel() if self.survey.label_count == 1 else labels,
        )
