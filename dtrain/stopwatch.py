"""Splits the time of a worker or server into computing, waiting, input and evaluation."""

from collections.abc import Callable
from functools import wraps
from time import monotonic
from typing import Any, TypeAlias

Label: TypeAlias = tuple[str, str]  # What kind of work, and on what.

COMPUTE, WAIT, INPUT, EVALUATE = KINDS = "compute", "wait", "input", "evaluate"
WARM_UP_STEPS = 2  # These load kernels and touch memory for the first time.


class Stopwatch:
    """It wraps the few methods in which a process waits. All other time is computing."""

    def __init__(self) -> None:
        # Replaced as a whole, since the heartbeat's thread reads it.
        self._state = COMPUTE, monotonic(), dict.fromkeys(KINDS, 0.0)

    def time(self, owner: object, method: str, label_of: Callable[..., Label]) -> None:
        """`label_of` takes the method's arguments."""
        original = unwrapped(owner, method)

        @wraps(original)
        def timed(*arguments: Any) -> Any:
            return self.run(label_of(*arguments), original, arguments)

        setattr(owner, method, timed)

    def run(self, label: Label, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if label[0] not in KINDS or self._state[0] != COMPUTE:
            return work(*arguments)
        self._switch(label[0])
        try:
            return work(*arguments)
        finally:
            self._switch(COMPUTE)

    def seconds(self) -> dict[str, float]:
        """By kind, up to this moment."""
        kind, since, spent = self._state
        return spent | {kind: spent[kind] + monotonic() - since}

    def _switch(self, kind: str) -> None:
        spent = self.seconds()
        self._state = kind, monotonic(), spent


def unwrapped(owner: object, method: str) -> Any:
    """A role's objects may outlive a generation, and with them its wrappers."""
    current = getattr(owner, method)
    return getattr(current, "__wrapped__", current)
