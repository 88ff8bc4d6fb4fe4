"""How a sparse table's rows lie on the servers."""

from typing import NamedTuple

from dtrain.kernels.protocol import Array
from dtrain.ps.params import FLOAT_BYTES, ParamSpec

# A stripe is also what a checkpoint moves at once.
MAX_STRIPE_BYTES = 1 << 20
# Below this, another server costs a step more in messages than it saves.
MIN_STRIPE_BYTES = 128 << 10


class Stripes(NamedTuple):
    """Runs of rows, which the table's parts take in rotation: popular ids tend to be neighbours.

    Each part is one chunk, which holds its stripes end to end. A row's index is its place there.
    """

    rows: int
    height: int  # The rows of each stripe but the last.
    parts: int

    @classmethod
    def of(cls, spec: ParamSpec, servers: int) -> "Stripes":
        rows, row_bytes = spec.shape[0], spec.row_size * FLOAT_BYTES
        height = min(max(-(-rows // servers), MIN_STRIPE_BYTES // row_bytes), rows)
        height = max(min(height, MAX_STRIPE_BYTES // row_bytes), 1)
        return cls(rows, height, min(servers, -(-rows // height)))

    def numbers(self, part: int | None = None) -> range:
        """Those of a part's stripes, or of all."""
        every = range(-(-self.rows // self.height))
        return every if part is None else every[part :: self.parts]

    def rows_of(self, stripe: int) -> range:
        return range(self.rows)[stripe * self.height : (stripe + 1) * self.height]

    def indices_of(self, stripe: int) -> slice:
        start = stripe // self.parts * self.height
        return slice(start, start + len(self.rows_of(stripe)))

    def size(self, part: int) -> int:
        return int(self.indices_of(self.numbers(part)[-1]).stop)

    def locate(self, ids: Array) -> tuple[Array, Array]:
        """Each row's part, and its index there."""
        stripes, offsets = divmod(ids, self.height)
        rounds, parts = divmod(stripes, self.parts)
        return parts, rounds * self.height + offsets
