"""How a sparse table's rows lie on the servers."""

from typing import NamedTuple

from dtrain.kernels.protocol import Array
from dtrain.ps.params import FLOAT_BYTES, ParamSpec

# A stripe is also what a checkpoint moves at once.
MAX_STRIPE_BYTES = 1 << 20
# Below this, another server costs a step more in messages than it saves.
MIN_STRIPE_BYTES = 128 << 10


class Stripes(NamedTuple):
    """Runs of rows, which the table's chunks take in rotation: popular ids tend to be neighbours.

    A chunk, given by its position among them, holds its stripes end to end.
    """

    rows: int
    height: int  # The rows of each stripe but the last.
    chunks: int

    @classmethod
    def of(cls, spec: ParamSpec, servers: int) -> "Stripes":
        rows, row_bytes = spec.shape[0], spec.row_size * FLOAT_BYTES
        height = min(max(-(-rows // servers), MIN_STRIPE_BYTES // row_bytes), rows)
        height = max(min(height, MAX_STRIPE_BYTES // row_bytes), 1)
        return cls(rows, height, min(servers, -(-rows // height)))

    def numbers(self, position: int | None = None) -> range:
        """Those of a chunk's stripes, or of all."""
        every = range(-(-self.rows // self.height))
        return every if position is None else every[position :: self.chunks]

    def rows_of(self, stripe: int) -> range:
        return range(self.rows)[stripe * self.height : (stripe + 1) * self.height]

    def indices_of(self, stripe: int) -> slice:
        start = stripe // self.chunks * self.height
        return slice(start, start + len(self.rows_of(stripe)))

    def size(self, position: int) -> int:
        return int(self.indices_of(self.numbers(position)[-1]).stop)

    def locate(self, ids: Array) -> tuple[Array, Array]:
        """The position of each row's chunk, and its index there."""
        stripes, offsets = divmod(ids, self.height)
        rounds, positions = divmod(stripes, self.chunks)
        return positions, rounds * self.height + offsets
