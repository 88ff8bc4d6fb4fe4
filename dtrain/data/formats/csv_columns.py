"""Chooses which columns of a CSV file are values, labels and ids."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from dtrain.config.fields import excerpt
from dtrain.data.dataset_info import DatasetInfo
from dtrain.data.formats.csv_dialect import LABEL_NAMES, CsvHead
from dtrain.data.read_options import ReadOptions
from dtrain.errors import InputError, suggest

TRUTHS = {"true": 1.0, "false": 0.0}
_ROW_NUMBERS = ("", "unnamed: 0")  # What pandas and R call the column of them.
_FEWEST_TO_COUNT = 8  # Fewer numbers may run on by chance.


class Columns(NamedTuple):
    """The positions of a CSV file's columns, by role."""

    values: list[int]
    labels: list[int]
    margins: list[int]  # Empty ones at the edges, which must stay so.
    ids: dict[int, str]  # As the job names each.


def choose_columns(head: CsvHead, options: ReadOptions) -> Columns:
    margins = _margins(head)
    used = [column for column in range(head.width) if column not in margins]
    if options.like:
        values, labels, found = _as_trained(head, used, options.like)
        ids = dict(zip(found, options.like.id_columns, strict=True))
        return Columns(values, labels, margins, ids)
    labels = [_find(head, used, name) for name in options.label_column]
    left_out = {_find(head, used, name) for name in options.ignore_column}
    ids = dict(sorted((_find(head, used, name), name) for name in options.id_column))
    if len(ids) < len(options.id_column):
        raise InputError("id_column lists a column twice. Remove one.")
    for column in ids.keys() & {*labels, *left_out}:
        raise InputError(
            f"{describe_column(head, column)} is an id_column, and also a label_column or an "
            "ignore_column. Choose one."
        )
    for column in used if head.header else ():
        is_unnamed = column == used[0] and _name(head, column) in _ROW_NUMBERS
        is_guessed = options.guess and column not in labels and _names_rows(head, column)
        if column not in ids and (is_unnamed or is_guessed):
            left_out.add(column)
            options.notify(f"Leaving out {describe_column(head, column)}, which names the rows.")
    used = [column for column in used if column not in left_out and column not in ids]
    if options.has_label and not labels and len(used) > (0 if ids else 1):
        labels = [_default_label(head, used, options)]
    if not (values := [column for column in used if column not in labels]) and not ids:
        raise InputError("no column is left for the values. Check separator and the columns named.")
    return Columns(values, labels, margins, ids)


def column_order(found: Sequence[str], trained: Sequence[str]) -> list[int] | None:
    """Where each of the trained columns lies among those found; None if nothing is to move."""
    if not found or not trained or list(map(plain_name, found)) == list(map(plain_name, trained)):
        return None
    places: dict[str, list[int]] = {}
    for column, name in enumerate(found):
        places.setdefault(plain_name(name), []).append(column)
    order = []
    for name in trained:
        if not places.get(plain_name(name)):
            raise InputError(f"its data lacks the training data's column {excerpt(name)}. Add it.")
        order.append(places[plain_name(name)].pop(0))
    if extra := [found[columns[0]] for columns in places.values() if columns]:
        raise InputError(
            f"its data has a column {excerpt(extra[0])}, which the training data lacks. "
            "Leave it out with ignore_column."
        )
    return order


def describe_column(head: CsvHead, column: int) -> str:
    name = head.header[column] if head.header and column < head.width else ""
    return f"column {column + 1}" + (f" ({excerpt(name)})" if name else "")


def name_for_flag(head: CsvHead, column: int) -> str:
    """What a user can type to mean the column: its name or, failing that, its position."""
    name = head.header[column] if head.header else ""
    if name and name.isprintable() and len(name) <= 40 and (head.header or []).count(name) == 1:
        return name
    return str(column + 1 - sum(margin < column for margin in _margins(head)))


def cells_of(head: CsvHead, column: int) -> list[str]:
    return [row.cells[column] for row in head.rows if len(row.cells) == head.width]


def holds_truths(head: CsvHead, column: int) -> bool:
    return any(cell.lower() in TRUTHS for cell in cells_of(head, column)[:1])


def holds_text(head: CsvHead, column: int) -> bool:
    """Words, as opposed to numbers in a form that is not read, such as "(1,200)"."""
    cells = cells_of(head, column)
    words = [cell for cell in cells if cell and not head.dialect.is_number(cell)]
    numerals = [w for w in words if any(map(str.isdigit, w)) and not any(map(str.isalpha, w))]
    return 2 * (len(words) - len(numerals)) > len(cells)


def _names_rows(head: CsvHead, column: int) -> bool:
    """Whether a column only names the rows. A net would learn from it how the file is sorted."""
    name = _name(head, column)
    return name == "id" or (name.endswith("id") and _counts_up(cells_of(head, column)))


def _counts_up(cells: Sequence[str]) -> bool:
    numbers = [int(cell) for cell in cells if re.fullmatch(r"[0-9]{1,18}", cell)]
    is_numbers = len(numbers) == len(cells) >= _FEWEST_TO_COUNT
    return is_numbers and all(after == before + 1 for before, after in pairwise(numbers))


def _name(head: CsvHead, column: int) -> str:
    return plain_name(head.header[column]) if head.header else ""


def plain_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).lower().split())


def _margins(head: CsvHead) -> list[int]:
    def is_empty(column: int) -> bool:
        cells = cells_of(head, column)
        return not _name(head, column) and 2 * sum(map(bool, cells)) < len(cells)

    margins = []
    # With no header, an empty first column is more likely a missing label than a margin.
    for side in (range(head.width) if head.header else (), reversed(range(head.width))):
        for column in side:
            if not is_empty(column):
                break
            margins.append(column)
    return margins


def _find(head: CsvHead, used: Sequence[int], wanted: str) -> int:
    names = head.header or []
    found = [column for column, name in enumerate(names) if name == wanted]
    found = found or [
        column for column, name in enumerate(names) if plain_name(name) == plain_name(wanted)
    ]
    if len(found) > 1:
        raise InputError(f"{len(found)} columns are named {excerpt(wanted)}. Rename all but one.")
    if found:
        return found[0]
    if re.fullmatch(r"-?[0-9]{1,9}", wanted):
        if not 0 < abs(position := int(wanted)) <= len(used):
            raise InputError(
                f"it has no column {wanted}. Count from 1 to {len(used)}, or back from -1."
            )
        return used[position - (position > 0)]
    if not names:
        raise InputError(f"it has no header, so no column {excerpt(wanted)}. Give a position.")
    raise InputError(f"it has no column {excerpt(wanted)}. {suggest(wanted, names)}")


def _default_label(head: CsvHead, used: list[int], options: ReadOptions) -> int:
    label = _evident_label(head, used)
    if label is None and options.guess:
        first = cells_of(head, used[0])
        counts_classes = all(map(str.isdecimal, first)) and 1 < len(set(first)) <= len(first) // 2
        is_pixels = all(cell.isdecimal() for cell in head.rows[0].cells if cell)
        label = used[0] if not head.header and (counts_classes or is_pixels) else used[-1]
    if label is None and head.header and not all(map(str.isdecimal, head.header)):
        likely = next((column for column in used if holds_text(head, column)), used[-1])
        raise InputError(
            'no column is named "label". Say which one it is, as in label_column: '
            f"{excerpt(head.header[likely])}, or set has_label: false."
        )
    label = used[0] if label is None else label
    if options.guess:
        options.notify(f"The label is {describe_column(head, label)}. Choose another with --label.")
    return label


def _evident_label(head: CsvHead, used: list[int]) -> int | None:
    """The one column that has a label's name, or holds text, or is not one of x1, x2, x3, ..."""
    stems = {column: re.sub(r"[0-9]+", "", _name(head, column)) for column in used}
    counts = Counter(stems.values())
    odd = [column for column in used if counts[stems[column]] == 1] if len(counts) == 2 else []
    # "y" beside "x" is a coordinate unless those are the only two.
    names = LABEL_NAMES[:-1] if len(used) > 2 and counts["x"] == 1 else LABEL_NAMES
    for found in (
        *([column for column in used if _name(head, column) == name] for name in names),
        [c for c in used if holds_text(head, c) and not holds_truths(head, c)],
        odd,
    ):
        if len(found) == 1:
            return found[0]
    return None


def _as_trained(head: CsvHead, used: list[int], trained: DatasetInfo) -> tuple[list[int], ...]:
    """The values, any labels, and the ids of a table like the one that was trained on."""
    count, needed = trained.value_count + len(trained.id_columns), trained.columns
    needed += trained.id_headers
    places: dict[str, list[int]] = {}
    for column in used:
        places.setdefault(_name(head, column), []).append(column)

    def by_name(names: Sequence[str]) -> list[int]:
        found = [places[name].pop(0) for name in map(plain_name, names) if places.get(name)]
        return found if len(found) == len(names) else []

    if head.header and needed:
        if missing := [name for name in needed if plain_name(name) not in places]:
            raise InputError(
                f"it lacks the column {excerpt(missing[0])} that the net was trained on. Add or "
                "rename it, or remove the header to have the columns taken in order."
            )
        values, labels = by_name(trained.columns), by_name(trained.label_columns)
        ids = by_name(trained.id_headers)
    else:
        if head.header and _name(head, used[0]) in (*_ROW_NUMBERS, "id") and len(used) > count:
            used = used[1:]
        roles = trained.roles or "l" * trained.label_count + "v" * count
        if not trained.roles and len(used) == count + 1:
            label = _evident_label(head, used)
            roles = "".join("l" if column == (label or used[0]) else "v" for column in used)
        forms: tuple[str, ...] = (roles, roles.replace("l", ""), roles.replace("-", ""))
        forms += (roles.replace("l", "").replace("-", ""),)
        roles = next((form for form in forms if len(form) == len(used)), "")
        values, labels, ids = (
            [column for column, role in zip(used, roles, strict=False) if role == wanted]
            for wanted in "vli"
        )
    if len(values) + len(ids) != count:
        raise InputError(
            f"it has {len(used)} columns, but the net was trained on {count} values. "
            "Give it those columns, with or without the label."
        )
    return values, labels if any(any(cells_of(head, column)) for column in labels) else [], ids
