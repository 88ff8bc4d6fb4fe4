"""Splits the time of a worker or server into computing, waiting, input and evaluation."""

from time import monotonic
from typing import TypeAlias

Label: TypeAlias = tuple[str, str]  # What kind of work, and on what.

COMPUTE, WAIT, INPUT, EVALUATE = KINDS = "compute", "wait", "input", "evaluate"
WARM_UP_STEPS = 2  # These load kernels and touch memory for the first time.


class Stopwatch:
    """Times nested spans. The outermost span of one of the KINDS counts, and the rest is computing.

    Only the Profiler, which derives from this, looks at spans of other kinds and at names.
    """

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        # Replaced as a whole, since the heartbeat's thread reads it.
        self._state = COMPUTE, monotonic(), dict.fromkeys(KINDS, 0.0)
        self._depth = self._counted_depth = 0

    def start(self, kind: str, name: str) -> None:
        self._depth += 1
        if not self._counted_depth and kind in KINDS:
            self._counted_depth = self._depth
            self._switch(kind)

    def stop(self) -> None:
        if self._depth == self._counted_depth:
            self._counted_depth = 0
            self._switch(COMPUTE)
        self._depth -= 1

    def flush(self) -> None:
        """The job may end with the next message to the launcher."""

    def seconds(self) -> dict[str, float]:
        """By kind, up to this moment."""
        kind, since, spent = self._state
        return spent | {kind: spent[kind] + monotonic() - since}

    def _switch(self, kind: str) -> None:
        spent = self.seconds()
        self._state = kind, monotonic(), spent
