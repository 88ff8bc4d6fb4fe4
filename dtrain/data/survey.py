"""What is known of some records without reading them."""

import json
from typing import NamedTuple


class Survey(NamedTuple):
    """All that planning needs to know of a store, and that a model must keep of it."""

    records: int
    shape: tuple[int, ...]  # Of every record: (C, H, W) or (D,).
    label_count: int = 1  # Numbers in a record's label; 0 if it has none.
    class_names: tuple[str, ...] = ()  # What label 0, 1, ... stands for, if the store says.
    columns: tuple[str, ...] = ()  # The names of a table's values, if it has a header,
    label_columns: tuple[str, ...] = ()  # and those of its labels.

    def to_json(self) -> str:
        return json.dumps(self._asdict())

    @classmethod
    def from_json(cls, text: str) -> "Survey":
        fields = json.loads(text)
        for name, value in fields.items():
            if isinstance(value, list):
                fields[name] = tuple(value)
        return cls(**fields)
