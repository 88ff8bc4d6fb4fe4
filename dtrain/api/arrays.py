"""From a caller's arrays to stores, with the mistakes that callers make refused by name."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from dtrain.data.array_store import ArrayStore
from dtrain.data.classes import numbered
from dtrain.errors import InputError, suggest
from dtrain.kernels.protocol import Array

# For a net with one input layer, or by the names of several.
Arrays: TypeAlias = ArrayLike | Mapping[str, ArrayLike]


def by_input(given: Any, names: Sequence[str], what: str) -> dict[str, Any]:
    if isinstance(given, Mapping):
        for name in given.keys() - set(names):
            raise InputError(
                f'{what}: no input layer is named "{name}". {suggest(str(name), names)}'
            )
        return dict(given)
    if given is not None and len(names) != 1:
        raise InputError(
            f"the net has the input layers {list(names)}. Give {what} as a dict by those names."
        )
    return {} if given is None else {names[0]: given}


def array_store(values: ArrayLike, labels: ArrayLike | None = None) -> ArrayStore:
    records = _array(values, "the records")
    if records.dtype.kind not in "buif":
        raise InputError(f"the records hold {records.dtype} values. Give numbers.")
    if not 1 <= records.ndim <= 4 or 0 in records.shape[1:]:
        raise InputError(
            f"the records have shape {list(records.shape)}. Give [N, D], [N, H, W] or [N, C, H, W]."
        )
    numbers, class_names = (None, ()) if labels is None else _labels(labels, len(records))
    store = ArrayStore(records, numbers, "row {} of the arrays".format)
    store.info = store.info._replace(class_names=class_names)
    return store


def record_shape(store: ArrayStore, known: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that the records stand for in a net that was built for `known`."""
    given = store.info.shape
    is_flat = len(given) == 1 or len(known) == 1
    if given == known or (is_flat and math.prod(given) == math.prod(known)):
        return known
    if not is_flat and given[0] == known[0]:
        return given  # Images of another size, if the params allow it.
    mend = "Give it records of that shape, in a batch."
    if len(given) == 3 and given[-1] == known[0]:
        mend = "Put channels first, with x.transpose(0, 3, 1, 2)."
    shape = ", ".join(map(str, known))
    raise InputError(
        f"the records have shape {list(store.values.shape)}, but the net takes [N, {shape}]. {mend}"
    )


def _labels(given: ArrayLike, records: int) -> tuple[Array, tuple[str, ...]]:
    labels = _array(given, "the labels")
    if labels.ndim == 0 or len(labels) != records:
        count = f"{len(labels):,} labels" if labels.ndim else "a lone label"
        raise InputError(f"there are {records:,} records and {count}. Give one for each record.")
    if labels.dtype.kind in "buif":
        return labels.reshape(records, math.prod(labels.shape[1:])), ()
    if labels.size != records or not all(isinstance(label, str) for label in labels.flat):
        raise InputError("the labels are neither all numbers nor one class name for each record.")
    return numbered(labels.ravel().tolist())


def are_numbers(array: Array) -> bool:
    return all(isinstance(value, Real | np.bool_) for value in array.flat)


def _array(given: ArrayLike, what: str) -> Array:
    """Masked values become NaN, to be refused. A table of mixed number types arrives as objects."""
    try:
        array = np.asarray(given)
        if isinstance(given, np.ma.MaskedArray) and given.mask.any():
            return np.where(given.mask, np.nan, array)
        return np.array(array.tolist()) if array.dtype == object and are_numbers(array) else array
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} do not form one array: {error}") from None
