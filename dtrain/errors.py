"""Errors that users read as one short message. Any other exception is a bug in dtrain."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class DtrainError(Exception):
    exit_code = 1


class InputError(DtrainError):
    """A file, flag or setting is wrong."""

    exit_code = 2


class RunError(DtrainError):
    """A job that started could not finish."""


class UserCodeError(RunError):
    """User code raised an exception, which a second try may not."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Prefix any InputError raised inside with the place that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


@contextmanager
def explain_read_errors(path: str) -> Iterator[None]:
    """Turn an OSError into an InputError that names the file."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {error.filename or path}: {error.strerror}.") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to a word that matched none."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), by_lower, n=1):
        return f'Did you mean "{by_lower[nearest[0]]}"?'
    names = list(by_lower.values())
    return f"Choose from: {', '.join(names[:30])}{', ...' if len(names) > 30 else '.'}"
