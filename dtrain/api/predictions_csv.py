"""Predictions as a CSV."""

import csv
import io
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from dtrain.data.dataset_info import Store
from dtrain.kernels.protocol import Array

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


def csv_lines(
    batches: Iterable[Array], column: str, classes: Sequence[str], files: Sequence[str] = ()
) -> Iterator[str]:
    """A header, then for each record its best class if there are any, its values, and its file."""
    labels, done = [_cell(name) + "," for name in classes], 0
    for number, batch in enumerate(batches):
        width = math.prod(batch.shape[1:])
        rows = batch.reshape(len(batch), width)
        if number == 0:
            names = (f"{column}_{index}" for index in range(width))
            yield ",".join([*["label"] * bool(classes), *names, *["file"] * bool(files)]) + "\n"
        # Of two equal scores the higher index wins, as it does in the accuracy.
        best, numbers = width - 1 - rows[:, ::-1].argmax(axis=1), ",".join(["%.9g"] * width)
        for place, row in enumerate(rows.tolist()):
            label = labels[best[place]] if classes else ""
            file = "," + _cell(files[done + place]) if files else ""
            yield f"{label}{numbers % tuple(row)}{file}\n"
        done += len(rows)


def _cell(text: str) -> str:
    """Quoted as CSV needs, and marked as text if a spreadsheet would run it as a formula."""
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    cell = io.StringIO()
    csv.writer(cell).writerow([text])
    return cell.getvalue().removesuffix("\r\n")


def file_names(store: Store) -> Sequence[str]:
    """The file of each record, if each has its own. Otherwise it is empty."""
    count = store.info.records
    if not count or not os.path.isfile(store.describe(0)):  # noqa: PTH113 - it may be no path
        return ()
    return [store.describe(index) for index in range(count)]
