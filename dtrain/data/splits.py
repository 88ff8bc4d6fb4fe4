"""The parts of a data set, by the names that people give them."""

import re

SPLITS = ("train", "val", "test")
_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}


def split_named(name: str) -> str:
    """The split that one of the words of a file's or an array's name stands for, or ""."""
    words = re.split(r"[^a-z0-9]+", name.lower())
    return next((_WORDS[word] for word in words if word in _WORDS), "")
