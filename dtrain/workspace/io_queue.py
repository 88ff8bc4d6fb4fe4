"""Work that may block on a disk or a terminal, done outside the launcher's event loop."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Result = TypeVar("Result")
# The memory of a queued call besides its data. Short lines of a log weigh little else.
CALL_BYTES = 4096


class IOQueue:
    """Runs functions one at a time, in the order in which they were put, on its own thread."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, f"dtrain-{name}")
        self._context = contextvars.copy_context()  # It has the job's user code.
        # Each count has one thread that writes it.
        self._put_calls = self._done_calls = self._put_bytes = self._done_bytes = 0
        self._error: Exception | None = None

    @property
    def pending_calls(self) -> int:
        return self._put_calls - self._done_calls

    @property
    def pending_bytes(self) -> int:
        return self._put_bytes - self._done_bytes + self.pending_calls * CALL_BYTES

    def put(self, work: Callable[[], object], nbytes: int = 0) -> None:
        """Do not wait. If the work fails, `check` raises its exception."""
        self._put_calls += 1
        self._put_bytes += nbytes
        self._thread.submit(self._context.run, self._do, work, nbytes)

    def run(self, work: Callable[[], Result]) -> "asyncio.Future[Result]":
        """The work's result, once all that was put before it is done."""
        result: Future[Result] = self._thread.submit(self._context.run, work)
        return asyncio.wrap_future(result)

    def check(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        """Wait until all is done."""
        self._thread.shutdown()

    def _do(self, work: Callable[[], object], nbytes: int) -> None:
        try:
            work()
        except Exception as error:
            self._error = self._error or error
        self._done_calls += 1
        self._done_bytes += nbytes
