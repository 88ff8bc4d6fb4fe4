"""Detects a CSV file's separator and decimal mark, and where its header and records start."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dtrain.data.formats.lines import MAX_LINE, NUMBER, numbered_lines
from dtrain.data.read_options import ReadOptions
from dtrain.errors import InputError

LABEL_NAMES = ("label", "labels", "target", "class", "y")
_SEPARATORS = ("\t", ";", "|", ",", " ")  # The earlier wins a tie.
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 60, 1 << 16
_SWAP_MARKS = str.maketrans(",.", ".,")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2},[0-9]{3}")


class Row(NamedTuple):
    """The cells of one row, and the line on which it starts."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """A CSV file's separator and decimal mark, and the parsing of its rows."""

    separator: str  # Several characters, or a space, stand for any run of them.
    decimal_comma: bool = False

    def rows(self, path: Path) -> Iterator[tuple[int, str]]:
        """Each row that is not blank, whole even if a quoted cell spans lines, and its line."""
        lines, blank = numbered_lines(path), f' \t\n"\ufeff\x1a\xa0{self.separator}'
        opens_quote = re.compile(f'(^|[{re.escape(self.separator)}])"([^"]|"")*+$')
        for number, text in lines:
            if '"' in text and text.count('"') % 2 and opens_quote.search(text):
                text = _until_closed(text, lines, f"{path}, line {number}")
            if not text.isspace() and text.strip(blank).strip():
                yield number, text

    def parse(self, texts: Sequence[str], dtype: Any, **options: Any) -> NDArray[Any]:
        """NumPy's parser, on rows that are respelt to suit it. `restore` undoes that for a cell."""
        delimiter: str | None = self.separator
        if len(self.separator) > 1 or self.separator == " ":
            spaces = dict.fromkeys(map(ord, self.separator), " ")
            texts, delimiter = [text.translate(spaces) for text in texts], None
        if self.decimal_comma:
            texts = [text.translate(_SWAP_MARKS) for text in texts]
            delimiter = delimiter and delimiter.translate(_SWAP_MARKS)
        return np.loadtxt(
            texts, dtype, None, delimiter, ndmin=2, quotechar='"', encoding=None, **options
        )

    def restore(self, cell: str) -> str:
        cell = cell.strip()
        if len(cell) > 1 and cell[0] == cell[-1] == '"':  # NumPy keeps those that follow a space.
            cell = cell[1:-1]
        return cell.translate(_SWAP_MARKS) if self.decimal_comma else cell

    def cells(self, text: str) -> list[str]:
        try:
            return [self.restore(cell) for cell in self.parse([text], object)[0]]
        except ValueError:  # Quotes that leave a line end outside them.
            return [text.strip()]

    def is_number(self, cell: str) -> bool:
        return bool(NUMBER.fullmatch(cell.translate(_SWAP_MARKS) if self.decimal_comma else cell))


def _until_closed(text: str, lines: Iterator[tuple[int, str]], place: str) -> str:
    parts, size = [text], len(text)
    for _, line in lines:
        parts.append(line)
        if (size := size + len(line)) > MAX_LINE:
            break
        if line.count('"') % 2:
            return "".join(parts)
    raise InputError(
        f'{place}: a quote is never closed. Close it, or write it as "" inside quotes.'
    )


class CsvHead(NamedTuple):
    """The start of a CSV file: its dialect, header and first records."""

    dialect: Dialect
    header: list[str] | None
    rows: list[Row]  # Its first records.
    width: int


def read_head(path: Path, options: ReadOptions) -> CsvHead:
    choices = []
    for separator in [options.separator] if options.separator else _SEPARATORS:
        try:
            choices.append((Dialect(separator), _sample(path, Dialect(separator))))
        except InputError:
            if options.separator or separator == ",":
                raise
    rate = _count_even_cells if options.has_ids else _count_numbers
    dialect, rows = max(choices, key=lambda choice: rate(choice[1]))
    if not rows:
        raise InputError(f"{path} has no records. Name a file with a row of numbers for each.")
    dialect = replace(dialect, decimal_comma=_has_decimal_comma(path, rows, options))
    numeric = [row for row in rows if any(map(dialect.is_number, row.cells))]
    if options.has_ids:  # They may all be text.
        numeric = rows
    if not numeric:
        raise InputError(
            f"{path} has no records: no number is in its first rows. Name a file with a row of "
            "numbers for each record, or set separator."
        )
    width = Counter(len(row.cells) for row in numeric).most_common(1)[0][0]
    header, first = _find_header(path, dialect, rows, width, options)
    if first == len(rows):
        raise InputError(f"{path} has no records below its header. Add some.")
    if header and width < len(header) and any(header[width:]):
        width = len(header)
    return CsvHead(dialect, header and (header + [""] * width)[:width], rows[first:], width)


def _sample(path: Path, dialect: Dialect) -> list[Row]:
    rows, size = [], 0
    for number, text in dialect.rows(path):
        rows.append(Row(number, dialect.cells(text)))
        size += len(text)
        if len(rows) == _SAMPLE_ROWS or (size > _SAMPLE_CHARACTERS and len(rows) >= 8):
            break
    return rows


def _count_numbers(rows: list[Row]) -> int:
    """How well a separator does: the numbers that it sets apart."""
    cells = (cell for row in rows if len(row.cells) > 1 for cell in row.cells)
    return sum(bool(NUMBER.fullmatch(cell.replace(",", "."))) for cell in cells)


def _count_even_cells(rows: list[Row]) -> tuple[bool, int, int]:
    """How well a separator does where cells may be any text: the rows that it cuts alike."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    width, alike = widths.most_common(1)[0] if widths else (0, 0)
    return 2 * alike > len(rows), _count_numbers(rows), alike * width


def _has_decimal_comma(path: Path, rows: list[Row], options: ReadOptions) -> bool:
    if options.decimal_mark:
        return options.decimal_mark == ","
    cells = [(row.line, cell) for row in rows for cell in row.cells]
    commas = [(n, cell) for n, cell in cells if "," in cell and Dialect("", True).is_number(cell)]
    if not commas or any("." in cell and NUMBER.fullmatch(cell) for _, cell in cells):
        return False
    if all(_MAY_BE_THOUSANDS.fullmatch(cell) for _, cell in commas):
        raise InputError(
            f'{path}, line {commas[0][0]}: the comma in "{commas[0][1]}" may mark decimals or '
            'thousands. Set decimal_mark: "," (--decimal-mark), or remove the thousands marks.'
        )
    return True


def _find_header(
    path: Path, dialect: Dialect, rows: list[Row], width: int, options: ReadOptions
) -> tuple[list[str] | None, int]:
    """The column names if there are any, and which of the rows is the first record."""
    known = {*LABEL_NAMES, *(name.lower() for name in options.label_column if name[:1].isalpha())}
    trained = set(options.like.columns) if options.like else set()
    if options.like:
        known.update(name.lower() for name in options.like.label_columns)
    ids = options.like.id_headers if options.like else options.id_column
    known.update(name.lower() for name in ids if name[:1].isalpha())
    for index, row in enumerate(rows):
        filled = [cell for cell in row.cells if cell]
        numbers = [cell for cell in filled if dialect.is_number(cell)]
        is_comment = row.cells[0].startswith("#") and row.cells[0] != "#"
        # Among rows of text ids, having no number does not set a header or a title apart.
        is_like_rest = options.has_ids and len(row.cells) == width and _has_wordy_row(dialect, rows)
        if not is_like_rest and _is_title(dialect, row, rows[index + 1 :], width):
            continue
        if options.has_header is not None:
            is_header = options.has_header
        elif (not numbers and not is_like_rest) or (trained and trained <= set(filled)):
            is_header = True
        else:
            words = {cell.lower() for cell in filled if cell not in numbers}
            below = {cell.lower() for other in rows[index + 1 :] for cell in other.cells}
            is_header = is_comment or bool(words & known - below - {"y"})
            if not is_header and not options.like:
                is_header = _numbers_columns(path, row, numbers, rows[index + 1 :])
        if not is_header:
            return None, index
        names = row.cells[1:] if row.cells[0] == "#" and len(row.cells) > width else row.cells
        if len(names) < width and any(any(other.cells[len(names) :]) for other in rows[index:]):
            raise InputError(
                f"{path}, line {row.line}: the header has {len(names)} names, but the rows have "
                f"{width} cells. Name every column."
            )
        return [names[0].lstrip("# ") if is_comment else names[0], *names[1:]], index + 1
    return None, len(rows)


def _has_wordy_row(dialect: Dialect, rows: list[Row]) -> bool:
    """Whether one of the later rows, which must be records, has no number."""
    return any(not any(map(dialect.is_number, row.cells)) for row in rows[len(rows) // 2 :])


def _is_title(dialect: Dialect, row: Row, below: list[Row], width: int) -> bool:
    filled = [cell for cell in row.cells if cell]
    numbers = sum(map(dialect.is_number, filled))
    if numbers == len(filled):
        return False
    if len(filled) == 1 < width or (not numbers and 2 * len(filled) <= width != len(row.cells)):
        return True
    # Any row that is less complete than a row of names under it.
    for other in below:
        names = [cell for cell in other.cells if cell]
        if not any(map(dialect.is_number, names)):
            if len(other.cells) == width and len(names) >= max(width - 1, 1):
                return len(row.cells) != width or len(filled) < len(names)
        elif len(other.cells) == width == len(names):
            break
    return False


def _numbers_columns(path: Path, row: Row, numbers: list[str], below: list[Row]) -> bool:
    """Whether the row is 0, 1, 2, ..., which pandas writes for columns that have no names."""
    if len(numbers) < 4 or numbers != [str(number) for number in range(len(numbers))]:
        return False
    if not row.cells[0]:
        return True
    if below and str(len(numbers)) in below[0].cells[:2]:  # The count goes on, so it is data.
        return False
    raise InputError(
        f"{path}, line {row.line}: 0, 1, 2, ... may be a record or the names of the columns. "
        "Set has_header to true or false (--header, --no-header)."
    )
