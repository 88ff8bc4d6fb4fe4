"""The contract between a server and the chunks that it holds."""

from typing import Protocol

from dtrain.kernels.protocol import Array
from dtrain.ps.layout import Span
from dtrain.ps.server.shard import Apply


class ChunkState(Protocol):
    """One chunk's value and updater state. Groups are numbered among those of its server."""

    def initialise(self, seed: int) -> None: ...

    def load(self, stripe: int, data: bytes) -> None:
        """Take a stripe's values, and the updater's state if that follows them."""

    def begin(self, clock: int) -> None:
        """A generation begins, in which every group reads the same value first."""

    def publish(self, clock: int, group: int) -> None:
        """Make the value ready to be sent from its `spans`."""

    def spans(self, clock: int, group: int) -> list[Span]:
        """The tensors to attach to a group's VALUES message."""

    def apply(self, action: Apply, step: int) -> None:
        """Make the next version, at the learning rate of the job's `step`."""

    def snapshot(self, step: int) -> None:
        """Keep the present value and state for this step's checkpoint, whatever is applied next."""

    def fetch(self, stripe: int, step: int) -> list[Array]:
        """A stripe's flat values and state at a checkpoint's step. Stripes are fetched in order."""

    def release(self, step: int) -> None:
        """That checkpoint needs nothing more."""
