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
    return next((_WORDS[word] for word in _words(name) if word in _WORDS), "")


def other_words(name: str) -> tuple[str, ...]:
    """The rest of a name, which the splits of one data set have in common."""
    return tuple(word for word in _words(name) if word and word not in _WORDS)


def _words(name: str) -> list[str]:
    return re.split(r"[^a-z0-9]+", name.lower())
