"""A caller's rows of numbers and ids, as a store."""

import math
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dtrain.api.arrays import array_store
from dtrain.data.dataset_info import DatasetInfo
from dtrain.data.ids import id_of
from dtrain.errors import InputError
from dtrain.kernels.protocol import Array


class IdArrayStore:
    """Each row has the value and id columns of the training table, in that table's order."""

    def __init__(self, records: ArrayLike, labels: ArrayLike | None, trained: DatasetInfo) -> None:
        is_id = np.array([role == "i" for role in trained.roles if role in "vi"])
        cells = np.asarray(records, object)  # A common number type would round long ids.
        if cells.shape[1:] != is_id.shape:
            raise InputError(
                f"the records have shape {list(cells.shape)}, but the net takes [N, {len(is_id)}]. "
                "Give the value and id columns in the order of the training table."
            )
        is_single = getattr(records, "dtype", None) == np.float32
        exact_below = 2**24 if is_single else 2**53
        ids = [_id_in(cell, exact_below) for cell in cells[:, is_id].flat]
        self._ids = np.array(ids, np.int64).reshape(len(cells), is_id.sum())
        values = cells[:, ~is_id] if trained.value_count else np.zeros((len(cells), 1))
        store = array_store(values if len(cells) else values.astype(float), labels)
        self.info = store.info._replace(id_columns=trained.id_columns)
        self.read, self.describe = store.read, store.describe

    def read_ids(self, indices: Array) -> Array:
        return self._ids[indices]


def _id_in(cell: Any, exact_below: int) -> int:
    """The id that the cell would be in a CSV file."""
    if isinstance(cell, float) and not math.isnan(cell):
        if abs(cell) >= exact_below:
            raise InputError(
                f"the id {cell} is a float, which may have lost digits. Give ids as integers or "
                "text, in a list of rows or an array of objects."
            )
    elif cell is None or isinstance(cell, float):
        cell = ""
    elif not isinstance(cell, str | Integral):
        raise InputError(f"an id is a {type(cell).__name__}. Give ids as integers or text.")
    return id_of(str(cell).strip())
