"""A store over a CSV file, which is parsed once per host into the cache."""

import shlex
import shutil
import tempfile
from collections.abc import Callable, Iterator
from itertools import dropwhile
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np
from numpy.typing import NDArray

from dtrain.config.fields import excerpt
from dtrain.data.cache import cached
from dtrain.data.classes import are_whole, number_classes
from dtrain.data.dataset_info import Batch, DatasetInfo, Store
from dtrain.data.formats.array_store import ArrayStore, FileArray
from dtrain.data.formats.csv_columns import (
    TRUTHS,
    choose_columns,
    describe_column,
    holds_text,
    holds_truths,
    name_for_flag,
)
from dtrain.data.formats.csv_dialect import read_head
from dtrain.data.formats.lines import NUMBER
from dtrain.data.ids import id_of
from dtrain.data.read_options import ReadOptions
from dtrain.errors import InputError, located

MAX_CLASSES = 1_000_000
_BLOCK_CHARACTERS = 1 << 18
_MOST_NAMED = 20
_WORTH_A_NOTICE = 32 << 20
_LARGEST = float(np.finfo(np.float32).max)


def open_csv(path: Path, options: ReadOptions) -> Store:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a CSV file, or leave backend out.")
    parser = _Parser(path, options)
    with cached(path, parser.variant, parser.write) as (file, about):
        return _CsvStore(path, parser.info, file, **about)


class _CsvStore(ArrayStore):
    """A parsed CSV file. The cache holds values, then labels and line numbers, then ids."""

    def __init__(
        self,
        path: Path,
        info: DatasetInfo,
        file: BinaryIO,
        records: int,
        names: list[str],
        all_bytes: bool,
        all_whole: bool,
    ) -> None:
        values = FileArray(file, 0, np.float32, (records, *info.shape))
        tails = FileArray(file, values.end, np.float64, (records, info.label_count + 1))

        def describe(index: int) -> str:
            return f"{path}, line {int(tails[np.array([index])][0, -1])}"

        super().__init__(values, None, describe)
        self._classes, class_names = number_classes(names)
        self.info = info._replace(records=records, class_names=class_names)
        self._tails, self._all_bytes, self._all_whole = tails, all_bytes, all_whole
        self._ids = FileArray(file, tails.end, np.int64, (records, len(info.id_columns)))

    def read_ids(self, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        return self._ids[indices]

    def read(self, indices: NDArray[np.int64]) -> Batch:
        values, labels = self.values[indices], self._tails[indices][:, :-1]
        is_class = self._all_whole and self.info.label_count < 2
        labels = labels.astype(np.int64 if is_class else np.float32)
        return (
            values.astype(np.uint8) if self._all_bytes else values,
            (self._classes[labels] if self._classes.size else labels).reshape(
                -1 if self.info.label_count == 1 else labels.shape
            ),
        )


class _Parser:
    """Parses a CSV file block by block, and explains the first cell that is wrong."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.notify = path, options.notify
        self.head = head = read_head(path, options)
        with located(str(path)):
            self.values, self.labels, self.margins, self.ids = choose_columns(head, options)
        named = options.text_labels or (options.like and options.like.class_names)
        self.is_text = len(self.labels) == 1 and (holds_text(head, self.labels[0]) or bool(named))
        # Where classes have names, a table may still give their numbers.
        if options.like and self.is_text and not holds_text(head, self.labels[0]):
            self.is_text = any(map(head.dialect.is_number, options.like.class_names))
        self.takes_numbers, self.is_for_trained_net = bool(named), bool(options.like)
        self.truths = {column for column in self.values if holds_truths(head, column)}
        self.names: dict[str, int] = {}

        roles = dict.fromkeys(self.values, "v") | dict.fromkeys(self.labels, "l")
        self.left_out = {c for c in range(head.width) if c not in roles} - {*self.margins}
        header, roles = head.header, roles | dict.fromkeys(self.ids, "i")
        self.info = DatasetInfo(
            0,
            (len(self.values) or 1,),
            len(self.labels),
            columns=tuple(header[column] for column in self.values) if header else (),
            label_columns=tuple(header[column] for column in self.labels) if header else (),
            roles="".join(roles.get(c, "-") for c in range(head.width) if c not in self.margins),
            id_columns=tuple(self.ids.values()),
            id_headers=tuple(header[column] for column in self.ids) if header else (),
        )
        choices = self.values, self.labels, self.is_text, self.takes_numbers, *self.ids
        self.variant = head.dialect, head.rows[0].line, choices

    def write(self, out: BinaryIO) -> dict[str, Any]:
        if self.path.stat().st_size > _WORTH_A_NOTICE:
            self.notify(f"Parsing {self.path}, once for this host.")
        records, all_bytes, all_whole = 0, True, True
        columns = self.values or list(self.ids)[:1]  # Ids are parsed apart, and leave zeros here.
        first, last = columns[0], columns[-1]
        is_run = columns == list(range(first, last + 1))
        chosen = slice(first, last + 1) if is_run else np.array(columns)
        folder = Path(out.name).parent
        with tempfile.TemporaryFile(dir=folder) as tails, tempfile.TemporaryFile(dir=folder) as ids:
            for lines, texts in self._blocks():
                block = self._parse(lines, texts)
                values = np.ascontiguousarray(block[:, chosen], np.float32)
                out.write(values.data)
                tails.write(np.column_stack([block[:, self.labels], lines]).tobytes())
                if self.ids:
                    ids.write(self._parse_ids(lines, texts).data)
                records += len(block)
                all_bytes = all_bytes and bool((values == values.clip(0, 255).round()).all())
                all_whole = all_whole and bool(are_whole(block[:, self.labels]).all())
            for part in tails, ids:
                part.seek(0)
                shutil.copyfileobj(part, out)
        flags = {"all_bytes": all_bytes, "all_whole": all_whole}
        return {"records": records, "names": list(self.names), **flags}

    def _blocks(self) -> Iterator[tuple[list[int], list[str]]]:
        lines, texts, size, first = [], [], 0, self.head.rows[0].line
        for line, text in dropwhile(lambda row: row[0] < first, self.head.dialect.rows(self.path)):
            lines.append(line)
            texts.append(text)
            if (size := size + len(text)) >= _BLOCK_CHARACTERS:
                yield lines, texts
                lines, texts, size = [], [], 0
        if lines:
            yield lines, texts

    def _parse(self, lines: list[int], texts: list[str]) -> NDArray[np.float64]:
        if (block := self._numbers(texts)) is not None:
            return block
        if len(texts) == 1:
            self._refuse(lines[0], texts[0])
        half = len(texts) // 2
        halves = self._parse(lines[:half], texts[:half]), self._parse(lines[half:], texts[half:])
        return np.concatenate(halves)

    def _parse_ids(self, lines: list[int], texts: list[str]) -> NDArray[np.int64]:
        dialect, ids = self.head.dialect, []
        rows = dialect.parse(texts, object, usecols=list(self.ids)).tolist()
        for line, cells in zip(lines, rows, strict=True):
            for column, cell in zip(self.ids, cells, strict=True):
                try:
                    ids.append(id_of(dialect.restore(cell)))
                except InputError as error:
                    place = f"{self.path}, line {line}, {describe_column(self.head, column)}"
                    raise InputError(f"{place}: {error}") from None
        return np.array(ids, np.int64)

    def _numbers(self, texts: list[str]) -> NDArray[np.float64] | None:
        """None if anything is wrong with these rows."""
        converters: dict[int, Callable[[str], float]] = {
            **dict.fromkeys(self.left_out, lambda cell: 0),
            **dict.fromkeys(self.margins, lambda cell: np.nan if cell.strip() else 0),
            **dict.fromkeys(self.truths, lambda cell: TRUTHS.get(cell.strip().lower(), np.nan)),
            **dict.fromkeys(self.labels if self.is_text else (), self._class_of),
        }
        try:
            block = self.head.dialect.parse(texts, np.float64, converters=converters)
        except ValueError:
            return None
        is_whole = block.shape == (len(texts), self.head.width)
        return block if is_whole and block.min() >= -_LARGEST and block.max() <= _LARGEST else None

    def _class_of(self, cell: str) -> float:
        name = self.head.dialect.restore(cell)
        if name not in self.names:
            if self._complaint(self.labels[0], name):
                return np.nan
            self.names[name] = len(self.names)
        return self.names[name]

    def _refuse(self, line: int, text: str) -> NoReturn:
        head, place = self.head, f"{self.path}, line {line}"
        cells = head.dialect.cells(text)
        if len(cells) != head.width:
            raise InputError(
                f"{place}, {describe_column(head, min(len(cells), head.width))}: the row has "
                f"{len(cells)} cells, but the table has {head.width}. Correct or remove the row."
            )
        for column, cell in enumerate(cells):
            if complaint := self._complaint(column, cell):
                if line == head.rows[0].line and not head.header and cell:
                    complaint += " If this row names the columns, set has_header (--header)."
                raise InputError(f"{place}, {describe_column(head, column)}: {complaint}")
        raise InputError(f"{place}: its quotes are misplaced. Put them right after the separator.")

    def _complaint(self, column: int, cell: str) -> str | None:
        dialect, shown = self.head.dialect, excerpt(cell)
        if column in self.left_out:
            return None
        if column in self.margins:
            return f"{shown} lies outside the table. Remove it." if cell else None
        if not cell:
            return "the cell is empty. Fill it in, or remove the row."
        if column in self.truths:
            return None if cell.lower() in TRUTHS else f"{shown} is not true or false. Correct it."
        mixed = "Correct it, or set text_labels (--text-labels) if all labels are names."
        if column in self.labels and self.is_text:
            if len(self.names) >= MAX_CLASSES:
                return f"there are over {MAX_CLASSES:,} classes. Choose another label column."
            is_odd = dialect.is_number(cell) and not self.takes_numbers
            return f"{shown} is a number among words. {mixed}" if is_odd else None
        if not dialect.is_number(cell):
            if NUMBER.fullmatch(cell.replace(",", "")):
                return (
                    f"{shown} does not fit the file's other numbers. Save them all with one "
                    "decimal mark, and with no marks between thousands."
                )
            if column in self.labels:
                return f"{shown} is not a number, as the other labels are. {mixed}"
            return f"{shown} is not a plain number. {self._hint_for_text(column)}"
        if abs(float(cell.replace(",", "."))) > _LARGEST:
            return f"{shown} is too large for a float32. Scale the column down."
        return None

    def _hint_for_text(self, column: int) -> str:
        """It names every column of text at once, so that one more try is enough."""
        if self.is_for_trained_net:
            return "Correct it: the net was trained on numbers in this column."
        head = self.head
        wordy = [c for c in self.values if c not in self.truths and holds_text(head, c)]
        if column not in wordy:
            return "Correct it, or leave the column out with ignore_column (--ignore)."
        names = (name_for_flag(head, c) for c in wordy[:_MOST_NAMED])
        flags = " ".join(f"--ignore {shlex.quote(name)}" for name in names)
        return (
            f"Turn columns of text into numbers, or leave them out with ignore_column ({flags}). "
            "A job can also list them in id_column."
        )
