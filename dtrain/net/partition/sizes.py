"""The bytes of a net's blocks, for all micro-batches at once."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from dtrain.kernels.protocol import Array
from dtrain.net.graph import Tensor
from dtrain.net.partition.parts import Block, PartitionedNet


class BlockSizes:
    def __init__(self, net: PartitionedNet) -> None:
        self.net = net
        counts: dict[Tensor, list[int]] = defaultdict(list)
        for micro_batch in range(net.micro_batches):
            found = net.graph.rows(net.graph.full_batch, micro_batch, net.micro_batches)
            for tensor, rows in found.items():
                counts[tensor].append(len(rows.indices))
        # Most tensors have the same rows, so blocks are summed by that before any array is made.
        distinct: dict[tuple[int, ...], int] = {}
        self._kinds = {t: distinct.setdefault(tuple(c), len(distinct)) for t, c in counts.items()}
        self._counts = [np.array(each, np.float64) for each in distinct]
        self._rows = lru_cache(maxsize=1024)(self._count_rows)

    def by_micro_batch(self, blocks: Iterable[Block]) -> Array:
        """Their bytes together, as floats, since a slip in a conf can overflow an integer."""
        row_bytes = Counter[tuple[int, int | None, int]]()
        for block in blocks:
            share, _, statistics = block.region
            row_bytes[self._kinds[block.tensor], share, statistics] += self.net.row_bytes(block)
        sizes = (self._rows(*key) * float(nbytes) for key, nbytes in row_bytes.items())
        return sum(sizes, np.zeros(self.net.micro_batches))

    def in_a_step(self, block: Block) -> int:
        share, _, statistics = block.region
        rows = self._rows(self._kinds[block.tensor], share, statistics)
        return int(rows.sum()) * self.net.row_bytes(block)

    def _count_rows(self, kind: int, share: int | None, statistics: int) -> Array:
        if statistics:
            return np.full(self.net.micro_batches, statistics)
        if share is None:
            return self._counts[kind]
        each, larger = np.divmod(self._counts[kind], self.net.workers)
        return np.asarray(each + (share < larger))
